/* From what the user typed after -p to a process. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compat/proc/process.h"
#include "compat/util/array.h"
#include "compat/util/buffer.h"
#include "compat/util/suggest.h"
#include "tools/cli/commands.h"

enum {
    COMM_LENGTH = 15, /* the kernel cuts a process's name to this */
    PIDS_LISTED = 8,
};

struct search {
    const char *name;
    pid_t *matches;
    size_t match_count;
    const char **others;
    size_t other_count;
};

/* By its name in ps, or by the name that its program was started under. */
static bool is_named(struct process *process, const char *name)
{
    char *arguments;
    size_t size;

    if (!strcmp(process_name(process), name))
        return true;
    if (process_read_file(process, "cmdline", &arguments, &size))
        return false;
    arguments[strcspn(arguments, " ")] = '\0';
    bool named =
        !strcmp(basename(arguments), name) || (strlen(process_name(process)) == COMM_LENGTH &&
                                               !strncmp(process_name(process), name, COMM_LENGTH));
    free(arguments);
    return named;
}

static int consider(struct search *search, pid_t pid)
{
    struct process *process;
    bool stored = true;

    if (pid == getpid() || process_open(pid, &process))
        return 0;
    if (process_alive(process) && is_named(process, search->name)) {
        pid_t *match = array_push(search->matches, search->match_count);

        if ((stored = match != NULL))
            *match = pid;
    } else if (process_alive(process)) {
        const char **other = array_push(search->others, search->other_count);

        if ((stored = other != NULL))
            *other = process_name(process);
    }
    process_close(process);
    return stored ? 0 : error_no_memory();
}

static int explain_none(const struct search *search)
{
    const char *closest = suggest_closest(search->name, search->others, search->other_count);

    if (closest)
        return error_set(ESRCH, "no process is named '%s'; did you mean %s?", search->name,
                         closest);
    return error_set(ESRCH, "no process is named '%s'; give a pid, or a name that ps -e shows",
                     search->name);
}

static int explain_several(const struct search *search)
{
    struct buffer list = {0};

    for (size_t i = 0; i < search->match_count && i < PIDS_LISTED; i++)
        buffer_printf(&list, "%s%d", i ? ", " : "", search->matches[i]);
    if (search->match_count > PIDS_LISTED)
        buffer_add_text(&list, ", ...");
    int err = error_set(ENOTUNIQ,
                        "%zu processes are named '%s' (%s); give a pid, with --children for a pool",
                        search->match_count, search->name, buffer_text(&list));
    buffer_free(&list);
    return err;
}

static int find_by_name(const char *name, pid_t *pid)
{
    struct search search = {.name = name};
    pid_t *pids = NULL;
    size_t count = 0;
    int err = process_list(&pids, &count);

    for (size_t i = 0; !err && i < count; i++)
        err = consider(&search, pids[i]);
    if (!err && search.match_count == 1)
        *pid = search.matches[0];
    else if (!err)
        err = search.match_count ? explain_several(&search) : explain_none(&search);
    free(search.matches);
    free(search.others);
    free(pids);
    return err;
}

int target_resolve(const char *text, pid_t *pid)
{
    static const struct option_spec spec = {
        .kind = OPTION_WHOLE, .value = "PID", .min = 1, .max = INT_MAX};
    struct number number;

    if (text[strspn(text, "0123456789+-.,")])
        return find_by_name(text, pid);
    int err = options_read_number(&spec, text, &number);
    if (!err)
        *pid = (pid_t)number.value;
    return err;
}
