/* The names and lines of code objects, with a cache of them. */
#pragma once

#include "symbolize/python/qualified_names.h"
#include "symbolize/unwind/script_stack.h"

/* An address may be reused, so a code object is known by these fields as well. */
struct code_identity {
    uint64_t address;
    uint64_t name, file; /* addresses of strings */
    uint64_t first_line;
};

/* Starts zeroed. */
struct code_cache {
    struct table entries; /* by struct code_identity */
    size_t bytes;
    struct qualified_names qualified;
};

void code_cache_clear(struct code_cache *cache);
/*
 * Fills in the name, file and line of a frame that is offset bytes into its instructions. False if
 * this code object is gone, or never was one. globals is needed only before 3.11.
 */
bool code_cache_describe(struct code_cache *cache, struct python_heap *heap,
                         const struct code_identity *identity, uint64_t globals, uint64_t offset,
                         struct script_frame *frame);
