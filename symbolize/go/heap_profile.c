#include "symbolize/go/heap_profile.h"

#include <sys/param.h>

enum {
    MEMORY_PROFILE = 1,
    MAX_RECORDS = 1 << 20,
    MAX_DEPTH = 1026,
    /* Since Go 1.10 there are four. Before, there were three, and what follows them is not read. */
    CYCLES = 4,
};

/* runtime.bucket. Its frames follow it, and then its cycles. */
struct bucket {
    uint64_t next, all_next, type, hash, size, depth;
};

struct cycle {
    uint64_t allocated, freed, allocated_bytes, freed_bytes;
};

static bool read_record(struct process *process, struct bucket *bucket,
                        struct go_heap_record *record)
{
    uint64_t frames = record->address + sizeof(*bucket);
    struct cycle cycles[CYCLES];

    if (process_read(process, record->address, bucket, sizeof(*bucket)) ||
        bucket->type != MEMORY_PROFILE || bucket->depth > MAX_DEPTH)
        return false;
    record->size = bucket->size;
    record->depth = MIN(bucket->depth, GO_RECORD_FRAMES);
    if (process_read(process, frames, record->frames, record->depth * sizeof(uint64_t)) ||
        process_read(process, frames + bucket->depth * sizeof(uint64_t), cycles, sizeof(cycles)))
        return false;
    record->settled = (struct go_samples){cycles[0].allocated, cycles[0].freed};
    for (size_t i = 0;
         i < CYCLES && cycles[i].allocated_bytes == cycles[i].allocated * bucket->size; i++) {
        record->all.allocated += cycles[i].allocated;
        record->all.freed += cycles[i].freed;
    }
    return true;
}

int go_heap_records(struct process *process, uint64_t list,
                    int (*visit)(void *context, const struct go_heap_record *record), void *context)
{
    struct bucket bucket = {0};
    int err = 0;

    process_read(process, list, &bucket.all_next, sizeof(bucket.all_next));
    for (int count = 0; !err && bucket.all_next && count < MAX_RECORDS; count++) {
        struct go_heap_record record = {.address = bucket.all_next};

        if (!read_record(process, &bucket, &record))
            break;
        err = visit(context, &record);
    }
    return err;
}
