#include "probes/attach/probe_tracefs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compat/kernel/lockdown.h"
#include "compat/kernel/refusal.h"
#include "compat/kernel/trace_events.h"
#include "compat/kernel/tracefs.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/file.h"

#define GROUP_PREFIX "oldtrace_"
/* Any file would do that every tracefs has and that is harmless to hold open. */
#define LOCK_FILE "README"

enum {
    TOKEN_DIGITS = 12,
    NAME_SIZE = 64, /* the kernel's limit for a group or an event */
    LINE_SIZE = 2 * NAME_SIZE + PROBE_SYMBOL_SIZE + 64,
};

static struct {
    int lock;
    char group[NAME_SIZE];
    /* kprobe_profile shows no groups, so events carry the token too. */
    char event_prefix[NAME_SIZE / 2];
} run = {.lock = -1};

static const char *list_of(enum probe_kind kind)
{
    return probe_is_user(kind) ? "uprobe_events" : "kprobe_events";
}

bool probe_tracefs_usable(enum probe_kind kind)
{
    return tracefs_has(list_of(kind), W_OK);
}

int probe_tracefs_refuse(enum probe_kind kind)
{
    int directory = tracefs_directory();

    if (directory < 0)
        return directory;
    int fd = openat(directory, list_of(kind), O_WRONLY | O_APPEND | O_CLOEXEC);
    int code = fd < 0 ? errno : EIO;
    file_close(&fd);
    /* A kernel that was booted into lockdown makes no files in tracefs. */
    if (code != ENOENT || host_is_confidential())
        return host_explain(HOST_USE_TRACEFS, code == ENOENT ? EPERM : code);
    if (probe_is_user(kind))
        return error_set(EOPNOTSUPP, "this kernel cannot probe user code; it takes one built with "
                                     "CONFIG_UPROBE_EVENTS");
    return error_set(EOPNOTSUPP, "this kernel cannot probe its own functions; that takes one built "
                                 "with CONFIG_KPROBE_EVENTS (user functions are written LIB:NAME)");
}

static struct flock lock_of(uint64_t token, short type)
{
    return (struct flock){.l_type = type, .l_start = (off_t)token, .l_len = 1};
}

int probe_tracefs_claim(void)
{
    if (run.lock >= 0)
        return run.lock;
    int directory = tracefs_directory();
    if (directory < 0)
        return directory;

    /* Two runs with one token would only put off the clean-up of the first to die. */
    uint64_t token = clock_now_ns() & ((1ULL << 4 * TOKEN_DIGITS) - 1);
    struct flock lock = lock_of(token, F_RDLCK);
    run.lock = openat(directory, LOCK_FILE, O_RDONLY | O_CLOEXEC);
    if (run.lock < 0 || fcntl(run.lock, F_OFD_SETLK, &lock)) {
        int code = errno;

        file_close(&run.lock);
        return host_explain(HOST_USE_TRACEFS, code);
    }
    snprintf(run.group, sizeof(run.group), GROUP_PREFIX "%d_%0*" PRIx64, getpid(), TOKEN_DIGITS,
             token);
    snprintf(run.event_prefix, sizeof(run.event_prefix), "p%0*" PRIx64 "_", TOKEN_DIGITS, token);
    return run.lock;
}

int probe_tracefs_define(const struct probe_definition *definition, int file_fd)
{
    bool returns = definition->kind == PROBE_KERNEL_RETURN;
    char line[LINE_SIZE], place[PROBE_SYMBOL_SIZE], maxactive[16] = "", semaphore[32] = "";

    if (definition->maxactive)
        snprintf(maxactive, sizeof(maxactive), "%u", definition->maxactive);
    if (definition->semaphore_offset)
        snprintf(semaphore, sizeof(semaphore), "(0x%" PRIx64 ")", definition->semaphore_offset);
    if (probe_is_user(definition->kind))
        snprintf(place, sizeof(place), "%s:0x%" PRIx64 "%s", file_name(file_fd).text,
                 definition->offset, semaphore);
    else
        memcpy(place, definition->symbol, sizeof(place));
    snprintf(line, sizeof(line), "%c%s:%s/%s%u %s\n", returns ? 'r' : 'p', maxactive, run.group,
             run.event_prefix, definition->number, place);
    return tracefs_append(list_of(definition->kind), line);
}

