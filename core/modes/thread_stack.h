/* A thread's stack as it is now, taken without a probe and without stopping the thread. */
#pragma once

#include "probes/perf/event.h"
#include "symbolize/space/space.h"

struct thread_stack {
    struct stack user, kernel;
    long system_call; /* that it waits in, or -1 */
    bool moved;       /* the thread ran while it was being read, so the frames may not be its own */
};

/* The threads of one process. Set all but the directory, and then open it. */
struct thread_reader {
    struct space *space;
    bool kernel_stacks;
    bool by_function; /* as in struct stack_copy */
    int directory;    /* /proc/PID/task */
};

int thread_reader_open(struct thread_reader *reader);
void thread_reader_close(struct thread_reader *reader);

/* Interned; NULL if the thread is gone. */
const char *thread_read_name(const struct thread_reader *reader, pid_t tid);
/* A number that changes whenever the thread gets a CPU; 0 if the kernel does not keep count. */
uint64_t thread_read_activity(const struct thread_reader *reader, pid_t tid);
/*
 * Reads the stack of a thread that waits, given what thread_read_activity() has just said. -EBUSY
 * if it is running or ready to, and -ESRCH if it is gone; neither records an error text.
 */
int thread_read_waiting(const struct thread_reader *reader, pid_t tid, uint64_t activity,
                        struct thread_stack *stack);

/* The stack of a running thread, from a timer's sample. */
void thread_read_sample(const struct thread_reader *reader, const struct event *sample,
                        struct thread_stack *stack);
