#include "compat/kernel/refusal.h"

#include <limits.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/kernel/lockdown.h"
#include "compat/util/error.h"
#include "compat/util/text.h"

static const char *const ACTIONS[] = {
    [HOST_CREATE_MAP] = "create a BPF map",
    [HOST_LOAD_PROGRAM] = "load a BPF program",
    [HOST_LINK_PROGRAM] = "attach a BPF program",
    [HOST_OPEN_EVENT] = "open a perf event",
    [HOST_MAP_RING] = "map a perf ring",
    [HOST_USE_TRACEFS] = "use tracefs",
    [HOST_READ_PROCESS] = "read the process",
    [HOST_WRITE_PROCESS] = "write /proc/PID/mem to raise a USDT semaphore",
};

static const char SECURITY_MODULE[] =
    "the kernel refused although the privileges suffice, which points to SELinux, AppArmor or "
    "lockdown; see dmesg and the audit log, and run oldtrace unconfined";

static bool is_denial(int code)
{
    return code == EPERM || code == EACCES;
}

static bool is_admin(void)
{
    return host_has_capability(CAP_SYS_ADMIN);
}

/* CAP_BPF and CAP_PERFMON were split from CAP_SYS_ADMIN in 5.8. */
static bool has_split_capabilities(void)
{
    return host_version_allowed(5, 8) && prctl(PR_CAPBSET_READ, CAP_BPF) >= 0;
}

static const char *lacking(const char *capabilities)
{
    if (geteuid() == 0)
        return text_format("this root lacks %s; grant that (in a container: --privileged or "
                           "--cap-add)",
                           capabilities);
    return text_format("not root; run oldtrace with sudo, or grant it %s", capabilities);
}

static const char *blocked_by_seccomp(const char *name)
{
    return text_format("a seccomp filter on oldtrace blocks %s(2); allow that call (in a "
                       "container: --security-opt seccomp=unconfined), or run from the host",
                       name);
}

/* The kernel would answer these arguments with another error than the one that a filter gives. */
static const char *seccomp_cause(long number, const char *name, int code)
{
    if (!host_under_seccomp())
        return NULL;
    bool blocked =
        host_kills_for(number) || (syscall(number, -1L, -1L, -1L, -1L, -1L) < 0 && errno == code);
    return blocked ? blocked_by_seccomp(name) : NULL;
}

/* A filter can answer ENOSYS too, but it does not take away the setting that goes with the call. */
static bool is_left_out(int code, const char *setting)
{
    return code == ENOSYS && (!host_under_seccomp() || host_setting(setting, LONG_MIN) == LONG_MIN);
}

static const char *namespace_cause(void)
{
    if (!host_in_user_namespace())
        return NULL;
    return "oldtrace is in a user namespace, whose root may not trace; run it as root on the host";
}

static const char *lockdown_cause(void)
{
    if (!host_is_confidential())
        return NULL;
    return "kernel lockdown is in confidentiality mode, which forbids it; boot with "
           "lockdown=integrity, or without Secure Boot";
}

static const char *memlock_cause(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return NULL;
    return text_format("RLIMIT_MEMLOCK (%llu KiB, shared with this user's other tracers) is used "
                       "up; raise it with `ulimit -l`, or grant CAP_SYS_RESOURCE",
                       (unsigned long long)limit.rlim_cur / 1024);
}

const char *host_privilege_lack(void)
{
    if (host_in_user_namespace())
        return namespace_cause();
    if (is_admin() || (host_has_capability(CAP_BPF) && host_has_capability(CAP_PERFMON)))
        return NULL;
    return lacking(has_split_capabilities() ? "CAP_BPF and CAP_PERFMON" : "CAP_SYS_ADMIN");
}

static const char *bpf_cause(enum host_operation operation, int code)
{
    const char *cause = is_denial(code) ? host_privilege_lack() : NULL;

    if (is_left_out(code, "unprivileged_bpf_disabled"))
        return "this kernel has no bpf(2); it takes one built with CONFIG_BPF_SYSCALL";
    if (!cause && (is_denial(code) || code == ENOSYS))
        cause = seccomp_cause(SYS_bpf, "bpf", code);
    if (cause)
        return cause;
    if (code == ESRCH)
        return "the process has exited";
    if (code == EPERM && !feature_in_kernel(FEATURE_UNLOCKED_MAPS) && memlock_cause())
        return memlock_cause();
    /* Lockdown hides the helpers that read kernel memory, so the verifier does the refusing. */
    if (code == EPERM || (code == EINVAL && operation == HOST_LOAD_PROGRAM))
        cause = lockdown_cause();
    if (cause || operation != HOST_LOAD_PROGRAM)
        return cause ?: is_denial(code) ? SECURITY_MODULE : NULL;
    if (code == EINVAL)
        return "the kernel does not accept it; it takes Linux 4.5 or later with CONFIG_BPF_EVENTS "
               "(before 4.7, also CONFIG_KPROBE_EVENT)";
    if (code == EACCES)
        return "the verifier or a security module rejected it; run with -v for the verifier's log";
    return code == EPERM ? SECURITY_MODULE : NULL;
}

static const char *perf_privilege_cause(void)
{
    long paranoid = host_setting("perf_event_paranoid", 2);

    if (is_admin())
        return NULL;
    /* Debian and Ubuntu add levels above 2, at which CAP_PERFMON may not be enough. */
    if (paranoid > 2)
        return text_format("kernel.perf_event_paranoid is %ld, which leaves perf to root; run "
                           "oldtrace with sudo, or `sysctl kernel.perf_event_paranoid=2`",
                           paranoid);
    if (!host_has_capability(CAP_PERFMON))
        return text_format("kernel.perf_event_paranoid is %ld and oldtrace is %s", paranoid,
                           geteuid() == 0 ? "a root without CAP_SYS_ADMIN or CAP_PERFMON; grant one"
                           : has_split_capabilities() ? lacking("CAP_PERFMON")
                                                      : lacking("CAP_SYS_ADMIN"));
    return lacking(host_has_capability(CAP_SYS_PTRACE) ? "CAP_SYS_ADMIN"
                                                       : "CAP_SYS_PTRACE or CAP_SYS_ADMIN");
}

