/*
 * The frames that an interpreter keeps in its own structures. They become part of a stack in three
 * steps, of which only the first has to happen at the moment of the sample:
 *
 *   1. BPF or a script_reader captures them as raw words, by the runtime's script_layout.
 *   2. The runtime's unwinder names them, and so fills a script_stack.
 *   3. script_stack_merge() puts them among the frames of the machine stack.
 *
 * The evaluation loop is the C function that runs bytecode. One call of it runs an entry frame and
 * the frames that this one calls directly. Native code that calls a script starts another loop.
 */
#pragma once

#include "symbolize/elf/module.h"
#include "symbolize/unwind/stack.h"

#define EVAL_LOOP_MAX_PARTS 4

struct script_frame {
    const char *name, *file; /* interned; a frame with no name is left out */
    uint32_t line;
    bool is_entry;
    bool is_on_other_stack; /* its loop is on another machine stack, which resumed this fiber */
    /* An entry frame may know an address inside its evaluation loop's native frame; or 0. */
    uint64_t stack_address;
};

struct script_stack {
    size_t depth;
    bool truncated;
    struct script_frame frames[STACK_MAX_FRAMES]; /* innermost first */
};

/* The link-time extent of the function, and of the cold parts that the compiler split off. */
struct eval_loop {
    size_t count;
    struct code_range {
        uint64_t start, size;
    } parts[EVAL_LOOP_MAX_PARTS];
};

/* address is a link-time one in the function. False if no unwind entry covers it. */
bool eval_loop_find(struct elf_file *file, uint64_t address, struct eval_loop *loop);
/* True if a frame of this machine stack is the evaluation loop's. */
bool eval_loop_is_on(const struct eval_loop *loop, const struct module *interpreter,
                     const struct stack *stack);

/* Adds the next frame outwards. False, with the stack marked as truncated, if it is full. */
static inline bool script_stack_push(struct script_stack *script, const struct script_frame *frame)
{
    if (script->depth == STACK_MAX_FRAMES) {
        script->truncated = true;
        return false;
    }
    script->frames[script->depth++] = *frame;
    return true;
}

/*
 * Also marks the interpreter's frames, if there are script frames to stand for them. Script frames
 * that are whole make up for a machine stack that is truncated.
 */
void script_stack_merge(const struct script_stack *script, const struct eval_loop *loop,
                        const struct module *interpreter, struct stack *stack);
