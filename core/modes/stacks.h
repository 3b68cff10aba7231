/* Every stack of a process, once. */
#pragma once

#include "compat/proc/process.h"
#include "symbolize/unwind/stack.h"

/* A thread, or one of a runtime's coroutines. Names are interned. */
struct task_stack {
    const char *kind; /* "thread", or the runtime's word */
    uint64_t id;
    const char *name;                  /* of a thread; otherwise NULL */
    const char *state;                 /* "running", "waiting in futex" */
    const struct stack *user, *kernel; /* kernel may be NULL */
};

struct stacks_request {
    bool kernel_stacks;
    int (*take)(void *context, const struct task_stack *task);
    void *context;
};

/* Threads come first. -ESRCH if the process is gone. */
int stacks_take(struct process *process, const struct stacks_request *request);
