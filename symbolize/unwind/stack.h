/* A stack as it was copied from a thread, and as a list of names. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "bpfobj/x86_registers.h"

#define STACK_MAX_FRAMES 512

struct stack_copy {
    struct registers registers;
    const uint8_t *bytes; /* from registers.value[CPU_SP] upwards */
    size_t size;
};

struct stack {
    size_t depth;
    bool cut;                             /* the outermost frames are missing */
    const char *frames[STACK_MAX_FRAMES]; /* interned, innermost first */
};

static inline bool stack_copy_word(const struct stack_copy *copy, uint64_t address, uint64_t *word)
{
    uint64_t offset = address - copy->registers.value[CPU_SP];

    if (copy->size < sizeof(*word) || offset > copy->size - sizeof(*word))
        return false;
    memcpy(word, copy->bytes + offset, sizeof(*word));
    return true;
}

static inline bool stack_push(struct stack *stack, const char *frame)
{
    if (stack->depth == STACK_MAX_FRAMES) {
        stack->cut = true;
        return false;
    }
    stack->frames[stack->depth++] = frame;
    return true;
}
