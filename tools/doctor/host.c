/* The host's part of `oldtrace doctor`. Where it can, it tries a thing instead of asking. */
#include <linux/capability.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/kernel/kernel_version.h"
#include "compat/kernel/lockdown.h"
#include "compat/kernel/refusal.h"
#include "compat/kernel/trace_events.h"
#include "compat/kernel/tracefs.h"
#include "compat/util/array.h"
#include "compat/util/buffer.h"
#include "compat/util/file.h"
#include "compat/util/text.h"
#include "probes/attach/probe_tracefs.h"
#include "probes/bpf/program.h"
#include "probes/perf/events.h"
#include "tools/doctor/doctor.h"

enum {
    TRIAL_RING_BYTES = 256 << 10,
};

static void add_item(struct buffer *list, const char *item)
{
    buffer_printf(list, "%s%s", list->size ? ", " : "", item);
}

static void examine_kernel(struct doctor *doctor)
{
    uint32_t code = host_kernel_code();
    bool old = code < kernel_code(4, 5, 0);
    struct utsname names = {0};

    uname(&names);
    /* Distributions backport, so only the trials below can say no. */
    doctor_find(doctor, "kernel", old ? VERDICT_LIMITED : VERDICT_OK,
                "Linux %s (kern_version %u.%u.%u)%s", names.release, code >> 16, code >> 8 & 0xff,
                code & 0xff, old ? "; before 4.5, only a kernel with backported BPF will do" : "");
}

static void examine_features(struct doctor *doctor)
{
    struct buffer missing = {0};

    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++) {
        if (!feature_available(feature))
            add_item(&missing, feature_name(feature));
    }
    doctor_find(doctor, "features", VERDICT_OK, "%s%s",
                missing.size ? "nothing that is needed is missing; these speed-ups are absent: "
                             : "this kernel has every speed-up",
                buffer_text(&missing));
    buffer_free(&missing);
}

static void examine_privileges(struct doctor *doctor)
{
    static const struct {
        int number;
        const char *name;
    } CAPABILITIES[] = {
        {CAP_SYS_ADMIN, "CAP_SYS_ADMIN"},       {CAP_BPF, "CAP_BPF"},
        {CAP_PERFMON, "CAP_PERFMON"},           {CAP_SYS_PTRACE, "CAP_SYS_PTRACE"},
        {CAP_DAC_OVERRIDE, "CAP_DAC_OVERRIDE"},
    };
    const char *lack = host_privilege_lack();
    struct buffer held = {0};

    for (size_t i = 0; i < ARRAY_SIZE(CAPABILITIES); i++) {
        if (host_has_capability(CAPABILITIES[i].number))
            add_item(&held, CAPABILITIES[i].name);
    }
    if (lack)
        doctor_find(doctor, "privileges", VERDICT_NO, "%s", lack);
    else if (!host_has_capability(CAP_SYS_PTRACE))
        doctor_find(doctor, "privileges", VERDICT_LIMITED,
                    "uid %u with %s; other users' processes also take CAP_SYS_PTRACE", geteuid(),
                    buffer_text(&held));
    else
        doctor_find(doctor, "privileges", VERDICT_OK, "uid %u with %s", geteuid(),
                    buffer_text(&held));
    buffer_free(&held);
}

static void examine_policy(struct doctor *doctor)
{
    bool confidential = host_is_confidential();

    doctor_find(doctor, "policy", confidential ? VERDICT_LIMITED : VERDICT_OK,
                "perf_event_paranoid %ld, lockdown %s, %s seccomp filter%s",
                host_setting("perf_event_paranoid", 2), host_lockdown() ?: "off",
                host_under_seccomp() ? "a" : "no",
                confidential ? "; kernel probes and tracefs take lockdown=integrity or less" : "");
    if (!host_sees_initial_pids())
        doctor_find(doctor, "namespace", VERDICT_LIMITED,
                    "only the processes of this pid namespace can be traced; for others, run on "
                    "the host (in a container: --pid=host)");
}

