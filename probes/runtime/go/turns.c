#include "probes/runtime/go/turns.h"

#include <string.h>

/* By chance, a site comes so often at even distances once in 30,000 times. */
#define LEAST_IN_STEP 16
/* With these shares of refills after collections, a cycle is the better guide, or any line. */
#define MANY_AFTER_COLLECTIONS 0.05
#define MOST_AFTER_COLLECTIONS 0.5

int turns_note(struct turns *turns, const struct view_step *step)
{
    return view_note(&turns->arriving, step);
}

/* What refills have counted since the last glimpse lies between that one and this. */
static void admit_glimpse(struct turns *turns)
{
    if (!table_count(&turns->arriving.lines))
        return;
    view_study(&turns->arriving);
    view_clear(&turns->views[TURNS_VIEWS - 1]);
    memmove(&turns->views[1], turns->views, (TURNS_VIEWS - 1) * sizeof(*turns->views));
    turns->views[0] = turns->arriving;
    turns->arriving = (struct view){0};
    turns->between_two = true;
}

/* The stride of tiny objects also depends on how many fit into a block. */
static bool meets_stride(const struct view_line *line, size_t spacing, uint32_t span_slots)
{
    return (line->tiny_class ? spacing : common_factor(spacing, span_slots)) > 1;
}

/* True if refills can favour some of the line's sites. */
static bool misleads(const struct view_line *line, const struct turns_refills *refills)
{
    if (!line->used)
        return false;
    if (line->packed || refills->after_collections > MOST_AFTER_COLLECTIONS)
        return true;
    if (line->period && (refills->after_collections > MANY_AFTER_COLLECTIONS ||
                         meets_stride(line, line->period, refills->span_slots)))
        return true;
    for (size_t i = 0; i < line->part_count; i++) {
        const struct view_part *part = line->parts[i];

        if (part->count >= LEAST_IN_STEP && part->last - part->first >= line->step_count / 2 &&
            meets_stride(line, part->spacing, refills->span_slots))
            return true;
    }
    return false;
}

/* Finds the stack's first part in each view that may speak. Returns how often they saw it. */
static uint64_t find_parts(struct turns *turns, const struct turns_refills *refills,
                           const struct stack *stack, const struct view_part **firsts)
{
    size_t views;
    uint64_t seen = 0;

    admit_glimpse(turns);
    views = refills->from_afar ? TURNS_VIEWS : 1 + turns->between_two;
    for (size_t i = 0; i < views; i++) {
        firsts[i] = view_parts_of(&turns->views[i], refills->class, stack);
        for (const struct view_part *part = firsts[i]; part; part = part->same_place)
            seen += part->count;
    }
    return seen;
}

bool turns_have_seen(struct turns *turns, uint8_t class, const struct stack *stack)
{
    struct turns_refills refills = {.class = class, .from_afar = true};
    const struct view_part *firsts[TURNS_VIEWS];

    return find_parts(turns, &refills, stack, firsts) >= VIEW_LEAST_POOLED;
}

/* Each line speaks for as much of a site as it has seen. */
double turns_pool(struct turns *turns, const struct turns_refills *refills,
                  const struct stack *stack, double slots)
{
    const struct view_part *firsts[TURNS_VIEWS] = {0};
    uint64_t seen = find_parts(turns, refills, stack, firsts), taken = 0;

    for (size_t i = 0; i < TURNS_VIEWS; i++) {
        for (const struct view_part *part = firsts[i]; part; part = part->same_place) {
            if (!part->pooled || !misleads(part->line, refills))
                continue;
            part->line->credited += slots * part->count / (double)seen;
            taken += part->count;
        }
    }
    if (!taken && seen < VIEW_LEAST_POOLED)
        return TURNS_UNSEEN;
    return (double)(seen - taken) / (double)seen;
}

/* The next pooled site of a line that has slots to give, or NULL. */
static const struct view_part *next_part(struct turns *turns, const struct view *view)
{
    struct view_line *line = turns->next_line ? turns->next_line : table_first(&view->lines);

    for (; line; line = table_next(line)) {
        turns->next_line = line;
        while (line->credited && turns->next_part < line->part_count) {
            const struct view_part *part = line->parts[turns->next_part++];

            if (part->pooled)
                return part;
        }
        line->credited = 0;
        turns->next_part = 0;
    }
    turns->next_line = NULL;
    return NULL;
}

bool turns_share_out(struct turns *turns, struct turns_share *share, struct stack *stack)
{
    const struct view_part *part = NULL;

    while (turns->next_view < TURNS_VIEWS &&
           !(part = next_part(turns, &turns->views[turns->next_view])))
        turns->next_view++;
    if (!part) {
        turns->next_view = 0;
        turns->between_two = false;
        return false;
    }

    const struct view_line *line = part->line;
    *share = (struct turns_share){.class = line->class,
                                  .objects = line->credited * part->count / line->used,
                                  .bytes = line->credited * (double)part->bytes / line->used,
                                  .slots = line->credited * part->count / line->objects};
    view_stack_of(part, stack);
    return true;
}

void turns_clear(struct turns *turns)
{
    view_clear(&turns->arriving);
    for (size_t i = 0; i < TURNS_VIEWS; i++)
        view_clear(&turns->views[i]);
    *turns = (struct turns){0};
}
