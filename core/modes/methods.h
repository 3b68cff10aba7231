/* What `calls` and `slow` share about a language's methods: their names, and whether all are seen.
 */
#pragma once

#include "core/run/tracer.h"

/* Set the patterns, if there are any; the rest starts zeroed. */
struct methods {
    char *const *patterns;
    size_t pattern_count;
    struct table names; /* pid -> struct table of the names that its runtime has read */
    uint64_t next_check_ns;
};

/* The interned name for the two words that BPF has for a method; "" if they name nothing. */
const char *methods_name(struct methods *methods, struct tracer *tracer, struct target *target,
                         const uint64_t parts[RECORD_STRINGS]);
/* True if there are no patterns, or one of them is this name or matches it as a glob. */
bool methods_match(const struct methods *methods, const char *name);

/* Fails once a target makes calls that its probes miss, as when it turns on a JIT. */
int methods_check(struct methods *methods, struct tracer *tracer);
/* Forgets the names of a target that has exited. */
void methods_forget(struct methods *methods, const struct target *target);
void methods_clear(struct methods *methods);
