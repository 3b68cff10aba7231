/*
 * An unwinder finds the frames of one runtime, which call-frame information does not describe. An
 * address space opens one for each runtime that it has mapped, and may have several.
 *
 * A runtime that compiles to machine code keeps its frames on the machine stack, and provides
 * owns() and unwind(). An interpreter keeps them in its own structures, and provides merge()
 * and layout().
 */
#pragma once

#include "bpfobj/script.h"
#include "compat/proc/process.h"
#include "symbolize/elf/module.h"
#include "symbolize/unwind/frame_rule.h"

/* A runtime's own kind of thread, such as a goroutine. */
struct coroutine {
    const char *kind; /* "goroutine" */
    uint64_t id;
    const char *state; /* interned: "running", or the runtime's reason for the wait */
    /* The thread that is running it, in the process's own pid namespace; or 0. */
    pid_t inner_tid;
    struct registers registers; /* without a thread: where it will resume */
};

typedef int (*coroutine_fn)(void *context, const struct coroutine *coroutine);

struct unwinder {
    /* True if this file holds the runtime. It is asked of every file, so it must be cheap. */
    bool (*detect)(const struct module *module);
    /*
     * The state for one process, or NULL without memory. The runtime may not have started yet, and
     * process is NULL if it has exited already.
     */
    void *(*open)(struct process *process, const struct module *module);
    void (*close)(void *state);

    /* True for an address in the runtime's generated code. module may be NULL. */
    bool (*owns)(void *state, uint64_t address, const struct module *module);
    /* The same by the name of a mapping that is no ELF file; "" if it is anonymous. */
    bool (*owns_mapping)(void *state, const char *path);
    /*
     * registers are those of the frame whose address it has just been found to own. Pushes that
     * frame and perhaps its callers, and leaves the next caller's values in registers. An
     * interrupted frame was not stopped at a call, and may be at any instruction.
     */
    enum frame_step (*unwind)(void *state, const struct stack_copy *copy, bool interrupted,
                              struct registers *registers, struct stack *stack);

    /*
     * Gets the machine stack of the thread copy->tid once it is unwound. Inserts the thread's
     * script frames where they belong, and marks the frames that they stand for as
     * FRAME_INTERPRETER.
     */
    void (*merge)(void *state, const struct stack_copy *copy, struct stack *stack);
    /* For BPF to capture script frames by. NULL if they cannot be read, or not yet. */
    const struct script_layout *(*layout)(void *state);

    /* Optional. Visits each live coroutine, and stops at the first error. */
    int (*list_coroutines)(void *state, coroutine_fn visit, void *context);
};
