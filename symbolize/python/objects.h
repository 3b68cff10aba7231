/* Python objects in another process. Any address may be stale or garbage. */
#pragma once

#include "compat/proc/process.h"
#include "compat/util/table.h"
#include "symbolize/python/release.h"

/* Offsets that every supported release shares. */
enum {
    OBJECT_TYPE = 8,
    OBJECT_SIZE = 16,
    TYPE_NAME = 24,
    TYPE_BASIC_SIZE = 32,
    TYPE_FLAGS = 168,
};

enum object_kind {
    OBJECT_OTHER,
    OBJECT_STRING,
    OBJECT_BYTES,
    OBJECT_CODE,
    OBJECT_FUNCTION,
    OBJECT_CLASS,
    OBJECT_WRAPPER, /* its first field is another object: a cell, a property, a static method */
};

/* Starts zeroed but for its first two fields. */
struct python_heap {
    struct process *process;
    const struct python_release *release;
    struct table kinds; /* a type's address -> enum object_kind */
};

void python_heap_clear(struct python_heap *heap);

/* 0 if it cannot be read. */
uint64_t python_word(struct python_heap *heap, uint64_t object, int offset);
enum object_kind python_kind(struct python_heap *heap, uint64_t object);
/* Interned, in UTF-8. NULL if the object is no string. */
const char *python_string(struct python_heap *heap, uint64_t object);
/* A copy that the caller frees. NULL if the object is no bytes object, or is larger than limit. */
uint8_t *python_bytes(struct python_heap *heap, uint64_t object, size_t limit, size_t *size);
