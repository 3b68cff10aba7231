#include "probes/attach/attachment.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/kernel/kernel_version.h"
#include "compat/kernel/refusal.h"
#include "compat/kernel/trace_events.h"
#include "compat/kernel/uprobe_link.h"
#include "compat/proc/overlay.h"
#include "compat/util/array.h"
#include "compat/util/child.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "probes/attach/closing.h"
#include "probes/perf/ring.h"

enum {
    PMU_RETURN_BIT = 1,
    PMU_SEMAPHORE_SHIFT = 32,
    /* The kernel's largest. Its default, about two for each CPU, loses calls that sleep. */
    MAXACTIVE = 4096,
    KERNEL_ENOTSUPP = 524,
    /* So many are closed within a second even one by one, and are not worth a guardian. */
    UNGUARDED_PROBES = 8,
    NOTICEABLE_PROBES = 50,
};

static size_t open_count;

static int explain_user_probe(const struct probe *probe, int code)
{
    if (code == KERNEL_ENOTSUPP || code == ENOEXEC || code == EOPNOTSUPP)
        return error_set(EOPNOTSUPP,
                         "the kernel cannot probe the instruction at %s+0x%" PRIx64
                         "; leave that function out",
                         probe->name, probe->offset);
    if (code == EINVAL && probe->semaphore_offset)
        return error_set(EINVAL,
                         "cannot probe %s+0x%" PRIx64 ": another tracer is there that handles the "
                         "semaphore differently; stop it, or leave out --as-kernel",
                         probe->name, probe->offset);
    if (code == EINVAL || code == EIO)
        return error_set(code,
                         "cannot probe %s+0x%" PRIx64 ": the offset is outside the file, or its "
                         "file system (such as DAX) takes no probes; run a copy from elsewhere",
                         probe->name, probe->offset);
    return 0;
}

static int explain_kernel_probe(const struct probe *probe, int code)
{
    if (code == ENOENT)
        return error_set(ENOENT, "the kernel has no function %s; see /proc/kallsyms", probe->name);
    if (code == EADDRNOTAVAIL)
        return error_set(EINVAL, "several kernel functions are named %s; choose a caller instead",
                         probe->name);
    if (code == EINVAL || code == EILSEQ || code == EBUSY)
        return error_set(EINVAL, "the kernel does not allow a probe on %s; choose a caller instead",
                         probe->name);
    return 0;
}

static int explain(const struct probe *probe, enum host_operation operation, int code)
{
    int err = 0;

    if (probe_is_user(probe->kind))
        err = explain_user_probe(probe, code);
    else if (probe->kind != PROBE_TRACEPOINT)
        err = explain_kernel_probe(probe, code);
    return err ? err : host_explain(operation, code);
}

static int define(struct attachment *attachment, const struct probe *probe, bool counts_semaphore)
{
    struct probe_definition definition = {
        .kind = probe->kind,
        .offset = probe->offset,
        .semaphore_offset = counts_semaphore ? probe->semaphore_offset : 0,
    };
    bool refused;

    if (!probe_is_user(probe->kind)) {
        /* In tracefs, a space or a newline would start an argument or another command. */
        if (strlen(probe->name) >= PROBE_SYMBOL_SIZE || strpbrk(probe->name, " \t\r\n\v\f#"))
            return explain_kernel_probe(probe, ENOENT);
        snprintf(definition.symbol, sizeof(definition.symbol), "%s", probe->name);
    }
    if (probe->kind == PROBE_KERNEL_RETURN && feature_available(FEATURE_KRETPROBE_MAXACTIVE))
        definition.maxactive = MAXACTIVE;
    int err = guardian_define(&definition, probe->file_fd, probe->program_fd,
                              &attachment->definition, &refused);
    if (err)
        return refused ? explain(probe, HOST_USE_TRACEFS, -err) : err;
    return probe_tracefs_event_id(definition.number);
}

static int tracepoint_id(const char *name)
{
    const char *slash = strchr(name, '/');
    char group[64];

    if (!slash)
        return error_set(EINVAL, "%s is not a tracepoint's GROUP/NAME", name);
    snprintf(group, sizeof(group), "%.*s", (int)(slash - name), name);
    return tracefs_event_id(group, slash + 1);
}

/* The kernel runs a probe's program whatever the state of its events, so they stay disabled. */
static struct perf_event_attr tracefs_attr(int id, bool inherit)
{
    return (struct perf_event_attr){
        .type = PERF_TYPE_TRACEPOINT, .config = id, .disabled = 1, .inherit = inherit};
}

