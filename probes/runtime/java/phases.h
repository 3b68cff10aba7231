/*
 * Tells apart the sites of one class and size in a regular loop.
 *
 * The heap shows no difference between their objects, and buffers of one size end at the same site
 * again and again. But the bytes that a thread has allocated before a sample give its seat in the
 * loop. Once every seat has been sampled, and the seats have foretold the stacks often enough, each
 * seat gets an equal share, however often it was sampled.
 */
#pragma once

#include "probes/runtime/java/cycle.h"

/* One process's. Zeroed at first. */
struct seats {
    struct table sites;
    struct stack given;
    bool in_doubt; /* the samples have stuck to one of several seats that may differ */
};

/* One thread's. Zeroed at first. */
struct seat_watch {
    struct seating *seating; /* NULL outside a regular loop */
    struct hotspot_object last;
    uint64_t last_offset;
    unsigned alike; /* samples in a row that fit a loop with one kind of object */
};

struct seat_sample {
    struct hotspot_object object;
    uint64_t offset;           /* what the thread had allocated before it */
    const struct cycle *cycle; /* as the heap shows it */
};

/* In a regular loop, takes the allocation's bytes, and holds them until seats_divide(). */
void seats_hold(struct seats *seats, struct seat_watch *watch, const struct seat_sample *sample,
                struct allocation *allocation);
/* Likewise for bytes that come with no sample. False if no loop has that object and stack. */
bool seats_add(struct seats *seats, const struct hotspot_object *object,
               const struct allocation *allocation);
/* Credits the sites with what is held for one thread. */
void seats_divide(struct seats *seats, struct seat_watch *watch);
/* The same, and then forgets the thread's loop. */
void seats_leave(struct seats *seats, struct seat_watch *watch);
/* Gives out one site's credit. False once nothing is left. */
bool seats_settle(struct seats *seats, struct allocation *allocation);
