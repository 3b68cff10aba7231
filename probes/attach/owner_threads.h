/*
 * The threads that own a process's perf events. A perf event belongs to one thread, and its probe
 * fires in the whole address space for as long as that thread lives.
 */
#pragma once

#include <time.h>

#include "compat/proc/process.h"

struct owner_thread {
    pid_t tid;
    /* A perf event with a mapped page hangs up when its thread exits, or loses its events. */
    int watch_fd;
    void *watch_page;
};

/* A zeroed list is empty. */
struct owner_threads {
    struct owner_thread *items;
    size_t count;
    bool whole; /* every thread of the process was taken */
    bool pinned;
    timer_t pin;
};

/* Takes the oldest threads, at most limit of them: they are the likeliest to last. */
int owner_threads_choose(struct owner_threads *owners, struct process *process, size_t limit);
/* True if none of them is left. */
bool owner_threads_gone(const struct owner_threads *owners, struct process *process);
void owner_threads_clear(struct owner_threads *owners);
