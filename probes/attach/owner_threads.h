/*
 * The threads that a process's probes hang on. A perf event belongs to one thread, and its probe
 * fires in the whole address space for as long as that thread lives.
 */
#pragma once

#include "compat/proc/process.h"

struct anchor {
    pid_t tid;
    /* A perf event with a mapped page hangs up when its thread exits, or loses its events. */
    int watch_fd;
    void *watch_page;
};

/* A zeroed list is empty. */
struct anchors {
    struct anchor *items;
    size_t count;
    bool whole; /* every thread of the process was taken */
};

/* Takes the oldest threads, at most limit of them: they are the likeliest to last. */
int anchors_choose(struct anchors *anchors, struct process *process, size_t limit);
/* True if none of them is left. */
bool anchors_gone(const struct anchors *anchors, struct process *process);
void anchors_clear(struct anchors *anchors);