/* Never with inherit: the kernel would look for path in the target, and fail its every fork. */
static struct perf_event_attr pmu_attr(const struct probe *probe, bool counts_semaphore,
                                       const char *path)
{
    bool user = probe_is_user(probe->kind);
    bool returns = probe->kind == PROBE_USER_RETURN || probe->kind == PROBE_KERNEL_RETURN;
    uint64_t semaphore = counts_semaphore ? probe->semaphore_offset : 0;

    return (struct perf_event_attr){
        .type = feature_pmu_type(user ? "uprobe" : "kprobe"),
        .config = semaphore << PMU_SEMAPHORE_SHIFT | (returns ? PMU_RETURN_BIT : 0),
        .config1 = (uintptr_t)(user ? path : probe->name),
        .config2 = user ? probe->offset : 0,
        .disabled = 1,
    };
}

/* Takes over fd, which may be an error. */
static int add_event(struct attachment *attachment, int fd)
{
    if (fd < 0)
        return fd;
    int *slot = array_push(attachment->events, attachment->event_count);
    if (!slot) {
        close(fd);
        return -ENOMEM;
    }
    *slot = fd;
    return 0;
}

static int open_events(struct attachment *attachment, struct perf_event_attr *attr,
                       const struct attach_method *method, size_t most)
{
    const struct owner_threads *owners = method->owners;
    size_t before = attachment->event_count;
    int cpu = 0;

    if (!owners) {
        /* One event serves every CPU, but has to name one. */
        while (cpu < host_cpu_limit() && !host_cpu_online(cpu))
            cpu++;
        return add_event(attachment, perf_open(attr, -1, cpu));
    }
    for (size_t i = 0; i < owners->count && attachment->event_count < most; i++) {
        int err = add_event(attachment, perf_open(attr, owners->items[i].tid, -1));

        if (err && err != -ESRCH)
            return err;
    }
    return attachment->event_count > before ? 0 : -ESRCH;
}

static int set_program(const struct attachment *attachment, const struct probe *probe)
{
    if (ioctl(attachment->events[0], PERF_EVENT_IOC_SET_BPF, probe->program_fd) == 0)
        return 0;
    if (errno == EEXIST)
        return error_set(EEXIST,
                         "another tracer has a BPF program on %s, and this kernel allows only "
                         "one; stop that tracer",
                         probe->name);
    return host_explain(HOST_LINK_PROGRAM, errno);
}

static void close_events(struct attachment *attachment, size_t kept)
{
    while (attachment->event_count > kept)
        close(attachment->events[--attachment->event_count]);
}

static void release(struct attachment *attachment)
{
    close_events(attachment, 0);
    free(attachment->events);
    if (!guardian_undo(attachment->definition))
        probe_tracefs_remove(attachment->definition.number, attachment->kind);
    file_close(&attachment->program_fd);
}

static int open_link(struct attachment *attachment, const struct probe *probe,
                     const struct attach_method *method)
{
    struct file_name path = file_name(probe->file_fd);
    struct uprobe_link link = {
        .program_fd = probe->program_fd,
        .path = path.text,
        .offset = probe->offset,
        .semaphore_offset = method->counts_semaphore ? probe->semaphore_offset : 0,
        .cookie = probe->cookie,
        .returns = probe->kind == PROBE_USER_RETURN,
        .pid = method->pid,
    };
    int err = add_event(attachment, uprobe_link_create(&link));

    return err ? explain(probe, HOST_LINK_PROGRAM, -err) : 0;
}

static int open_perf(struct attachment *attachment, const struct probe *probe,
                     const struct attach_method *method)
{
    struct file_name path = file_name(probe->file_fd);
    struct perf_event_attr attr;

    if (method->route == ROUTE_PMU) {
        attr = pmu_attr(probe, method->counts_semaphore, path.text);
    } else {
        attachment->event_id = probe->kind == PROBE_TRACEPOINT
                                   ? tracepoint_id(probe->name)
                                   : define(attachment, probe, method->counts_semaphore);
        if (attachment->event_id < 0)
            return attachment->event_id;
        attr = tracefs_attr(attachment->event_id, false);
    }
    /* Each PMU event is a probe of its own, so a second one would count every hit again. */
    bool single = method->route == ROUTE_PMU || method->inherit;
    int err = open_events(attachment, &attr, method, single ? 1 : SIZE_MAX);
    /*
     * The event that holds the program is never inherited: Linux 6.10 and later copy the program to
     * the heir, and take it off the probe when the first heir exits.
     */
    attr.inherit = method->inherit;
    if (!err && method->inherit)
        err = open_events(attachment, &attr, method, SIZE_MAX);
    /* The program comes last: on 4.5, even an open that fails takes it off the probe. */
    return err ? explain(probe, HOST_OPEN_EVENT, -err) : set_program(attachment, probe);
}

