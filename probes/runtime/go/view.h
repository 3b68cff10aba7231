/* What one glimpse saw: the order in which sites allocated, for each class, and its cycles. */
#pragma once

#include <sys/types.h>

#include "compat/util/table.h"
#include "symbolize/unwind/stack.h"

#define GO_TINY_BLOCK 16
/* Outside an exact cycle, a glimpse says too little of a site that it sees less often. */
#define VIEW_LEAST_POOLED 8

/* Starts zeroed. */
struct view {
    struct table lines, places;
};

struct view_step {
    pid_t tid;
    uint8_t class;
    bool tiny_class; /* its objects under GO_TINY_BLOCK bytes share slots */
    uint32_t size;
    const struct stack *stack;
};

/* One site's allocations in one line. */
struct view_part {
    struct view_line *line;
    const void *place;
    struct view_part *same_place;
    uint32_t count, first, last;
    uint32_t spacing; /* divides every distance between two of them */
    uint64_t bytes;
    bool pooled;
};

/* The allocations of one class that a thread made for one kind of goroutine, in their order. */
struct view_line {
    uint8_t class;
    bool tiny_class;
    struct view_turn *steps;
    struct view_part **parts;
    size_t step_count, part_count;

    size_t period;   /* of an exact cycle, or 0 */
    bool packed;     /* small objects fill what others leave of a block, and meet no refill */
    double used;     /* slots, by the pooled sites, in the glimpse */
    double objects;  /* likewise */
    double credited; /* slots, to the pool, by refills */
};

/* Notes the next allocation. */
int view_note(struct view *view, const struct view_step *step);
/* After the last one. */
void view_study(struct view *view);
/* The first of the stack's parts, or NULL. */
struct view_part *view_parts_of(const struct view *view, uint8_t class, const struct stack *stack);
void view_stack_of(const struct view_part *part, struct stack *stack);
void view_clear(struct view *view);

static inline size_t common_factor(size_t a, size_t b)
{
    while (b) {
        size_t rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}
