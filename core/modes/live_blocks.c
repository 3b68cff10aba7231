#include "core/modes/live_blocks.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "compat/util/clock.h"
#include "compat/util/error.h"

#define MIN_SWEEP_STEP 16384
/* A request that has no block after this long has failed, or its block has been freed. */
#define MAX_REQUEST_NS NS_PER_SECOND
#define PAGE_BYTES 4096

/* Where a sampled block comes from. */
struct origin {
    const void *stack; /* in live_blocks.stacks; NULL if its record was lost */
    uint64_t seen_ns;  /* when it was last known to be live */
    double thinned;    /* the chance that it has survived thinning; 0 means 1 */
};

struct anonymous_mapping {
    uint64_t end, id;
};

/* What a stack adds up to, in one process. */
struct sum_key {
    const void *stack;
    struct target *target;
};

static const void *intern_stack(struct live_blocks *live, struct stack *stack)
{
    for (size_t i = 0; i < stack->depth; i++)
        stack->frames[i].address = stack->frames[i].stack_pointer = 0;
    return table_put(&live->stacks, stack,
                     offsetof(struct stack, frames) + stack->depth * sizeof(struct frame), 0);
}

static int record_stack(struct live_blocks *live, struct target *target, uint64_t id,
                        const struct event *event)
{
    struct origin *origin = table_put(&live->origins, &id, sizeof(id), sizeof(*origin));
    struct stack stack;

    /* Padding is a part of the key. */
    memset(&stack, 0, offsetof(struct stack, frames));
    if (event->has_user_stack)
        space_unwind(target->space, &event->user_stack, &stack);
    if (!origin || !(origin->stack = intern_stack(live, &stack)))
        return error_no_memory();
    origin->seen_ns = event->time_ns;
    return tracer_delivered(live->tracer, 0);
}

static int put_mapping(struct live_blocks *live, uint32_t tgid, uint64_t start,
                       struct anonymous_mapping mapping)
{
    struct block_key key = {.tgid = tgid, .address = start};
    struct anonymous_mapping *entry = table_put(&live->mappings, &key, sizeof(key), sizeof(*entry));

    if (entry)
        *entry = mapping;
    return entry ? 0 : error_no_memory();
}

static int unmap(struct live_blocks *live, uint32_t tgid, uint64_t start, uint64_t end)
{
    int err = 0;

    for (struct anonymous_mapping *each = table_first(&live->mappings), *next; !err && each;
         each = next) {
        const struct block_key *key = table_key(each, NULL);

        next = table_next(each);
        if (key->tgid != tgid || key->address >= end || each->end <= start)
            continue;
        if (each->end > end)
            err = put_mapping(live, tgid, end, *each);
        if (key->address < start)
            each->end = start;
        else
            table_remove(&live->mappings, each);
    }
    return err;
}

int live_blocks_record(struct live_blocks *live, struct target *target, const struct site *site,
                       const struct event *event)
{
    struct block_record record;

    memcpy(&record, event->data, sizeof(record));
    if (site->action == SITE_ALLOC)
        return record_stack(live, target, record.id, event);

    uint64_t end = record.address + roundup(record.bytes, PAGE_BYTES);
    if (site->action == SITE_FREE)
        return unmap(live, record.header.tgid, record.address, end);
    return put_mapping(live, record.header.tgid, record.address,
                       (struct anonymous_mapping){end, record.id});
}

static double chance_of(const struct block *block, const struct origin *origin)
{
    return fmin(1, (double)block->chance.in / (double)block->chance.of) *
           (origin && origin->thinned ? origin->thinned : 1);
}

/* The chance with which a block would have been sampled at the least period. */
static double chance_at_least_period(const struct live_blocks *live, const struct block *block)
{
    return (double)block->chance.in / (double)(CHANCE_UNIT * live->min_period);
}

/* Samples the sample again, so that a quarter of the map is left in use. No estimate changes its
 * mean. */
static void thin(struct live_blocks *live, struct table *blocks, size_t room)
{
    for (double kept = (double)room; kept > (double)room / 4;) {
        live->min_period = MAX(live->min_period, 1) * 2;
        kept = 0;
        for (const struct block *block = table_first(blocks); block; block = table_next(block))
            kept += fmin(
                1, chance_at_least_period(live, block) /
                       chance_of(block, table_get(&live->origins, &block->id, sizeof(block->id))));
    }
    for (struct block *block = table_first(blocks), *next, now; block; block = next) {
        struct origin *origin = table_get(&live->origins, &block->id, sizeof(block->id));
        double survival = fmin(1, chance_at_least_period(live, block) / chance_of(block, origin));

        next = table_next(block);
        if (drand48() < survival) {
            origin->thinned = survival * (origin->thinned ?: 1);
            continue;
        }
        if (maps_lookup(tracer_maps(live->tracer), MAP_BLOCKS, table_key(block, NULL), &now) &&
            now.id == block->id)
            maps_delete(tracer_maps(live->tracer), MAP_BLOCKS, table_key(block, NULL));
        table_remove(&live->origins, origin);
        table_remove(blocks, block);
    }
}