int probe_tracefs_remove(unsigned number, enum probe_kind kind)
{
    char line[LINE_SIZE];

    snprintf(line, sizeof(line), "-:%s/%s%u\n", run.group, run.event_prefix, number);
    return tracefs_append(list_of(kind), line);
}

int probe_tracefs_event_id(unsigned number)
{
    char name[NAME_SIZE];

    snprintf(name, sizeof(name), "%s%u", run.event_prefix, number);
    return tracefs_event_id(run.group, name);
}

uint64_t probe_tracefs_missed(bool (*wanted)(const void *context, unsigned number),
                              const void *context)
{
    uint64_t missed = 0;
    char *text;

    if (run.lock < 0 || file_read(tracefs_directory(), "kprobe_profile", &text, NULL))
        return 0;
    /* Each line is: NAME HITS MISSES */
    for (char *at = text; (at = strstr(at, run.event_prefix));) {
        unsigned number = strtoul(at + strlen(run.event_prefix), &at, 10);

        strtoull(at, &at, 10);
        if (wanted(context, number))
            missed += strtoull(at, &at, 10);
    }
    free(text);
    return missed;
}

/* The token of "oldtrace_PID_TOKEN/EVENT". False for anyone else's probe. */
static bool parse_token(const char *name, uint64_t *token)
{
    if (strncmp(name, GROUP_PREFIX, strlen(GROUP_PREFIX)) != 0)
        return false;
    const char *at = name + strlen(GROUP_PREFIX);
    size_t digits = strspn(at, "0123456789");
    if (!digits || at[digits] != '_')
        return false;
    at += digits + 1;
    *token = strtoull(at, NULL, 16);
    return strspn(at, "0123456789abcdef") == TOKEN_DIGITS && at[TOKEN_DIGITS] == '/';
}

/* In doubt, a run counts as alive. */
static bool run_is_dead(uint64_t token)
{
    int fd = openat(tracefs_directory(), LOCK_FILE, O_RDONLY | O_CLOEXEC);
    struct flock lock = lock_of(token, F_WRLCK);
    bool dead = fd >= 0 && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;

    file_close(&fd);
    return dead;
}

static void remove_stale_from(const char *list, struct stale_probes *stale)
{
    char *text, command[LINE_SIZE];

    if (!tracefs_has(list, W_OK) || file_read(tracefs_directory(), list, &text, NULL))
        return;
    /* Each line is: TYPE:GROUP/EVENT PLACE */
    for (char *rest = text; rest;) {
        char *line = strsep(&rest, "\n"), *name = strsep(&line, " ");
        uint64_t token;

        strsep(&name, ":");
        if (!name || !parse_token(name, &token) || !run_is_dead(token))
            continue;
        snprintf(command, sizeof(command), "-:%s\n", name);
        int err = tracefs_append(list, command);
        stale->removed += err == 0;
        stale->busy += err == -EBUSY;
    }
    free(text);
}

struct stale_probes probe_tracefs_remove_stale(void)
{
    struct stale_probes stale = {0};

    remove_stale_from(list_of(PROBE_USER), &stale);
    remove_stale_from(list_of(PROBE_KERNEL), &stale);
    return stale;
}

int probes_remove_stale(void)
{
    struct stale_probes stale = probe_tracefs_remove_stale();

    if (stale.busy)
        log_warning("%d probes of a dead run are in use; run `oldtrace cleanup` once the program "
                    "that holds them has ended",
                    stale.busy);
    return stale.removed;
}
