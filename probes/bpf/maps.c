#include "probes/bpf/maps.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <unistd.h>

#include "bpfobj/script.h"
#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/kernel/refusal.h"
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/text.h"

#define MIN_ENTRIES 16
/* What the kernel adds to each entry of a hash map, at most. */
#define ENTRY_OVERHEAD 80
/* One map may take a tenth of the lockable memory. Programs and rings need some of it too. */
#define BUDGET_SHARE 10

struct shape {
    const char *holds;
    enum bpf_map_type type;
    uint32_t key_size, value_size;
    uint32_t entries; /* 0: one for each CPU */
};

#define PER_CPU(holds, type, value)                                                                \
    {                                                                                              \
        holds, type, sizeof(uint32_t), sizeof(value), 0                                            \
    }
#define HASH(holds, key, value, entries)                                                           \
    {                                                                                              \
        holds, BPF_MAP_TYPE_HASH, sizeof(key), sizeof(value), entries                              \
    }
#define PROGRAMS                                                                                   \
    {                                                                                              \
        "programs", BPF_MAP_TYPE_PROG_ARRAY, sizeof(uint32_t), sizeof(uint32_t),                   \
            SCRIPT_PROGRAM_COUNT                                                                   \
    }

static const struct shape shapes[MAP_COUNT] = {
    [MAP_CONTROL] = PER_CPU("settings", BPF_MAP_TYPE_ARRAY, struct control),
    [MAP_COUNTERS] = PER_CPU("counters", BPF_MAP_TYPE_ARRAY, struct counters),
    [MAP_OUTPUT] = PER_CPU("rings", BPF_MAP_TYPE_PERF_EVENT_ARRAY, uint32_t),
    [MAP_STACK_OUTPUT] = PER_CPU("rings", BPF_MAP_TYPE_PERF_EVENT_ARRAY, uint32_t),
    [MAP_PROCESSES] = HASH("processes", uint32_t, uint64_t, 8192),
    [MAP_STRINGS] = HASH("names", uint64_t, struct string, 32768),
    [MAP_CHUNKS] = HASH("stacks", uint64_t, struct chunk, 32768),
    [MAP_AGGREGATES] = HASH("aggregates", struct aggregate_key, struct aggregate, 131072),
    [MAP_STACKLESS] = HASH("totals", struct aggregate_key, struct aggregate, 8192),
    [MAP_SCOPES] = HASH("open methods", struct state_key, struct scope, 32768),
    [MAP_OPEN_CALLS] = HASH("open calls", struct state_key, struct open_call, 65536),
    [MAP_SLOW_CALLS] = HASH("open calls", struct state_key, struct slow_entry, 32768),
    [MAP_ARGUMENTS] = HASH("arguments", struct state_key, struct argument_block, 16384),
    [MAP_OPEN_REQUESTS] = HASH("threads", struct state_key, struct open_request, 8192),
    [MAP_BLOCKS] = HASH("live blocks", struct block_key, struct block, 131072),
    [MAP_SCRIPT_LAYOUTS] = HASH("interpreters", uint32_t, struct script_description, 1024),
    [MAP_SCRIPT_WALKS] = PER_CPU("script stacks", BPF_MAP_TYPE_ARRAY, struct script_walk),
    [MAP_SCRIPT_PROGRAMS] = PROGRAMS,
    [MAP_SCRIPT_LINK_PROGRAMS] = PROGRAMS,
    [MAP_SCRIPT_TIMER_PROGRAMS] = PROGRAMS,
    [MAP_KERNEL_STACKS] = {"kernel stacks", BPF_MAP_TYPE_STACK_TRACE, sizeof(uint32_t),
                           sizeof(struct kernel_stack), 16384},
};

/* An entry of MAP_STRINGS or MAP_CHUNKS that has been moved to user space. */
struct evicted {
    uint64_t round; /* the last in which it was moved, or found to be in use */
    union {
        struct string string;
        struct chunk chunk;
    };
};

struct store {
    struct table evicted; /* by hash */
    uint64_t round;
    uint64_t stored; /* BPF's count of insertions when the map was last emptied */
};

struct maps {
    int fds[MAP_COUNT];
    uint32_t entries[MAP_COUNT];
    bool claimed[MAP_COUNT];
    size_t budget;
    struct store strings, chunks;
    struct table interned; /* hash -> const char * */
};

int maps_open(struct maps **maps)
{
    *maps = calloc(1, sizeof(**maps));
    if (!*maps)
        return error_no_memory();
    for (int i = 0; i < MAP_COUNT; i++)
        (*maps)->fds[i] = -1;
    (*maps)->budget = lockable_bytes() / BUDGET_SHARE;
    /* The limit is raised already, as far as it goes. */
    libbpf_set_memlock_rlim(0);
    return 0;
}

