/* The functions through which one file's allocator takes requests, and how they use each other. */
#pragma once

#include "probes/plan/plan.h"
#include "symbolize/x86/decode.h"

#define NO_ARGUMENT (-1)

/* Which arguments give the size of a request. */
struct signature {
    int size;
    int factor;   /* it multiplies the size; or NO_ARGUMENT */
    bool resizes; /* so a size of 0 frees */
};

/* A call or jump by which one entry point passes a request on to another. */
struct forward {
    struct x86_instruction instruction;
    struct entry_point *to;
};

struct entry_point {
    const struct symbol *function;
    struct signature signature;

    struct forward *forwards;
    size_t forward_count;
    bool is_wrapper; /* it passes every request on */

    bool probed;
    /* How requests that are counted already get here: by calls that return to these, or a jump. */
    uint64_t inner_callers[SITE_INNER_CALLERS];
    bool jumped_to;
};

struct allocator {
    const struct module *module;
    struct entry_point *entries;
    size_t count;
};

/* False if the name is that of no allocator's entry point. */
bool allocator_signature(const char *name, struct signature *signature);
/* Finds the module's entry points. There are none unless it has an allocator of its own. */
int allocator_open(struct allocator *allocator, const struct module *module, bool is_program);
void allocator_close(struct allocator *allocator);

/* Reads the entry points' code, and chooses those to probe so that each request counts once. */
int allocator_choose_probes(struct allocator *allocator);
