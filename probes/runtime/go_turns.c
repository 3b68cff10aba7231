#include "probes/runtime/go_turns.h"

#include "compat/array.h"
#include "compat/error.h"

/* Fewer allocations than this show no order. */
#define LEAST_STEPS 16
#define LEAST_TURNS 3
/* A cycle is sought in the whole of a line, then in its halves, and so on. */
#define MOST_PIECES 4
/* By chance, a site comes so often at even distances once in 30,000 times. */
#define LEAST_IN_STEP 16
/* Outside an exact cycle, a glimpse says too little of a site that it sees less often. */
#define LEAST_POOLED 8
/* A line of tiny objects is packed so many times over, so that its ragged ends do not count. */
#define PACKINGS 16

/* One site's allocations in one line. */
struct part {
    struct turns_line *line;
    const void *place;
    struct part *same_place;
    uint32_t count, first, last;
    uint32_t spacing; /* divides every distance between two of them */
    uint64_t bytes;
    bool pooled;
};

struct step {
    struct part *part;
    uint32_t size;
};

/* The allocations of one class that a thread made for one kind of goroutine, in their order. */
struct turns_line {
    uint8_t class;
    bool tiny_class;
    struct step *steps;
    struct part **parts;
    size_t step_count, part_count;

    size_t period;   /* of an exact cycle, or 0 */
    bool packed;     /* small objects fill what others leave of a block, and meet no refill */
    double used;     /* slots, by the pooled sites, in the glimpse */
    double objects;  /* likewise */
    double credited; /* slots, to the pool, by refills */
};

struct line_key {
    const char *goroutine;
    uint64_t tid, class;
};

/* It ends after the last frame. The value is the first struct part * with that class and stack. */
struct place_key {
    uint32_t class, cut;
    const char *frames[STACK_MAX_FRAMES];
};

