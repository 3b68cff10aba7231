/* Facts about the host, and what its refusals mean. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* The kern_version that the kernel wants from a kprobe program. */
uint32_t host_kernel_code(void);

/* One more than the highest id that a CPU can have. */
int host_cpu_limit(void);
bool host_cpu_online(int cpu);
/*
 * Before Linux 4.10, opening a perf event on a thread that last ran on a CPU which is now offline
 * spins in the kernel, past SIGKILL, until the thread wakes.
 */
bool host_would_spin_on(pid_t tid);

/* False inside a pid namespace, where BPF programs see other ids than oldtrace does. */
bool host_sees_initial_pids(void);

/* True in a user namespace, whose capabilities do not count for tracing. */
bool host_in_user_namespace(void);
bool host_has_capability(int capability);
/* Why oldtrace may not load tracing programs, with the remedy; NULL if it may. */
const char *host_privilege_lack(void);
/* True if oldtrace itself runs under a seccomp filter. */
bool host_under_seccomp(void);
/* True if that filter answers this system call by killing its caller. */
bool host_kills_for(long system_call);
/* Fails, with cause and remedy, if the first step of tracing would get oldtrace killed. */
int host_check(void);
/* "integrity" or "confidentiality"; NULL if lockdown is off or securityfs cannot be had. */
const char *host_lockdown(void);
/* True in the mode that forbids kernel probes and tracefs. */
bool host_is_confidential(void);
/* The number in /proc/sys/kernel/NAME, or fallback. */
long host_setting(const char *name, long fallback);

/* Raises the limits on open files and locked memory as far as allowed. */
void host_raise_limits(void);
/* Puts back the limits that oldtrace started with: for a command that it starts. */
void host_restore_limits(void);
/*
 * The bytes that maps and programs may lock, or SIZE_MAX where that has no limit. The kernel counts
 * for each user, so this user's rings and other tracers use up some of them.
 */
size_t host_lockable_bytes(void);

enum host_operation {
    HOST_CREATE_MAP,
    HOST_LOAD_PROGRAM,
    HOST_LINK_PROGRAM,
    HOST_OPEN_EVENT,
    HOST_MAP_RING,
    HOST_USE_TRACEFS,
    HOST_READ_PROCESS,
    HOST_WRITE_PROCESS,
};

/* Records the cause and remedy of a refusal with this positive errno, and returns its negative. */
int host_explain(enum host_operation operation, int code);
