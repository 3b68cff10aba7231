/* The functions through which one file's allocator takes requests, and how they use each other. */
#pragma once

#include "probes/plan/plan.h"
#include "symbolize/x86/decode.h"

#define NO_ARGUMENT (-1)

/* Which arguments give the size of a request. */
struct signature {
    int size;           /* or NO_ARGUMENT, if the size is always bytes */
    int factor;         /* it multiplies the size; or NO_ARGUMENT */
    bool resizes;       /* the block in the argument before those, so a size of 0 frees */
    bool stores_result; /* through its first argument */
    uint32_t bytes;
    unsigned kind; /* 1 + the argument for ALLOC_KIND, or 0 */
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
    const struct symbol **frees;
    size_t free_count;
};

/* False if the name is that of no allocator's entry point. */
bool allocator_signature(const char *name, struct signature *signature);
/* True for a function that frees the block in its first argument. */
bool allocator_frees(const char *name);
/* Finds the module's entry points. There are none unless it has an allocator of its own. */
int allocator_open(struct allocator *allocator, const struct module *module, bool is_program);
/* Adds an entry point, unless it has one at that address. The allocator starts zeroed but for its
 * module. */
int allocator_add(struct allocator *allocator, const struct symbol *function,
                  struct signature signature);
void allocator_close(struct allocator *allocator);

/* Reads the entry points' code, and chooses those to probe so that each request counts once. */
int allocator_choose_probes(struct allocator *allocator);

/* Chooses the probes, and appends their SITE_ALLOC sites. A request above largest must fail. */
int allocator_plan(struct allocator *allocator, uint64_t largest, struct plan *plan);
/* After that, appends the sites that see each block's address, and see it freed. */
int allocator_plan_blocks(const struct allocator *allocator, struct space *space, uint64_t largest,
                          struct plan *plan);