static size_t common_factor(size_t a, size_t b)
{
    while (b) {
        size_t rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}

static size_t place_key_of(uint8_t class, const struct stack *stack, struct place_key *key)
{
    key->class = class;
    key->cut = stack->cut;
    memcpy(key->frames, stack->frames, stack->depth * sizeof(*key->frames));
    return (char *)&key->frames[stack->depth] - (char *)key;
}

static void stack_of(const struct part *part, struct stack *stack)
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

static struct part *part_of(struct turns_line *line, struct part **place)
{
    struct part *part = *place;

    while (part && part->line != line)
        part = part->same_place;
    if (part)
        return part;
    part = malloc(sizeof(*part));

    struct part **listed = part ? array_push(line->parts, line->part_count) : NULL;
    if (!listed) {
        free(part);
        return NULL;
    }
    *part = (struct part){.line = line, .place = place, .same_place = *place};
    *listed = *place = part;
    return part;
}

int turns_note(struct turns *turns, const struct turns_step *step)
{
    struct turns_view *view = &turns->arriving;
    struct line_key line_key = {goroutine_of(step->stack), step->tid, step->class};
    struct place_key key;
    size_t key_size = place_key_of(step->class, step->stack, &key);
    struct turns_line *line = table_put(&view->lines, &line_key, sizeof(line_key), sizeof(*line));
    struct part **place = table_put(&view->places, &key, key_size, sizeof(struct part *));
    struct part *part = line && place ? part_of(line, place) : NULL;
    struct step *next = part ? array_push(line->steps, line->step_count) : NULL;

    if (!next)
        return error_no_memory();
    *next = (struct step){part, step->size};
    line->class = step->class;
    line->tiny_class = step->tiny_class;
    return 0;
}

/* The length of the shortest cycle that these steps go round often enough, or 0. */
static size_t find_period(const struct step *steps, size_t count)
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
static bool keeps_to(const struct turns_line *line, size_t period)
{
    size_t strays = 0;

    for (size_t i = period; i < line->step_count; i++)
        strays += line->steps[i].part != line->steps[i - period].part;
    return strays <= (MOST_PIECES - 1) * period;
}

/* If the line is a cycle, cuts it down to whole turns. */
static void find_cycle(struct turns_line *line)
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

static void count_parts(struct turns_line *line)
{
    for (uint32_t i = 0; i < line->step_count; i++) {
        struct part *part = line->steps[i].part;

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

    if (start + size <= TURNS_TINY_BLOCK) {
        *filled = start + size;
        return false;
    }
    if (size < *filled)
        *filled = size;
    return true;
}

static void pack_tiny_objects(struct turns_line *line)
{
    uint32_t filled = TURNS_TINY_BLOCK, sizes = 0, blocks = 0;

    for (size_t i = 0; i < PACKINGS * line->step_count; i++) {
        const struct step *step = &line->steps[i % line->step_count];

        blocks += pack(step->size, &filled) && step->part->pooled;
        sizes |= (1U << step->size) & ~(1U << TURNS_TINY_BLOCK);
    }
    line->packed = (sizes & (sizes - 1)) != 0;
    line->used = (double)blocks / PACKINGS;
}

static void study(struct turns_line *line)
{
    if (line->step_count < LEAST_STEPS)
        return;
    find_cycle(line);
    count_parts(line);
    for (size_t i = 0; i < line->part_count; i++) {
        struct part *part = line->parts[i];

        part->pooled = part->count >= (line->period ? LEAST_TURNS : LEAST_POOLED);
        line->objects += part->pooled ? part->count : 0;
    }
    line->used = line->objects;
    if (line->tiny_class)
        pack_tiny_objects(line);
}

static void view_clear(struct turns_view *view)
{
    for (struct turns_line *line = table_first(&view->lines); line; line = table_next(line)) {
        for (size_t i = 0; i < line->part_count; i++)
            free(line->parts[i]);
        free(line->parts);
        free(line->steps);
    }
    table_clear(&view->lines);
    table_clear(&view->places);
}

/* What refills have counted since the last glimpse lies between that one and this. */
static void admit_glimpse(struct turns *turns)
{
    struct table *lines = &turns->arriving.lines;

    if (!table_count(lines))
        return;
    for (struct turns_line *line = table_first(lines); line; line = table_next(line))
        study(line);
    view_clear(&turns->older);
    turns->older = turns->newer;
    turns->newer = turns->arriving;
    turns->arriving = (struct turns_view){0};
}

/* The stride of tiny objects also depends on how many fit into a block. */
static bool meets_stride(const struct turns_line *line, size_t spacing, uint32_t span_slots)
{
    return (line->tiny_class ? spacing : common_factor(spacing, span_slots)) > 1;
}

/* True if refills can favour some of the line's sites. */
static bool misleads(const struct turns_line *line, const struct turns_refills *refills)
{
    if (!line->used)
        return false;
    if (line->packed || refills->follow_collections ||
        (line->period && meets_stride(line, line->period, refills->span_slots)))
        return true;
    for (size_t i = 0; i < line->part_count; i++) {
        const struct part *part = line->parts[i];

        if (part->count >= LEAST_IN_STEP && part->last - part->first >= line->step_count / 2 &&
            meets_stride(line, part->spacing, refills->span_slots))
            return true;
    }
    return false;
}

static struct part *parts_at(const struct turns_view *view, const void *key, size_t key_size)
{
    struct part **place = table_get(&view->places, key, key_size);

    return place ? *place : NULL;
}

/* Each line speaks for as much of a site as it has seen. */
double turns_pool(struct turns *turns, const struct turns_refills *refills,
                  const struct stack *stack, double slots)
{
    struct place_key key;
    size_t key_size = place_key_of(refills->class, stack, &key);
    uint64_t seen = 0, taken = 0;

    admit_glimpse(turns);
    struct part *firsts[] = {parts_at(&turns->older, &key, key_size),
                             parts_at(&turns->newer, &key, key_size)};
    for (size_t i = 0; i < ARRAY_SIZE(firsts); i++)
        for (const struct part *part = firsts[i]; part; part = part->same_place)
            seen += part->count;
    for (size_t i = 0; i < ARRAY_SIZE(firsts); i++) {
        for (const struct part *part = firsts[i]; part; part = part->same_place) {
            if (!part->pooled || !misleads(part->line, refills))
                continue;
            part->line->credited += slots * part->count / (double)seen;
            taken += part->count;
        }
    }
    return taken ? (double)(seen - taken) / (double)seen : 1;
}

/* The next pooled site of a line that has slots to give, or NULL. */
static const struct part *next_part(struct turns *turns, const struct turns_view *view)
{
    struct turns_line *line = turns->next_line ? turns->next_line : table_first(&view->lines);

    for (; line; line = table_next(line)) {
        turns->next_line = line;
        while (line->credited && turns->next_part < line->part_count) {
            const struct part *part = line->parts[turns->next_part++];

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
    const struct part *part = NULL;

    /* The older glimpse has no say in what comes after the newer. */
    if (table_count(&turns->older.lines))
        part = next_part(turns, &turns->older);
    if (!part) {
        view_clear(&turns->older);
        part = next_part(turns, &turns->newer);
    }
    if (!part)
        return false;

    const struct turns_line *line = part->line;
    *share = (struct turns_share){.class = line->class,
                                  .objects = line->credited * part->count / line->used,
                                  .bytes = line->credited * (double)part->bytes / line->used,
                                  .slots = line->credited * part->count / line->objects};
    stack_of(part, stack);
    return true;
}

void turns_clear(struct turns *turns)
{
    view_clear(&turns->arriving);
    view_clear(&turns->newer);
    view_clear(&turns->older);
    *turns = (struct turns){0};
}
