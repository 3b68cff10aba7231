/* System calls through plain perf events, for kernels that have no tracepoint programs. */
#pragma once

#include "compat/proc/process.h"

struct syscall_watch;

struct syscall_sink {
    void (*entered)(void *context, long number);
    void (*returned)(void *context, long number, uint64_t duration_ns);
    void *context;
};

/* "getppid", or "syscall_N". Interned. */
const char *syscall_name(long number);

int syscall_watch_open(bool timed, bool descendants, struct syscall_watch **watch);
/* All its threads, later ones too. Adding a process that is already watched does no harm. */
int syscall_watch_add(struct syscall_watch *watch, struct process *process);
/* Readable when a ring is filling up. */
int syscall_watch_fd(const struct syscall_watch *watch);
/* Delivers what has happened since since_ns and was not delivered before. */
void syscall_watch_drain(struct syscall_watch *watch, uint64_t since_ns,
                         const struct syscall_sink *sink);
/* Stops the events. After one more drain, the number lost is exact. */
void syscall_watch_stop(struct syscall_watch *watch);
uint64_t syscall_watch_lost(struct syscall_watch *watch);
void syscall_watch_close(struct syscall_watch *watch);
