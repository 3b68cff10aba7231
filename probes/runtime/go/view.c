#include "probes/runtime/go/view.h"

#include "bpfobj/record.h"
#include "compat/util/array.h"
#include "compat/util/error.h"

/* Fewer allocations than this show no order. */
#define LEAST_STEPS 16
#define LEAST_TURNS 3
/* A cycle is sought in the whole of a line, then in its halves, and so on. */
#define MOST_PIECES 4
/* A line of tiny objects is packed so many times over, so that its ragged ends do not count. */
#define PACKINGS 16
/* A refill is probed some frames deeper, so a stack that is cut loses more of its other end. */
#define CUT_DEPTH (CHUNK_FRAMES * STACK_CHUNKS - 8)

struct view_turn {
    struct view_part *part;
    uint32_t size;
};

struct line_key {
    const char *goroutine;
    uint64_t tid, class;
};

/* It ends after the last frame. The value is the first struct view_part * with that class and
 * stack. */
struct place_key {
    uint32_t class, cut;
    const char *frames[STACK_MAX_FRAMES];
};

static size_t place_key_of(uint8_t class, const struct stack *stack, struct place_key *key)
{
    size_t depth = stack->cut && stack->depth > CUT_DEPTH ? CUT_DEPTH : stack->depth;

    key->class = class;
    key->cut = stack->cut;
    memcpy(key->frames, stack->frames, depth * sizeof(*key->frames));
    return (char *)&key->frames[depth] - (char *)key;
}

void view_stack_of(const struct view_part *part, struct stack *stack)
{
    size_t size;
    const struct place_key *key = table_key(part->place, &size);

    size -= offsetof(struct place_key, frames);
    stack->depth = size / sizeof(*key->frames);
    stack->cut = key->cut;
    memcpy(stack->frames, key->frames, size);
}

/* The outermost frame is runtime.goexit for all of them. */
static const char *goroutine_of(const struct stack *stack)
{
    return stack->cut || stack->depth < 2 ? NULL : stack->frames[stack->depth - 2];
}

static struct view_part *part_of(struct view_line *line, struct view_part **place)
{
    struct view_part *part = *place;

    while (part && part->line != line)
        part = part->same_place;
    if (part)
        return part;
    part = malloc(sizeof(*part));

    struct view_part **listed = part ? array_push(line->parts, line->part_count) : NULL;
    if (!listed) {
        free(part);
        return NULL;
    }
    *part = (struct view_part){.line = line, .place = place, .same_place = *place};
    *listed = *place = part;
    return part;
}

int view_note(struct view *view, const struct view_step *step)
{
    struct line_key line_key = {goroutine_of(step->stack), step->tid, step->class};
    struct place_key key;
    size_t key_size = place_key_of(step->class, step->stack, &key);
    struct view_line *line = table_put(&view->lines, &line_key, sizeof(line_key), sizeof(*line));
    struct view_part **place = table_put(&view->places, &key, key_size, sizeof(struct view_part *));
    struct view_part *part = line && place ? part_of(line, place) : NULL;
    struct view_turn *next = part ? array_push(line->steps, line->step_count) : NULL;

    if (!next)
        return error_no_memory();
    *next = (struct view_turn){part, step->size};
    line->class = step->class;
    line->tiny_class = step->tiny_class;
    return 0;
}

/* The length of the shortest cycle that these steps go round often enough, or 0. */
static size_t find_period(const struct view_turn *steps, size_t count)
{
    /* For each prefix, the longest proper prefix that it also ends with. */
    uint32_t *border = calloc(count, sizeof(*border));

    if (!border)
        return 0;
    for (size_t i = 1, length = 0; i < count; i++) {
        while (length && steps[i].part != steps[length].part)
            length = border[length - 1];
        length += steps[i].part == steps[length].part;
        border[i] = length;
    }
    size_t period = count - border[count - 1];
    free(border);
    return period * LEAST_TURNS <= count ? period : 0;
}

/* Each time that the thread changes to another goroutine of its kind, one turn is out of step. */
static bool keeps_to(const struct view_line *line, size_t period)
{
    size_t strays = 0;

    for (size_t i = period; i < line->step_count; i++)
        strays += line->steps[i].part != line->steps[i - period].part;
    return strays <= (MOST_PIECES - 1) * period;
}

/* If the line is a cycle, cuts it down to whole turns. */
static void find_cycle(struct view_line *line)
{
    for (size_t pieces = 1; pieces <= MOST_PIECES; pieces *= 2) {
        size_t count = line->step_count / pieces;

        for (size_t i = 0; i < pieces && count >= LEAST_STEPS; i++) {
            size_t period = find_period(&line->steps[i * count], count);

            if (!period || !keeps_to(line, period))
                continue;
            line->period = period;
            line->step_count = count - count % period;
            memmove(line->steps, &line->steps[i * count], line->step_count * sizeof(*line->steps));
            return;
        }
    }
}

static void count_parts(struct view_line *line)
{
    for (uint32_t i = 0; i < line->step_count; i++) {
        struct view_part *part = line->steps[i].part;

        if (part->count++)
            part->spacing = common_factor(part->spacing, i - part->last);
        else
            part->first = i;
        part->last = i;
        part->bytes += line->steps[i].size;
    }
}

/* As the tiny allocator does. True if the object needs a new block; *filled is that of its own. */
static bool pack(uint32_t size, uint32_t *filled)
{
    uint32_t alignment = size & -size;
    uint32_t start = (*filled + alignment - 1) & -alignment;

    if (start + size <= GO_TINY_BLOCK) {
        *filled = start + size;
        return false;
    }
    if (size < *filled)
        *filled = size;
    return true;
}

static void pack_tiny_objects(struct view_line *line)
{
    uint32_t filled = GO_TINY_BLOCK, sizes = 0, blocks = 0;

    for (size_t i = 0; i < PACKINGS * line->step_count; i++) {
        const struct view_turn *step = &line->steps[i % line->step_count];

        blocks += pack(step->size, &filled) && step->part->pooled;
        sizes |= (1U << step->size) & ~(1U << GO_TINY_BLOCK);
    }
    line->packed = (sizes & (sizes - 1)) != 0;
    line->used = (double)blocks / PACKINGS;
}

static void study(struct view_line *line)
{
    if (line->step_count < LEAST_STEPS)
        return;
    find_cycle(line);
    count_parts(line);
    for (size_t i = 0; i < line->part_count; i++) {
        struct view_part *part = line->parts[i];

        part->pooled = part->count >= (line->period ? LEAST_TURNS : VIEW_LEAST_POOLED);
        line->objects += part->pooled ? part->count : 0;
    }
    line->used = line->objects;
    if (line->tiny_class)
        pack_tiny_objects(line);
}

void view_study(struct view *view)
{
    for (struct view_line *line = table_first(&view->lines); line; line = table_next(line)) {
        study(line);
        free(line->steps);
        line->steps = NULL;
    }
}

struct view_part *view_parts_of(const struct view *view, uint8_t class, const struct stack *stack)
{
    struct place_key key;
    struct view_part **place = table_get(&view->places, &key, place_key_of(class, stack, &key));

    return place ? *place : NULL;
}

void view_clear(struct view *view)
{
    for (struct view_line *line = table_first(&view->lines); line; line = table_next(line)) {
        for (size_t i = 0; i < line->part_count; i++)
            free(line->parts[i]);
        free(line->parts);
        free(line->steps);
    }
    table_clear(&view->lines);
    table_clear(&view->places);
}
