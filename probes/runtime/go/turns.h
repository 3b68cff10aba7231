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

#include "probes/runtime/go/view.h"

/* How many glimpses are kept, for loops that run only now and then. */
#define TURNS_VIEWS 32
#define TURNS_UNSEEN (-1)

/* Starts zeroed. */
struct turns {
    struct view arriving, views[TURNS_VIEWS]; /* the newest first */
    bool between_two;            /* a glimpse has arrived since shares were given out */
    struct view_line *next_line; /* while they are */
    size_t next_view, next_part;
};

/* How the refills of one class come about. */
struct turns_refills {
    uint8_t class;
    uint32_t span_slots;
    /* The share that is the first after a collection. The rest then start from the same sites. */
    double after_collections;
    bool from_afar; /* ask every glimpse that is kept, not just those before and after */
};

struct turns_share {
    uint8_t class;
    double objects, bytes, slots;
};

/* Notes the next allocation of a glimpse. */
int turns_note(struct turns *turns, const struct view_step *step);
/*
 * Offers the slots that refills have credited to a stack since shares were last given out. Returns
 * the fraction of them that it leaves to that stack, or TURNS_UNSEEN if it leaves them all because
 * the glimpses hardly saw it.
 */
double turns_pool(struct turns *turns, const struct turns_refills *refills,
                  const struct stack *stack, double slots);
/* True if the glimpses that are kept have seen enough of the stack. */
bool turns_have_seen(struct turns *turns, uint8_t class, const struct stack *stack);
/* Gives out what was pooled, one site at a time, until it returns false. */
bool turns_share_out(struct turns *turns, struct turns_share *share, struct stack *stack);
void turns_clear(struct turns *turns);