void maps_close(struct maps *maps)
{
    if (!maps)
        return;
    for (int i = 0; i < MAP_COUNT; i++) {
        if (maps->fds[i] >= 0)
            close(maps->fds[i]);
    }
    table_clear(&maps->strings.evicted);
    table_clear(&maps->chunks.evicted);
    table_clear(&maps->interned);
    free(maps);
}

int maps_fd(struct maps *maps, enum map_id map)
{
    const struct shape *shape = &shapes[map];
    size_t entry_bytes = shape->key_size + shape->value_size + ENTRY_OVERHEAD;
    uint32_t wanted = maps->entries[map] ?: shape->entries, entries = wanted;
    int fd;

    if (maps->fds[map] >= 0)
        return maps->fds[map];
    while (entries > MIN_ENTRIES && entries * entry_bytes > maps->budget)
        entries /= 2;
    for (;; entries /= 2) {
        fd = bpf_map_create(shape->type, NULL, shape->key_size, shape->value_size,
                            entries ? entries : (uint32_t)host_cpu_limit(), NULL);
        /* Others' maps count against the same limit, so the budget may be too high. */
        if ((fd != -EPERM && fd != -ENOMEM) || entries <= MIN_ENTRIES)
            break;
    }
    if (fd < 0)
        return host_explain(HOST_CREATE_MAP, -fd);
    if (entries < wanted)
        log_note("Locked memory is short (RLIMIT_MEMLOCK): room for %u %s instead of %u.", entries,
                 shape->holds, wanted);
    maps->entries[map] = entries;
    maps->fds[map] = fd;
    return fd;
}

void maps_reserve(struct maps *maps, enum map_id map, uint32_t entries)
{
    if (maps->fds[map] < 0)
        maps->entries[map] = entries;
}

uint32_t maps_room(struct maps *maps, enum map_id map)
{
    return maps_fd(maps, map) < 0 ? 0 : maps->entries[map];
}

bool maps_claim(struct maps *maps, enum map_id map)
{
    if (maps->fds[map] < 0 || maps->claimed[map])
        return false;
    maps->claimed[map] = true;
    return true;
}

bool maps_lookup(const struct maps *maps, enum map_id map, const void *key, void *value)
{
    return maps->fds[map] >= 0 && bpf_map_lookup_elem(maps->fds[map], key, value) == 0;
}

int maps_update(const struct maps *maps, enum map_id map, const void *key, const void *value)
{
    int err = maps->fds[map] >= 0 ? bpf_map_update_elem(maps->fds[map], key, value, BPF_ANY) : 0;

    if (err)
        return error_set(-err, "cannot write the BPF map of %s (%s); trace fewer processes",
                         shapes[map].holds, strerror(-err));
    return 0;
}

void maps_delete(const struct maps *maps, enum map_id map, const void *key)
{
    if (maps->fds[map] >= 0)
        bpf_map_delete_elem(maps->fds[map], key);
}

int maps_read(const struct maps *maps, enum map_id map, struct table *entries)
{
    const struct shape *shape = &shapes[map];
    uint64_t nowhere[sizeof(struct aggregate_key) / sizeof(uint64_t)];
    uint64_t next[ARRAY_SIZE(nowhere)];
    void *last = NULL;
    uint64_t value[sizeof(struct string) / sizeof(uint64_t)];

    if (maps->fds[map] < 0)
        return 0;
    /* Before 4.12 a walk starts from a key that is not in the map. */
    memset(nowhere, 0xff, sizeof(nowhere));
    for (size_t steps = 0; steps < (size_t)maps->entries[map] * 8; steps++) {
        const void *key = last ? table_key(last, NULL) : nowhere;

        if (bpf_map_get_next_key(maps->fds[map], key, next))
            break;
        /* From a key that has been deleted, the kernel starts over. An earlier key saves that. */
        if (last && table_get(entries, next, shape->key_size) &&
            !maps_lookup(maps, map, key, value)) {
            last = table_previous(last);
        } else if (maps_lookup(maps, map, next, value)) {
            if (!(last = table_put(entries, next, shape->key_size, shape->value_size)))
                return error_no_memory();
            memcpy(last, value, shape->value_size);
        }
    }
    return 0;
}

int maps_forget(const struct maps *maps, const struct table *dead)
{
    static const enum map_id by_process[] = {MAP_PROCESSES, MAP_AGGREGATES,    MAP_STACKLESS,
                                             MAP_SCOPES,    MAP_OPEN_CALLS,    MAP_SLOW_CALLS,
                                             MAP_ARGUMENTS, MAP_OPEN_REQUESTS, MAP_SCRIPT_LAYOUTS};
    int err = 0;

    for (size_t i = 0; !err && i < ARRAY_SIZE(by_process); i++) {
        struct table entries = {0};

        err = maps_read(maps, by_process[i], &entries);
        for (void *entry = table_first(&entries); entry; entry = table_next(entry)) {
            const void *key = table_key(entry, NULL);

            if (table_get(dead, key, sizeof(uint32_t)))
                maps_delete(maps, by_process[i], key);
        }
        table_clear(&entries);
    }
    return err;
}

