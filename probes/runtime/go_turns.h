/*
 * Divides a span class among sites that take turns at it.
 *
 * Refills come at a fixed stride, so in a regular loop the same sites meet them again and again. A
 * glimpse shows the true order. Where that order and the stride have a factor in common, the slots
 * that refills credit to the loop's sites are pooled, and shared out as the glimpse saw them used.
 * So it is where collections set the stride. Everywhere else the refills stand, since they are many
 * more than the glimpses.
 */
#pragma once

#include <sys/types.h>

#include "compat/table.h"
#include "symbolize/stack.h"

#define TURNS_TINY_BLOCK 16

/* What one glimpse saw. */
struct turns_view {
    struct table lines, places;
};

/* Starts zeroed. */
struct turns {
    struct turns_view arriving, newer, older;
    struct turns_line *next_line; /* while shares are given out */
    size_t next_part;
};

struct turns_step {
    pid_t tid;
    uint8_t class;
    bool tiny_class; /* its objects under TURNS_TINY_BLOCK bytes share slots */
    uint32_t size;
    const struct stack *stack;
};

/* How the refills of one class come about. */
struct turns_refills {
    uint8_t class;
    uint32_t span_slots;
    /* Many are the first after a collection, and favour the sites that follow a lull. */
    bool follow_collections;
};

struct turns_share {
    uint8_t class;
    double objects, bytes, slots;
};

/* Notes the next allocation of a glimpse. */
int turns_note(struct turns *turns, const struct turns_step *step);
/*
 * Offers the slots that refills have credited to a stack since shares were last given out. Returns
 * the fraction of them that it leaves to that stack.
 */
double turns_pool(struct turns *turns, const struct turns_refills *refills,
                  const struct stack *stack, double slots);
/* Gives out what was pooled, one site at a time, until it returns false. */
bool turns_share_out(struct turns *turns, struct turns_share *share, struct stack *stack);
void turns_clear(struct turns *turns);