static const char *perf_cause(int code)
{
    const char *cause = NULL;

    if (is_left_out(code, "perf_event_paranoid"))
        return "this kernel has no perf_event_open(2); it takes one built with CONFIG_PERF_EVENTS";
    if (is_denial(code) || code == ENOSYS)
        cause = seccomp_cause(SYS_perf_event_open, "perf_event_open", code);
    if (cause)
        return cause;
    if (code == ESRCH)
        return "the process has exited";
    if (code == EHOSTDOWN)
        return "a thread of the process has slept since its CPU went offline, and before Linux "
               "4.10 "
               "that would hang the kernel's call; bring the CPU online, or try again once the "
               "thread has run";
    if (!is_denial(code))
        return NULL;
    cause = namespace_cause() ?: perf_privilege_cause() ?: lockdown_cause();
    if (!cause && !host_has_capability(CAP_SYS_PTRACE))
        cause = lacking("CAP_SYS_PTRACE");
    return cause ?: SECURITY_MODULE;
}

static const char *ring_cause(int code)
{
    if (code != EPERM)
        return NULL;
    return text_format("kernel.perf_event_mlock_kb (%ld) and RLIMIT_MEMLOCK are used up; raise "
                       "either (`ulimit -l`), or grant CAP_IPC_LOCK",
                       host_setting("perf_event_mlock_kb", 0));
}

static const char *tracefs_cause(int code)
{
    if (code == ENODEV || code == ENOENT)
        return "this kernel has none; it takes one built with CONFIG_FTRACE, "
               "CONFIG_UPROBE_EVENTS and, for kernel functions, CONFIG_KPROBE_EVENTS";
    if (code == EROFS)
        return "it is mounted read-only; remount it, or grant CAP_SYS_ADMIN for a private mount";
    if (!is_denial(code))
        return NULL;
    const char *cause = lockdown_cause() ?: namespace_cause();
    if (cause)
        return cause;
    if (code == EACCES && geteuid() != 0 && !host_has_capability(CAP_DAC_OVERRIDE))
        return lacking("CAP_DAC_OVERRIDE");
    if (!is_admin())
        return "it is not mounted, and mounting takes CAP_SYS_ADMIN; run oldtrace with sudo, or "
               "once `sudo mount -t tracefs tracefs /sys/kernel/tracing`";
    return seccomp_cause(SYS_mount, "mount", code) ?: SECURITY_MODULE;
}

static const char *process_cause(enum host_operation operation, int code)
{
    bool writing = operation == HOST_WRITE_PROCESS;

    if (code == ESRCH)
        return "it has exited";
    if (writing && code == EROFS)
        return "/proc is mounted read-only; remount it, or use Linux 4.20 or later, which raises "
               "semaphores itself";
    if (is_denial(code) && writing && host_setting("yama/ptrace_scope", 0) == 3)
        return "kernel.yama.ptrace_scope is 3, which forbids that until the next boot; lower it at "
               "boot, or use Linux 4.20 or later, which raises semaphores itself";
    if (is_denial(code) && !host_has_capability(CAP_SYS_PTRACE))
        return lacking("CAP_SYS_PTRACE");
    if (is_denial(code) && !host_has_capability(CAP_DAC_OVERRIDE) &&
        (writing || !host_has_capability(CAP_DAC_READ_SEARCH)))
        return lacking(writing ? "CAP_DAC_OVERRIDE" : "CAP_DAC_READ_SEARCH");
    if (writing && (is_denial(code) || code == EIO || code == EINVAL))
        return "this kernel or its security policy keeps that file unwritable; allow it, or use "
               "Linux 4.20 or later, which raises semaphores itself";
    return is_denial(code) ? namespace_cause() ?: SECURITY_MODULE : NULL;
}

static const char *cause_of(enum host_operation operation, int code)
{
    if (code == EMFILE || code == ENFILE)
        return "too many files are open; raise the limit with `ulimit -n`, or trace less at once";
    if (code == ENOMEM)
        return "the kernel is short of memory; free some, or raise this cgroup's limit";
    switch (operation) {
    case HOST_CREATE_MAP:
    case HOST_LOAD_PROGRAM:
    case HOST_LINK_PROGRAM:
        return bpf_cause(operation, code);
    case HOST_OPEN_EVENT:
        return perf_cause(code);
    case HOST_MAP_RING:
        return ring_cause(code);
    case HOST_USE_TRACEFS:
        return tracefs_cause(code);
    default:
        return process_cause(operation, code);
    }
}

int host_explain(enum host_operation operation, int code)
{
    const char *cause = cause_of(operation, code);

    if (cause)
        return error_set(code, "cannot %s: %s", ACTIONS[operation], cause);
    return error_set(code,
                     "cannot %s: the kernel answers \"%s\"; `oldtrace doctor` shows what this "
                     "host allows",
                     ACTIONS[operation], strerror(code));
}

int host_check(void)
{
    const char *call = host_kills_for(SYS_bpf)               ? "bpf"
                       : host_kills_for(SYS_perf_event_open) ? "perf_event_open"
                                                             : NULL;

    return call ? error_set(EPERM, "cannot trace: %s", blocked_by_seccomp(call)) : 0;
}
