/* Counts and times that BPF adds up itself, for user space to read now and then. */
#pragma once

#include "bpfobj/hit.h"

INLINE struct aggregate_key aggregate_key_for(const struct hit_context *hit, uint32_t id)
{
    return (struct aggregate_key){
        .tgid = hit->tgid, .id = id, .shard = helper_cpu() % AGGREGATE_SHARDS};
}

/* NULL if the map is full. Entries are never reset, since that would lose concurrent additions. */
INLINE struct aggregate *aggregate_find(const enum map_id map, const struct aggregate_key *key)
{
    struct aggregate *aggregate = map_lookup(map, key);

    if (aggregate)
        return aggregate;
    struct aggregate zero = {0};
    map_insert(map, key, &zero);
    return map_lookup(map, key);
}
