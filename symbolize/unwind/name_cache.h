/*
 * Script frames that have been named, by the raw words that they were named from. An interpreter
 * reuses addresses, so an entry is trusted for a short time only. After that it still serves if the
 * frame can no longer be read, as when the process has exited.
 */
#pragma once

#include "compat/util/clock.h"
#include "compat/util/table.h"
#include "symbolize/unwind/script_stack.h"

#define NAME_CACHE_MAX_ENTRIES 32768
#define NAME_CACHE_LIFETIME_NS NS_PER_SECOND

struct named_frame {
    struct script_frame frame;
    uint64_t expires_ns;
    uint64_t fingerprint; /* lets its runtime see cheaply that an expired entry is still right */
};

/* The key's entry, which is zeroed if it is new. NULL without memory; valid until the next call. */
static inline struct named_frame *name_cache_entry(struct table *cache, const void *key,
                                                   size_t key_size)
{
    if (table_count(cache) >= NAME_CACHE_MAX_ENTRIES)
        table_clear(cache);
    return table_put(cache, key, key_size, sizeof(struct named_frame));
}

static inline bool name_cache_is_fresh(const struct named_frame *entry)
{
    return clock_coarse_ns() < entry->expires_ns;
}

static inline void name_cache_trust(struct named_frame *entry)
{
    entry->expires_ns = clock_coarse_ns() + NAME_CACHE_LIFETIME_NS;
}
