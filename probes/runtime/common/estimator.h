/*
 * An estimator turns the hits of a runtime's allocation probes into allocations that can be
 * reported: it names their classes, tidies their stacks, and scales each sample up to the
 * allocations that it stands for. There is one for each traced process.
 */
#pragma once

#include "compat/util/table.h"
#include "probes/plan/plan.h"

/* One or more hits of a SITE_ALLOC site that share a stack and an ALLOC_KIND value. */
struct allocation {
    const struct site *site;
    uint64_t kind;
    /*
     * On the way in: the number of hits, and the sums of their ALLOC_SIZE and ALLOC_EXTRA values.
     * If BPF itself sampled the hits, these are scaled up already, and the variances are set.
     */
    double objects, bytes, extra;
    /*
     * The sampling variance of objects and bytes, or 0 if they are exact. Reports add up the
     * variances of a stack's allocations, so the samples must be independent.
     */
    double objects_variance, bytes_variance;
    const char *class_name; /* interned, or NULL; it becomes the root of the stack */
    struct stack *stack;    /* if it is empty, or NULL on the way out: [unattributed] */
    const struct hit *hit;  /* NULL if BPF aggregated the hits */
};

struct allocation_sink {
    int (*take)(void *context, const struct allocation *allocation);
    void *context;
};

/* A runtime's own estimator has this as its first member. */
struct estimator {
    /* May change the allocation, and may hold it back. The process may have exited by now. */
    int (*add)(struct estimator *estimator, struct allocation *allocation,
               const struct allocation_sink *sink);
    /* Optional. Passes on what it has held back. last is true if no more hits will come. */
    int (*flush)(struct estimator *estimator, bool last, const struct allocation_sink *sink);
    /* For a runtime that has its own records of what has not been freed. */
    int (*list_live)(struct estimator *estimator, const struct allocation_sink *sink);
    void (*free)(struct estimator *estimator);
    /* Until this time it wants hits without delay, since it reads memory that soon changes. */
    uint64_t urgent_until_ns;
    /* It also takes what BPF summed up because the ring was full, though it asked for hits. */
    bool takes_aggregates;
};

/* An estimator that keeps nothing between hits. NULL without memory. */
struct estimator *estimator_new(int (*add)(struct estimator *, struct allocation *,
                                           const struct allocation_sink *));
/* For an estimator that is one block from malloc. */
void estimator_free(struct estimator *estimator);

/* Scales up hits that were each sampled, independently, with this probability. */
static inline void allocation_scale(struct allocation *allocation, double probability)
{
    double size = allocation->objects ? allocation->bytes / allocation->objects : 0;

    allocation->objects_variance =
        allocation->objects * (1 - probability) / (probability * probability);
    allocation->bytes_variance = allocation->objects_variance * size * size;
    allocation->objects /= probability;
    allocation->bytes /= probability;
}
