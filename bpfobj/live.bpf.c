/*
 * Keeps the sampled blocks that have not been freed in MAP_BLOCKS.
 *
 * A request's size and stack are known when it begins, and its address when it returns. An id links
 * the two: the stack is sent with it, and the block is stored with it. So if a record is lost, the
 * block still counts, and only its stack is missing.
 *
 * Any part of a mapping can be unmapped, so user space keeps track of those.
 */
#include "bpfobj/request.h"
#include "bpfobj/script_start.h"

INLINE struct block_key block_key_of(const struct hit_context *hit, uint64_t address)
{
    return (struct block_key){.tgid = hit->tgid, .address = address};
}

INLINE int is_sampled(const struct hit_context *hit, struct request *request)
{
    if (param(PARAM_MAPS_MEMORY))
        return 1;
    if (param(PARAM_SAMPLE_COUNT)) {
        request->chance.of = param(PARAM_SAMPLE_COUNT);
        return sample_one_in_n(hit->counters);
    }
    return !param(PARAM_SAMPLE_ADAPTIVELY) || sample_adaptively(hit, ring_backlog(hit), request);
}

PROGRAM("kprobe", live_enter)
{
    struct request request = {.chance = {1, 1}};
    struct hit_context hit;

    if (!hit_begin(&hit, context) || is_forwarded(&hit) || !read_size(context, &request.bytes))
        return 0;

    struct state_key key = thread_key(&hit, 0);
    struct open_request open = {.position = operand(context, OPERAND_POSITION)};
    struct open_request *earlier = map_lookup(MAP_OPEN_REQUESTS, &key);
    if (earlier) {
        /* An allocator maps memory for its own blocks, which are counted themselves. */
        if (param(PARAM_MAPS_MEMORY) && open.position < earlier->position)
            return 0;
        if (earlier->block.id)
            hit_count(&hit, COUNTER_UNTRACKED);
    }
    if (is_sampled(&hit, &request))
        open.block = (struct block){helper_time_ns() << BLOCK_ID_SHIFT |
                                        helper_cpu() % (1 << BLOCK_ID_SHIFT),
                                    request.bytes, request.chance};
    open.out = operand(context, ARG_OUT);
    open.is_mapping = param(PARAM_MAPS_MEMORY);
    if (map_replace(MAP_OPEN_REQUESTS, &key, &open) && open.block.id) {
        hit_count(&hit, COUNTER_UNTRACKED);
        return 0;
    }
    if (!open.block.id || ring_backlog(&hit) >= hit.control->backlog_limit)
        return 0;

    struct block_record record = {hit_header(&hit, hit.site), .id = open.block.id};
    hit_send_with_stack(&hit, &record);
    return 0;
}

PROGRAM("kprobe", live_leave)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    struct state_key key = thread_key(&hit, 0);
    struct open_request *found = map_lookup(MAP_OPEN_REQUESTS, &key);
    if (!found)
        return 0;
    struct open_request open = *found;
    if (open.position != operand(context, OPERAND_POSITION))
        return 0;
    map_delete(MAP_OPEN_REQUESTS, &key);
    if (!open.block.id)
        return 0;

    uint64_t address = operand(context, OPERAND_ARG);
    if (open.out)
        address = (uint32_t)address ? 0 : read_word(open.out);
    /* A request fails with NULL or MAP_FAILED. */
    if (address + 1 <= 1)
        return 0;
    if (open.is_mapping) {
        struct block_record record = {hit_header(&hit, hit.site), open.block.id, address,
                                      open.block.bytes};

        hit_send(&hit, MAP_OUTPUT, &record);
        return 0;
    }

    struct block_key block_key = block_key_of(&hit, address);
    if (map_replace(MAP_BLOCKS, &block_key, &open.block))
        hit_count(&hit, COUNTER_UNTRACKED);
    return 0;
}

PROGRAM("kprobe", live_free)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    struct block_key key = block_key_of(&hit, operand(context, OPERAND_ARG));
    if (has_operand(OPERAND_ARG + 1)) {
        struct block_record record = {hit_header(&hit, hit.site), 0, key.address,
                                      operand(context, OPERAND_ARG + 1)};

        hit_send(&hit, MAP_OUTPUT, &record);
    } else if (map_lookup(MAP_BLOCKS, &key)) {
        /* Most blocks are not sampled, and a lookup takes no lock. */
        map_delete(MAP_BLOCKS, &key);
    }
    return 0;
}