static void examine_memory(struct doctor *doctor)
{
    size_t lockable = lockable_bytes();
    int online = 0;

    for (int cpu = 0; cpu < host_cpu_limit(); cpu++)
        online += host_cpu_online(cpu);
    doctor_find(doctor, "CPUs", VERDICT_OK, "%d online of %d possible", online, host_cpu_limit());
    if (lockable == SIZE_MAX)
        doctor_find(doctor, "memory", VERDICT_OK, "RLIMIT_MEMLOCK does not limit the maps");
    else
        doctor_find(doctor, "memory", VERDICT_LIMITED,
                    "RLIMIT_MEMLOCK is fixed at %zu KiB, and maps and rings shrink to fit; raise "
                    "it with `ulimit -l`, or grant CAP_SYS_RESOURCE",
                    lockable >> 10);
}

static void examine_bpf(struct doctor *doctor)
{
    struct events_config config = {.ring_bytes = TRIAL_RING_BYTES};
    struct events *events = NULL;
    struct maps *maps = NULL;
    int err = host_check() ?: maps_open(&maps);

    if (!err)
        err = maps_fd(maps, MAP_CONTROL);
    int program = err < 0 ? err : program_load_idle();
    doctor_conclude(doctor, "BPF", program, "maps are made and programs load");
    file_close(&program);

    doctor_conclude(doctor, "perf", maps ? events_open(maps, &config, &events) : -ENOMEM,
                    "a ring opens on every CPU");
    events_close(events);
    maps_close(maps);
}

static void examine_tracefs(struct doctor *doctor)
{
    bool usable = probe_tracefs_usable(PROBE_USER) || probe_tracefs_usable(PROBE_KERNEL);
    int removed = probes_remove_stale();
    const char *state = tracefs_is_private() ? "mounted where no one else sees it" : "mounted";

    if (!usable)
        doctor_conclude(doctor, "tracefs", probe_tracefs_refuse(PROBE_USER), NULL);
    else if (removed)
        doctor_conclude(doctor, "tracefs", 0,
                        text_format("%s; removed %d probes of dead runs", state, removed));
    else
        doctor_conclude(doctor, "tracefs", 0, state);
}

static int check_route(enum probe_kind kind)
{
    if (host_privilege_lack())
        return error_set(EPERM, "%s", host_privilege_lack());
    if (kind == PROBE_KERNEL && host_is_confidential())
        return host_explain(HOST_OPEN_EVENT, EPERM);
    return probe_check(NULL, &(struct probe){.kind = kind});
}

static void examine_probes(struct doctor *doctor)
{
    static const char PMU[] = "through the perf PMU", TRACEFS[] = "through tracefs";

    doctor_conclude(doctor, "user probes", check_route(PROBE_USER),
                    text_format("%s; semaphores are %s",
                                feature_available(FEATURE_UPROBE_LINKS) ? "as BPF links"
                                : feature_available(FEATURE_UPROBE_PMU) ? PMU
                                                                        : TRACEFS,
                                feature_available(FEATURE_KERNEL_SEMAPHORES)
                                    ? "raised by the kernel"
                                    : "written through /proc/PID/mem"));
    doctor_conclude(doctor, "kernel probes", check_route(PROBE_KERNEL),
                    feature_available(FEATURE_KPROBE_PMU) ? PMU : TRACEFS);
    doctor_conclude(doctor, "system calls", tracefs_event_id("raw_syscalls", "sys_enter"),
                    feature_available(FEATURE_TRACEPOINT_PROGRAMS) ? "counted in the kernel"
                                                                   : "counted from perf's records");
}

void doctor_examine_host(struct doctor *doctor)
{
    host_raise_limits();
    examine_kernel(doctor);
    examine_features(doctor);
    examine_privileges(doctor);
    examine_policy(doctor);
    examine_memory(doctor);
    examine_bpf(doctor);
    examine_tracefs(doctor);
    examine_probes(doctor);
}
