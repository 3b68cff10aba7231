/*
 * Objects in V8's heap, as tagged values. The collector moves them while they are read, so every
 * length is bounded and every object is known by its type before it is trusted.
 */
#pragma once

#include "compat/proc/process.h"
#include "symbolize/node/release.h"

struct v8_heap {
    struct process *process;
    const struct v8_release *release;
};

/* A pointer, strong or weak, has its low bit set. A small integer is in the high 32 bits. */
static inline bool v8_is_object(uint64_t value)
{
    return value & 1;
}

static inline uint64_t v8_untag(uint64_t value)
{
    return value & ~3ULL;
}

static inline int32_t v8_integer(uint64_t value)
{
    return (int32_t)(value >> 32);
}

/* 0 if object is none, or cannot be read. */
uint64_t v8_field(const struct v8_heap *heap, uint64_t object, int offset);
/* The same for an element of a fixed array, within its bounds. */
uint64_t v8_element(const struct v8_heap *heap, uint64_t array, int64_t index);
/* The instance type, or -1. */
int v8_type(const struct v8_heap *heap, uint64_t object);

/* The caller frees the result. NULL if there is none, or it is longer than limit. */
uint8_t *v8_bytes(const struct v8_heap *heap, uint64_t array, int data, size_t *size);
uint16_t *v8_characters(const struct v8_heap *heap, uint64_t string, size_t limit, size_t *length);

/* Interned. NULL for an empty string, and for what is no string. */
const char *v8_text(const struct v8_heap *heap, uint64_t string);
