/* A thread's stack: as raw bytes that were copied from it, and as the frames found in them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>

#include "bpfobj/x86_registers.h"

#define STACK_MAX_FRAMES 512

struct stack_copy {
    struct registers registers;
    const uint8_t *bytes; /* from registers.value[CPU_SP] upwards */
    size_t size;
    pid_t tid; /* in oldtrace's pid namespace; 0 if it is not known */
    /* The script frames that BPF captured with it. With NULL, the live thread is read. */
    const struct script_capture *script;
    /* Of a timer's sample: the addresses that the kernel found by frame pointers, the IP first. */
    const uint64_t *chain;
    size_t chain_length;
    bool by_function;    /* code without a name is to be named by its function's start */
    bool only_sp_and_ip; /* the other registers are unknown, and 0 */
    /* The thread is still about where it was, so what the copy lacks can be read from it. */
    bool current;
    /* Set while it is being unwound: reads a word that the copy lacks. */
    bool (*read_live)(const struct stack_copy *copy, uint64_t address, uint64_t *word);
};

enum frame_kind {
    FRAME_NATIVE,
    FRAME_KERNEL,
    FRAME_MANAGED,     /* code that a language's own compiler made, such as Go or Java */
    FRAME_SCRIPT,      /* a function of a scripting language */
    FRAME_INTERPRETER, /* the interpreter's native code, for which script frames stand */
    FRAME_MARK,        /* no code, but a remark such as [truncated] */
};

struct frame {
    uint64_t address;       /* of the instruction, in the process; 0 if it has none */
    uint64_t stack_pointer; /* within this frame; 0 if it is not known */
    const char *name;       /* interned */
    const char *file;       /* of the source; interned, or NULL */
    uint32_t line;          /* or 0 */
    enum frame_kind kind;
};

struct stack {
    size_t depth;
    bool truncated;                        /* the outermost frames are missing */
    struct frame frames[STACK_MAX_FRAMES]; /* innermost first */
};

static inline bool stack_copy_word(const struct stack_copy *copy, uint64_t address, uint64_t *word)
{
    uint64_t offset = address - copy->registers.value[CPU_SP];

    if (copy->size < sizeof(*word) || offset > copy->size - sizeof(*word))
        return copy->read_live && copy->read_live(copy, address, word);
    memcpy(word, copy->bytes + offset, sizeof(*word));
    return true;
}

static inline void stack_clear(struct stack *stack)
{
    stack->depth = 0;
    stack->truncated = false;
}

static inline void stack_copy_frames(struct stack *to, const struct stack *from)
{
    memcpy(to, from, offsetof(struct stack, frames) + from->depth * sizeof(struct frame));
}

/* Adds the next frame outwards. False, with the stack marked as truncated, if it is full. */
static inline bool stack_push(struct stack *stack, const struct frame *frame)
{
    if (stack->depth == STACK_MAX_FRAMES) {
        stack->truncated = true;
        return false;
    }
    stack->frames[stack->depth++] = *frame;
    return true;
}

static inline bool stack_push_name(struct stack *stack, enum frame_kind kind, const char *name)
{
    return stack_push(stack, &(struct frame){.kind = kind, .name = name});
}