void maps_counters(const struct maps *maps, uint64_t sums[COUNTER_COUNT])
{
    struct counters counters;

    memset(sums, 0, COUNTER_COUNT * sizeof(*sums));
    for (uint32_t cpu = 0; maps_lookup(maps, MAP_COUNTERS, &cpu, &counters); cpu++) {
        for (int i = 0; i < COUNTER_COUNT; i++)
            sums[i] += counters.value[i];
    }
}

/* Keeps an evicted entry for another round. A chunk keeps the chunks inside it too. */
static void keep(struct store *store, enum map_id map, uint64_t hash)
{
    struct evicted *entry;

    while ((entry = table_get(&store->evicted, &hash, sizeof(hash))) &&
           entry->round != store->round) {
        entry->round = store->round;
        hash = map == MAP_CHUNKS ? entry->chunk.inner : 0;
    }
}

static int drop_unused(const struct maps *maps, struct store *store, enum map_id map)
{
    struct table aggregates = {0};
    int err = maps_read(maps, MAP_AGGREGATES, &aggregates);

    /* An open call needs no look of its own: it made an aggregate when it was counted. */
    for (void *each = table_first(&aggregates); each; each = table_next(each)) {
        const struct aggregate_key *key = table_key(each, NULL);

        for (int i = 0; i < PART_COUNT; i++)
            keep(store, map, key->parts[i]);
    }
    for (struct evicted *entry = table_first(&store->evicted), *next; !err && entry; entry = next) {
        next = table_next(entry);
        if (entry->round != store->round)
            table_remove(&store->evicted, entry);
    }
    table_clear(&aggregates);
    return err;
}

/*
 * A program may be about to use a hash that it has just found in the map, and records in the rings
 * hold hashes too. So every entry is kept for one round, even if no aggregate refers to it.
 */
static int evict(struct maps *maps, struct store *store, enum map_id map, uint64_t stored)
{
    struct table entries = {0};

    if (stored - store->stored <= maps->entries[map] / 2)
        return 0;
    store->stored = stored;
    store->round++;
    table_clear(&maps->interned);

    int err = drop_unused(maps, store, map) ?: maps_read(maps, map, &entries);
    for (void *value = table_first(&entries); !err && value; value = table_next(value)) {
        const uint64_t *hash = table_key(value, NULL);
        struct evicted *entry = table_put(&store->evicted, hash, sizeof(*hash), sizeof(*entry));

        if (entry) {
            entry->round = store->round;
            memcpy(&entry->string, value, shapes[map].value_size);
            maps_delete(maps, map, hash);
        } else {
            err = error_no_memory();
        }
    }
    table_clear(&entries);
    return err;
}

int maps_prune(struct maps *maps)
{
    uint64_t counters[COUNTER_COUNT];

    if (maps->fds[MAP_STRINGS] < 0 && maps->fds[MAP_CHUNKS] < 0)
        return 0;
    maps_counters(maps, counters);
    return evict(maps, &maps->strings, MAP_STRINGS, counters[COUNTER_STRINGS_STORED])
               ?: evict(maps, &maps->chunks, MAP_CHUNKS, counters[COUNTER_CHUNKS_STORED]);
}

static bool find_stored(const struct maps *maps, const struct store *store, enum map_id map,
                        uint64_t hash, void *value)
{
    const struct evicted *entry = table_get(&store->evicted, &hash, sizeof(hash));

    if (entry)
        memcpy(value, &entry->string, shapes[map].value_size);
    return entry || maps_lookup(maps, map, &hash, value);
}

bool maps_chunk(const struct maps *maps, uint64_t hash, struct chunk *chunk)
{
    return find_stored(maps, &maps->chunks, MAP_CHUNKS, hash, chunk);
}

static const char *string_from_words(const struct string *string)
{
    size_t skip = string->skip % sizeof(uint64_t);
    size_t room = sizeof(string->words) - skip;
    const char *start = (const char *)string->words + skip;
    size_t size = string->length < room ? string->length : room;

    return string->width ? text_intern_wide(start, size / string->width, string->width)
                         : text_intern_name(start, strnlen(start, size));
}

const char *maps_string(struct maps *maps, uint64_t hash)
{
    struct string string;

    if (hash == STRING_ABSENT)
        return text_format("%s", "");
    if (hash == STRING_UNREADABLE)
        return text_format("[unreadable]");

    const char **known = table_get(&maps->interned, &hash, sizeof(hash));
    if (known)
        return *known;
    if (!find_stored(maps, &maps->strings, MAP_STRINGS, hash, &string))
        return text_format("[no room]");
    const char *interned = string_from_words(&string);
    known = table_put(&maps->interned, &hash, sizeof(hash), sizeof(*known));
    if (known)
        *known = interned;
    return interned;
}
