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
#include "probes/perf/ring.h"

enum {
    PMU_RETURN_BIT = 1,
    PMU_SEMAPHORE_SHIFT = 32,
    /* The kernel's largest. Its default, about two for each CPU, loses calls that sleep. */
    MAXACTIVE = 4096,
    KERNEL_ENOTSUPP = 524,
    NOTICEABLE_PROBES = 50,
};

static size_t open_count, slow_count;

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
    int err = guardian_define(&definition, probe->file_fd, probe->program_fd, &attachment->ticket,
                              &refused);
    if (err)
        return refused ? explain(probe, HOST_USE_TRACEFS, -err) : err;
    attachment->held.definition = definition.number;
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

/* One event serves every CPU, but has to name one. */
static int open_event(struct perf_event_attr *attr, pid_t tid)
{
    int cpu = 0;

    while (tid < 0 && cpu < host_cpu_limit() && !host_cpu_online(cpu))
        cpu++;
    /* The kernel runs a probe's program whatever the state of its events. */
    attr->disabled = 1;
    return perf_open(attr, tid, tid < 0 ? cpu : -1);
}

int attachment_open_event(const struct attachment *attachment, pid_t tid, bool inherit)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_TRACEPOINT, .config = attachment->event_id, .inherit = inherit};

    return open_event(&attr, tid);
}

int attachment_explain_event(const struct probe *probe, int code)
{
    return explain(probe, HOST_OPEN_EVENT, code);
}

/* Never with inherit: the kernel would look for the path in the target, and fail its every fork. */
static int open_pmu_event(const struct probe *probe, const struct attach_method *method)
{
    bool user = probe_is_user(probe->kind);
    uint64_t semaphore = method->counts_semaphore ? probe->semaphore_offset : 0;
    struct file_name path = file_name(probe->file_fd);
    struct perf_event_attr attr = {
        .type = feature_pmu_type(user ? "uprobe" : "kprobe"),
        .config = semaphore << PMU_SEMAPHORE_SHIFT |
                  (probe->kind == PROBE_KERNEL_RETURN ? PMU_RETURN_BIT : 0),
        .config1 = (uintptr_t)(user ? path.text : probe->name),
        .config2 = user ? probe->offset : 0,
    };

    return open_event(&attr, method->pid ?: -1);
}

static int set_program(int event_fd, int program_fd)
{
    return ioctl(event_fd, PERF_EVENT_IOC_SET_BPF, program_fd) ? -errno : 0;
}

void attachment_restore_program(const struct attachment *attachment)
{
    set_program(attachment->held.event_fd, attachment->held.program_fd);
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
        .pid = method->pid,
    };
    int fd = uprobe_link_create(&link);

    attachment->held.class = REMOVAL_LINK;
    attachment->held.event_fd = fd;
    return fd < 0 ? explain(probe, HOST_LINK_PROGRAM, -fd) : 0;
}