/* NULL if the block's memory is gone. What the first target leaves at its exit is still shown. */
static struct target *owner_of(struct live_blocks *live, const struct block_key *key, uint64_t id)
{
    struct targets *targets = tracer_targets(live->tracer);
    struct target *target = process_table_by_tgid(&targets->processes, key->tgid);

    if (!target || (target->died_ns && target->pid != targets->first_pid))
        return NULL;
    return target->exec_ns && (int64_t)(id - (target->exec_ns << BLOCK_ID_SHIFT)) < 0 ? NULL
                                                                                      : target;
}

static int mark_live(struct live_blocks *live, uint64_t id, uint64_t now_ns)
{
    struct origin *origin = table_put(&live->origins, &id, sizeof(id), sizeof(*origin));

    if (origin)
        origin->seen_ns = now_ns;
    return origin ? 0 : error_no_memory();
}

/* Reads the map into blocks, and forgets the origins that nothing refers to. */
static int sweep(struct live_blocks *live, struct table *blocks)
{
    struct maps *maps = tracer_maps(live->tracer);
    uint64_t now_ns = clock_now_ns();
    size_t room = maps_room(maps, MAP_BLOCKS);
    int err = maps_read(maps, MAP_BLOCKS, blocks);

    for (struct block *block = table_first(blocks), *next; !err && block; block = next) {
        next = table_next(block);
        if (owner_of(live, table_key(block, NULL), block->id)) {
            err = mark_live(live, block->id, now_ns);
        } else {
            maps_delete(maps, MAP_BLOCKS, table_key(block, NULL));
            table_remove(blocks, block);
        }
    }
    for (struct anonymous_mapping *each = table_first(&live->mappings), *next; !err && each;
         each = next) {
        next = table_next(each);
        if (owner_of(live, table_key(each, NULL), each->id))
            err = mark_live(live, each->id, now_ns);
        else
            table_remove(&live->mappings, each);
    }
    for (struct origin *origin = table_first(&live->origins), *next; !err && origin;
         origin = next) {
        next = table_next(origin);
        if (origin->seen_ns + MAX_REQUEST_NS < now_ns)
            table_remove(&live->origins, origin);
    }
    if (!err && live->thins && table_count(blocks) > room / 2)
        thin(live, blocks, room);

    size_t step = MAX(table_count(blocks), MIN_SWEEP_STEP);
    live->sweep_at = table_count(&live->origins) + (live->thins ? MIN(step, room / 4) : step);
    return err;
}

int live_blocks_upkeep(struct live_blocks *live)
{
    struct table blocks = {0};
    int err = table_count(&live->origins) > live->sweep_at ? sweep(live, &blocks) : 0;

    table_clear(&blocks);
    return err;
}

static int add_to_sum(struct live_blocks *live, struct table *sums, const struct block_key *key,
                      const struct block *block)
{
    const struct origin *origin = table_get(&live->origins, &block->id, sizeof(block->id));
    struct sum_key sum_key = {origin->stack, owner_of(live, key, block->id)};
    struct allocation *sum = table_put(sums, &sum_key, sizeof(sum_key), sizeof(*sum));
    struct allocation one = {.objects = 1, .bytes = (double)block->bytes};

    if (!sum)
        return error_no_memory();
    allocation_scale(&one, chance_of(block, origin));
    sum->objects += one.objects;
    sum->bytes += one.bytes;
    sum->objects_variance += one.objects_variance;
    sum->bytes_variance += one.bytes_variance;
    tracer_losses(live->tracer)->unattributed_blocks += !origin->stack;
    return 0;
}

int live_blocks_list(struct live_blocks *live, live_block_fn take, void *context)
{
    struct table blocks = {0}, sums = {0};
    int err = sweep(live, &blocks);

    tracer_losses(live->tracer)->unattributed_blocks = 0;
    for (const struct block *block = table_first(&blocks); !err && block; block = table_next(block))
        err = add_to_sum(live, &sums, table_key(block, NULL), block);
    for (const struct anonymous_mapping *each = table_first(&live->mappings); !err && each;
         each = table_next(each)) {
        const struct block_key *key = table_key(each, NULL);

        err = add_to_sum(live, &sums, key,
                         &(struct block){each->id, each->end - key->address, {1, 1}});
    }
    for (struct allocation *sum = table_first(&sums); !err && sum; sum = table_next(sum)) {
        const struct sum_key *key = table_key(sum, NULL);
        struct stack stack;

        stack_clear(&stack);
        if (key->stack)
            stack_copy_frames(&stack, table_key(key->stack, NULL));
        sum->stack = &stack;
        err = take(context, key->target, sum);
    }
    table_clear(&blocks);
    table_clear(&sums);
    return err;
}

void live_blocks_clear(struct live_blocks *live)
{
    table_clear(&live->stacks);
    table_clear(&live->origins);
    table_clear(&live->mappings);
}
