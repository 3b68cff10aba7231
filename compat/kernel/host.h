/* Facts about the host: its kernel, CPUs, namespaces, and what oldtrace may do on it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* The kern_version that the kernel wants from a kprobe program. */
uint32_t host_kernel_code(void);
/* Hides what a kernel of this version lacks, for --as-kernel. Call it before anything else. */
void host_limit_version(unsigned major, unsigned minor);
/* False if --as-kernel names a version before this one. */
bool host_version_allowed(unsigned major, unsigned minor);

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
/* True if oldtrace itself runs under a seccomp filter. */
bool host_under_seccomp(void);
/* True if that filter answers this system call by killing its caller. */
bool host_kills_for(long system_call);
/* The number in /proc/sys/kernel/NAME, or fallback. */
long host_setting(const char *name, long fallback);

/* Raises the limits on open files and locked memory as far as allowed. */
void host_raise_limits(void);
/* Puts back the limits that oldtrace started with: for a command that it starts. */
void host_restore_limits(void);
