/* The BPF maps of one run. Each is made when a program first needs it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "bpfobj/params.h"
#include "bpfobj/record.h"
#include "compat/util/table.h"

struct maps;

int maps_open(struct maps **maps);
void maps_close(struct maps *maps);
int maps_fd(struct maps *maps, enum map_id map);
/* Sets the size of a hash map that has yet to be made. */
void maps_reserve(struct maps *maps, enum map_id map, uint32_t entries);
/* How many entries a hash map was made for, or 0 if it cannot be made. */
uint32_t maps_room(struct maps *maps, enum map_id map);
/* True the first time that it is asked of a map that has been made, for the caller to fill it. */
bool maps_claim(struct maps *maps, enum map_id map);

/* These treat a map that was never made as empty. */
bool maps_lookup(const struct maps *maps, enum map_id map, const void *key, void *value);
int maps_update(const struct maps *maps, enum map_id map, const void *key, const void *value);
void maps_delete(const struct maps *maps, enum map_id map, const void *key);
/* Copies a hash map, which programs may be changing, into a table. */
int maps_read(const struct maps *maps, enum map_id map, struct table *entries);
/* Deletes the entries of the processes whose tgids (uint32_t) are keys of dead. */
int maps_forget(const struct maps *maps, const struct table *dead);

/* Adds up the counters of all CPUs. */
void maps_counters(const struct maps *maps, uint64_t sums[COUNTER_COUNT]);

/*
 * Empties MAP_STRINGS and MAP_CHUNKS into user space once they are half full, and there drops the
 * entries that nothing uses any more. Call it often, and drain the rings in between.
 */
int maps_prune(struct maps *maps);
/* The interned string with this hash; "" for STRING_ABSENT. */
const char *maps_string(struct maps *maps, uint64_t hash);
bool maps_chunk(const struct maps *maps, uint64_t hash, struct chunk *chunk);
