/*
 * Before 3.11 a code object knows only its bare name, and a frame does not lead to its function.
 * The qualified name is found from the other side, by a search through the module's globals.
 */
#pragma once

#include "symbolize/python/objects.h"

/* Starts zeroed. */
struct qualified_names {
    struct table by_code;  /* a code object's address -> its interned name */
    struct table searched; /* a module's globals -> when, in nanoseconds */
};

void qualified_names_clear(struct qualified_names *names);
/* Interned. It is the bare name if nothing in the module leads to this code object. */
const char *qualified_name(struct qualified_names *names, struct python_heap *heap,
                           uint64_t globals, uint64_t code, const char *bare);
