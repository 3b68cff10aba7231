/* The self-test of `oldtrace doctor`: a probe with a semaphore, in a fork of oldtrace itself. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compat/kernel/refusal.h"
#include "compat/util/file.h"
#include "compat/util/text.h"
#include "probes/attach/probe_set.h"
#include "probes/bpf/program.h"
#include "probes/perf/events.h"
#include "tools/doctor/doctor.h"

enum {
    CALLS = 16,
    RING_BYTES = 16 << 10,
    SITE_ID = 1,
};

/* In .data, since the kernel finds a semaphore by its offset in the file. */
static volatile uint16_t semaphore __attribute__((section(".data")));

/* In assembly, so that no compiler can inline it or pass its argument another way. */
void doctor_probe_site(const uint64_t *number);
__asm__(".pushsection .text\n"
        "doctor_probe_site: nop\n"
        "ret\n"
        ".popsection");

struct self_test {
    pid_t pid;
    int channel;
    struct process *child;
    struct maps *maps;
    struct events *events;
    struct probe_set *probes;
    uint64_t hits, right_hits;
};

/* For each byte that it is sent, it passes the probe and answers with the semaphore. */
static void serve(int channel)
{
    for (char byte; read(channel, &byte, 1) == 1;) {
        uint16_t value = semaphore;

        for (uint64_t number = 1; number <= CALLS; number++)
            doctor_probe_site(&number);
        if (write(channel, &value, sizeof(value)) < 0)
            break;
    }
}

static int start_child(struct self_test *test)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return error_set(errno, "cannot talk to a child: %m; check `ulimit -n`");
    test->channel = ends[0];
    test->pid = fork();
    if (test->pid == 0) {
        close(ends[0]);
        serve(ends[1]);
        _exit(EXIT_SUCCESS);
    }
    int err = test->pid < 0 ? error_set(errno, "cannot start a child: %m; check `ulimit -u`")
                            : process_open(test->pid, &test->child);
    close(ends[1]);
    return err;
}

static int run_child(const struct self_test *test, uint16_t expected, const char *otherwise)
{
    uint16_t value;

    if (send(test->channel, "", 1, MSG_NOSIGNAL) != 1 ||
        TEMP_FAILURE_RETRY(recv(test->channel, &value, sizeof(value), MSG_WAITALL)) !=
            sizeof(value))
        return error_set(ECHILD, "the probed child died; do not trace on this host, see dmesg");
    if (value != expected)
        return error_set(EIO, "the child's semaphore is %u, %s", value, otherwise);
    return 0;
}

static const struct mapping *mapping_at(const struct mapping *mappings, size_t count,
                                        uint64_t address)
{
    for (size_t i = 0; i < count; i++) {
        if (mappings[i].start <= address && address < mappings[i].end)
            return &mappings[i];
    }
    return NULL;
}

/* A fork has our addresses. */
static int locate_probe(const struct self_test *test, struct probe *probe)
{
    uint64_t site = (uintptr_t)doctor_probe_site;
    struct mapping *mappings;
    size_t count;
    int err = process_mappings(test->child, &mappings, &count);

    if (err)
        return err;
    probe->semaphore_address = (uintptr_t)&semaphore;
    const struct mapping *code = mapping_at(mappings, count, site);
    const struct mapping *data = mapping_at(mappings, count, probe->semaphore_address);
    if (code && data) {
        probe->name = text_intern(code->path, strlen(code->path));
        probe->offset = site - code->start + code->offset;
        probe->semaphore_offset = probe->semaphore_address - data->start + data->offset;
        probe->file_fd = process_open_mapping(test->child, code);
    } else {
        probe->file_fd = error_set(ECHILD, "the child is gone; run the doctor again");
    }
    free(mappings);
    return probe->file_fd < 0 ? probe->file_fd : 0;
}

static int attach(struct self_test *test)
{
    /* Inside a pid namespace, the id that BPF will see is not known yet. */
    struct program_settings settings = {.discover = true};
    struct events_config config = {.ring_bytes = RING_BYTES};
    struct site site = {.action = SITE_EMIT,
                        .at.kind = PROBE_USER,
                        .args = {operand_load(operand_register(CPU_DI), 0, sizeof(uint64_t))}};
    struct probe probe = {.kind = PROBE_USER, .file_fd = -1, .program_fd = -1};
    int err = maps_open(&test->maps);

    err = err ?: probe_set_open(test->child, REACH_PROCESS, 1, &test->probes);
    if (!err) {
        probe.attach_type = settings.attach_type = probe_set_attach_type(test->probes, probe.kind);
        probe.program_fd = program_load(test->maps, &settings, &site, SITE_ID);
        err = probe.program_fd < 0 ? probe.program_fd : 0;
    }
    err = err ?: events_open(test->maps, &config, &test->events);
    err = err ?: locate_probe(test, &probe);
    if (err)
        file_close(&probe.program_fd);
    err = err ?: probe_set_add(test->probes, &probe);
    file_close(&probe.file_fd);
    return err ?: events_activate(test->events, true);
}

static int count_hit(void *context, const struct event *event)
{
    struct self_test *test = context;
    struct hit_record record;

    memcpy(&record, event->data, sizeof(record));
    if (event->kind == EVENT_RECORD && record.header.site == SITE_ID) {
        test->hits++;
        test->right_hits += event->pid == test->pid && record.values[0] == test->hits;
    }
    return 0;
}

/* The rings also carry the host's side-band records, which must not crowd out the hits. */
static int drain(struct self_test *test)
{
    return events_drain(test->events, UINT64_MAX, count_hit, test);
}

static int judge(const struct self_test *test)
{
    if (test->hits != CALLS)
        return error_set(EIO,
                         "the probe was placed, but %" PRIu64 " of %d calls were seen; if "
                         "oldtrace lies on a network, FUSE or union file system, try a copy "
                         "elsewhere",
                         test->hits, CALLS);
    if (test->right_hits != CALLS)
        return error_set(EIO, "the probe fires, but cannot read the child's memory, which points "
                              "to kernel lockdown; boot with lockdown=integrity");
    return 0;
}

static void finish(struct self_test *test)
{
    probe_set_close(test->probes);
    events_close(test->events);
    maps_close(test->maps);
    process_close(test->child);
    file_close(&test->channel);
    if (test->pid > 0)
        TEMP_FAILURE_RETRY(waitpid(test->pid, NULL, 0));
}

int doctor_self_test(const char **text)
{
    struct self_test test = {.channel = -1};
    int err = host_check() ?: start_child(&test);

    err = err ?: attach(&test);
    err = err ?: drain(&test);
    err = err ?: run_child(&test, 1, "not raised to 1; USDT probes will stay silent");
    probe_set_close(test.probes);
    test.probes = NULL;
    /* With the probe gone, this round must add no hit. */
    err = err ?: run_child(&test, 0, "not lowered again; USDT probes will stay switched on");
    err = err ?: drain(&test);
    err = err ?: judge(&test);
    *text = text_format("probed a child: saw %" PRIu64 " of %d calls with their arguments, and "
                        "its semaphore rose and fell",
                        test.right_hits, CALLS);
    finish(&test);
    return err;
}
