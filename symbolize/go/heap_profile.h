/* The records of Go's own heap profile: how many samples each stack has allocated and freed. */
#pragma once

#include "compat/proc/process.h"

#define GO_RECORD_FRAMES 128

struct go_samples {
    uint64_t allocated, freed;
};

struct go_heap_record {
    uint64_t address;
    uint64_t size;             /* of each object */
    struct go_samples settled; /* as of the last finished collection, which is what pprof shows */
    struct go_samples all;
    size_t depth;
    uint64_t frames[GO_RECORD_FRAMES]; /* return addresses, innermost first; one for each inlined
                                          call too */
};

/* Visits the list at runtime.mbuckets, until visit fails or a record makes no sense. */
int go_heap_records(struct process *process, uint64_t list,
                    int (*visit)(void *context, const struct go_heap_record *record),
                    void *context);