static int open_perf(struct attachment *attachment, const struct probe *probe,
                     const struct attach_method *method)
{
    bool kept = method->route == ROUTE_TRACEFS && probe_is_user(probe->kind);

    if (method->route == ROUTE_TRACEFS) {
        attachment->event_id = probe->kind == PROBE_TRACEPOINT
                                   ? tracepoint_id(probe->name)
                                   : define(attachment, probe, method->counts_semaphore);
        if (attachment->event_id < 0)
            return attachment->event_id;
    }
    /*
     * A keeper on our own thread would put breakpoints into the files that we map to read. It is
     * never inherited: from Linux 6.10, the exit of an heir would take the program off the probe.
     */
    pid_t tid = kept ? guardian_pid() : -1;
    int fd = method->route == ROUTE_PMU ? open_pmu_event(probe, method)
             : tid                      ? attachment_open_event(attachment, tid, false)
                                        : -ECHILD;
    if (fd < 0)
        return attachment_explain_event(probe, -fd);
    attachment->held.class = kept ? REMOVAL_WITHDRAWN : REMOVAL_FIRING;
    attachment->held.event_fd = fd;

    int err = set_program(fd, probe->program_fd);
    if (err == -EEXIST)
        return error_set(EEXIST,
                         "another tracer has a BPF program on %s, and this kernel allows only "
                         "one; stop that tracer",
                         probe->name);
    return err ? host_explain(HOST_LINK_PROGRAM, -err) : 0;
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

static void guard(struct attachment *attachment)
{
    if (!attachment->guarded && attachment->held.event_fd >= 0)
        attachment->guarded =
            guardian_hold(attachment->held.event_fd, attachment->held.class, &attachment->ticket);
}

/* A living guardian removes the probes, since it can batch those of many processes. */
static void release(struct attachment *attachments, size_t count)
{
    struct removals own = {0};

    for (struct attachment *each = attachments; each < array_end(attachments, count); each++) {
        if (guardian_pid()) {
            guard(each);
            if (each->guarded)
                file_close(&each->held.event_fd);
            if (guardian_undo(each->ticket))
                each->held.definition = 0;
        }
        removals_add(&own, &each->held);
    }
    removals_finish(&own);
}

static struct attachment unopened(const struct probe *probe)
{
    return (struct attachment){
        .held = {.event_fd = -1, .program_fd = -1, .file_fd = -1, .kind = probe->kind}};
}

int attachment_open(struct attachment *attachment, const struct probe *probe,
                    const struct attach_method *method)
{
    *attachment = unopened(probe);

    int err = (method->route == ROUTE_LINK ? open_link : open_perf)(attachment, probe, method);
    if (err) {
        release(attachment, 1);
        return err;
    }
    attachment->held.program_fd = probe->program_fd;
    if (probe_is_user(probe->kind) && !method->counts_semaphore) {
        attachment->semaphore_address = probe->semaphore_address;
        attachment->semaphore_base = probe->semaphore_base;
    }
    slow_count += method->route != ROUTE_LINK;
    if (++open_count > FEW_PROBES || attachment->held.definition)
        guard(attachment);
    return 0;
}

void attachments_close(struct attachment *attachments, size_t count)
{
    size_t slow = 0;

    for (size_t i = 0; i < count; i++)
        slow += attachments[i].held.class != REMOVAL_LINK;
    if (slow >= NOTICEABLE_PROBES)
        log_note("Removing %zu probes; the kernel takes them out one at a time.", slow);
    release(attachments, count);
    open_count -= count;
    slow_count -= slow;
}

size_t attachments_slow_count(void)
{
    return slow_count;
}

static int exit_at_once(void *context)
{
    (void)context;
    return 0;
}

/* Setting a program fails only while one is set, which shows whether the first is still there. */
static int lose_an_heir(void *context)
{
    const struct attachment *trial = context;
    int fd = attachment_open_event(trial, 0, false);

    return fd >= 0 && attachment_open_event(trial, 0, true) >= 0 &&
           set_program(fd, trial->held.program_fd) == 0 && child_run(exit_at_once, NULL, 0) == 0 &&
           set_program(fd, trial->held.program_fd) == -EEXIST;
}

static bool try_inheritance(const struct probe *probe)
{
    struct attachment trial = unopened(probe);

    trial.held.program_fd = probe->program_fd;
    trial.event_id = define(&trial, probe, false);
    bool survives = trial.event_id >= 0 && child_run(lose_an_heir, &trial, 0) == 1;
    trial.held.program_fd = -1;
    release(&trial, 1);
    log_verbose("programs %s the exit of a thread that inherited them",
                survives ? "survive" : "do not survive");
    return survives;
}

bool attachment_program_survives(const struct probe *probe)
{
    static bool tried, survives;

    /* The fix is older than the uprobe PMU, and was also backported to some earlier kernels. */
    if (feature_available(FEATURE_UPROBE_PMU))
        return true;
    if (!tried)
        survives = host_version_allowed(4, 14) && try_inheritance(probe);
    tried = true;
    return survives;
}