int attachment_real_file(struct process *process, const struct probe *probe)
{
    if (host_version_allowed(4, 17) && feature_in_kernel(FEATURE_UPROBE_PMU))
        return -ENOENT;
    if (!overlay_holds(probe->file_fd))
        return -ENOENT;
    int fd = overlay_open_real(process, probe->file_fd);
    if (fd >= 0 || feature_in_kernel(FEATURE_UPROBE_PMU) ||
        host_kernel_code() >= kernel_code(4, 17, 0))
        return fd;
    return error_set(EXDEV,
                     "%s is on overlayfs, where probes never fire before Linux 4.17, and its layer "
                     "is out of reach; run oldtrace on the host, outside the container",
                     probe->name);
}

int attachment_open(struct attachment *attachment, const struct probe *probe,
                    const struct attach_method *method)
{
    *attachment =
        (struct attachment){.kind = probe->kind, .route = method->route, .program_fd = -1};

    int err = (method->route == ROUTE_LINK ? open_link : open_perf)(attachment, probe, method);
    if (err) {
        release(attachment);
        return err;
    }
    attachment->program_fd = probe->program_fd;
    if (++open_count > UNGUARDED_PROBES && method->route != ROUTE_TRACEFS)
        guardian_hold(attachment->events[0], &attachment->copy);
    return 0;
}

int attachment_open_event(const struct attachment *attachment, pid_t tid)
{
    struct perf_event_attr attr = tracefs_attr(attachment->event_id, false);

    return perf_open(&attr, tid, -1);
}

/* Each one's first event is the last to go, and so the one that waits. */
static void close_all_events(struct attachment *attachments, size_t count)
{
    int *firsts = count ? calloc(count, sizeof(*firsts)) : NULL;

    for (size_t i = 0; firsts && i < count; i++) {
        /* While ours is open, closing the guardian's copy takes no time. */
        guardian_undo(attachments[i].copy);
        close_events(&attachments[i], 1);
        firsts[i] = attachments[i].events[0];
        attachments[i].event_count = 0;
    }
    if (firsts)
        close_together(firsts, count);
    free(firsts);
}

void attachments_close(struct attachment *attachments, size_t count)
{
    size_t slow = 0;

    for (size_t i = 0; i < count; i++)
        slow += attachments[i].route != ROUTE_LINK;
    if (slow >= NOTICEABLE_PROBES)
        log_note("Removing %zu probes; the kernel takes them out one at a time.", slow);
    close_all_events(attachments, count);
    for (size_t i = 0; i < count; i++)
        release(&attachments[i]);
    open_count -= count;
}

static int exit_at_once(void *context)
{
    (void)context;
    return 0;
}

/* Setting a program fails only while one is set, which shows whether the first is still there. */
static int lose_an_heir(void *context)
{
    const struct attachment *attachment = context;
    struct perf_event_attr attr = tracefs_attr(attachment->event_id, true);
    int fd = attachment_open_event(attachment, 0);

    return fd >= 0 && perf_open(&attr, 0, -1) >= 0 &&
           ioctl(fd, PERF_EVENT_IOC_SET_BPF, attachment->program_fd) == 0 &&
           child_run(exit_at_once, NULL, 0) == 0 &&
           ioctl(fd, PERF_EVENT_IOC_SET_BPF, attachment->program_fd) < 0 && errno == EEXIST;
}

static bool try_inheritance(const struct probe *probe)
{
    struct attachment trial = {.kind = probe->kind, .program_fd = probe->program_fd};

    trial.event_id = define(&trial, probe, false);
    bool survives = trial.event_id >= 0 && child_run(lose_an_heir, &trial, 0) == 1;
    trial.program_fd = -1;
    release(&trial);
    log_verbose("programs %s the exit of a thread that inherited them",
                survives ? "survive" : "do not survive");
    return survives;
}

bool attachment_survives_inheritance(const struct probe *probe)
{
    static bool tried, survives;

    /* The PMU came after programs were tied to events, and that is what mended this. */
    if (feature_available(FEATURE_UPROBE_PMU))
        return true;
    if (!tried)
        survives = host_version_allowed(4, 14) && try_inheritance(probe);
    tried = true;
    return survives;
}
