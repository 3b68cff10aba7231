/*
 * Tells apart the sites of one class and size in a regular loop.
 *
 * The heap shows no difference between their objects, and buffers of one size end at the same site
 * again and again. But the bytes that a thread has allocated before a sample give its phase: its
 * place in the loop. Once every phase has been sampled, and the phases have predicted the stacks
 * often enough, each phase gets an equal share, however often it was sampled.
 */
#pragma once

#include "probes/runtime/java/cycle.h"

/* One process's. Zeroed at first. */
struct phases {
    struct table sites;
    struct stack given;
    bool in_doubt; /* the samples have stuck to one of several phases that may differ */
};

/* One thread's. Zeroed at first. */
struct loop_watch {
    struct loop *loop; /* NULL outside a regular loop */
    struct hotspot_object last;
    uint64_t last_offset;
    unsigned alike; /* samples in a row that fit a loop with one kind of object */
};

struct loop_sample {
    struct hotspot_object object;
    uint64_t offset;           /* what the thread had allocated before it */
    const struct cycle *cycle; /* as the heap shows it */
};

/* In a regular loop, takes the allocation's bytes, and holds them until phases_divide(). */
void phases_hold(struct phases *phases, struct loop_watch *watch, const struct loop_sample *sample,
                 struct allocation *allocation);
/* Likewise for bytes that come with no sample. False if no loop has that object and stack. */
bool phases_add(struct phases *phases, const struct hotspot_object *object,
                const struct allocation *allocation);
/* Credits the sites with what is held for one thread. */
void phases_divide(struct phases *phases, struct loop_watch *watch);
/* The same, and then forgets the thread's loop. */
void phases_leave(struct phases *phases, struct loop_watch *watch);
/* Gives out one site's credit. False once nothing is left. */
bool phases_settle(struct phases *phases, struct allocation *allocation);
