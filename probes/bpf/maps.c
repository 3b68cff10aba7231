#include "probes/bpf/maps.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <unistd.h>

#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/kernel/refusal.h"
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/text.h"

#define MIN_ENTRIES 16
/* What the kernel adds to each entry of a hash map, at most. */
#define ENTRY_OVERHEAD 80
/* Of the memory that may be locked, one map takes this share. The rest is for programs and rings.
 */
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

static const struct shape shapes[MAP_COUNT] = {
    [MAP_CONTROL] = PER_CPU("settings", BPF_MAP_TYPE_ARRAY, struct control),
    [MAP_COUNTERS] = PER_CPU("counters", BPF_MAP_TYPE_ARRAY, struct counters),
    [MAP_OUTPUT] = PER_CPU("rings", BPF_MAP_TYPE_PERF_EVENT_ARRAY, uint32_t),
    [MAP_STACK_OUTPUT] = PER_CPU("rings", BPF_MAP_TYPE_PERF_EVENT_ARRAY, uint32_t),
    [MAP_PROCESSES] = HASH("processes", uint32_t, uint64_t, 8192),
    [MAP_STRINGS] = HASH("names", uint64_t, struct string, 32768),
    [MAP_CHUNKS] = HASH("stacks", uint64_t, struct chunk, 32768),
    [MAP_AGGREGATES] = HASH("sums", struct aggregate_key, struct aggregate, 131072),
    [MAP_SCOPES] = HASH("open methods", struct place, struct scope, 32768),
    [MAP_OPEN_CALLS] = HASH("open calls", struct place, struct open_call, 65536),
    [MAP_SLOW_CALLS] = HASH("open calls", struct place, struct call, 32768),
    [MAP_KERNEL_STACKS] = {"kernel stacks", BPF_MAP_TYPE_STACK_TRACE, sizeof(uint32_t),
                           sizeof(struct kernel_stack), 16384},
};

struct maps {
    int fds[MAP_COUNT];
    uint32_t entries[MAP_COUNT];
    size_t budget;
    struct table strings; /* hash -> const char * */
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
    table_clear(&maps->strings);
    free(maps);
}

int maps_fd(struct maps *maps, enum map_id map)
{
    const struct shape *shape = &shapes[map];
    size_t entry_bytes = shape->key_size + shape->value_size + ENTRY_OVERHEAD;
    uint32_t entries = shape->entries;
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
    if (entries < shape->entries)
        log_note("Locked memory is short (RLIMIT_MEMLOCK): room for %u %s instead of %u.", entries,
                 shape->holds, shape->entries);
    maps->entries[map] = entries;
    maps->fds[map] = fd;
    return fd;
}

uint32_t maps_room(struct maps *maps, enum map_id map)
{
    return maps_fd(maps, map) < 0 ? 0 : maps->entries[map];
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
    uint64_t key[sizeof(struct aggregate_key) / sizeof(uint64_t)];
    uint64_t next[ARRAY_SIZE(key)];
    uint64_t value[sizeof(struct string) / sizeof(uint64_t)];

    if (maps->fds[map] < 0)
        return 0;
    /* Before 4.12 a walk starts from a key that is not in the map. */
    memset(key, 0xff, sizeof(key));
    /* The walk starts over if its key was deleted, so it moves on only from keys that are there. */
    for (size_t steps = 0; steps < (size_t)maps->entries[map] * 8; steps++) {
        if (bpf_map_get_next_key(maps->fds[map], key, next))
            break;
        if (!maps_lookup(maps, map, next, value))
            continue;
        void *entry = table_put(entries, next, shape->key_size, shape->value_size);
        if (!entry)
            return error_no_memory();
        memcpy(entry, value, shape->value_size);
        memcpy(key, next, shape->key_size);
    }
    return 0;
}

int maps_forget(const struct maps *maps, const struct table *dead)
{
    static const enum map_id by_process[] = {MAP_PROCESSES, MAP_AGGREGATES, MAP_SCOPES,
                                             MAP_OPEN_CALLS, MAP_SLOW_CALLS};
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

static const char *string_from_words(const struct string *text)
{
    size_t skip = text->skip % sizeof(uint64_t);
    size_t room = sizeof(text->words) - skip;
    const char *start = (const char *)text->words + skip;

    return text_intern(start, strnlen(start, text->length < room ? text->length : room));
}

const char *maps_string(struct maps *maps, uint64_t hash)
{
    struct string text;

    if (hash == STRING_ABSENT)
        return text_format("%s", "");
    if (hash == STRING_UNREADABLE)
        return text_format("[unreadable]");

    const char **known = table_get(&maps->strings, &hash, sizeof(hash));
    if (known)
        return *known;
    if (!maps_lookup(maps, MAP_STRINGS, &hash, &text))
        return text_format("[no room]");
    const char *interned = string_from_words(&text);
    known = table_put(&maps->strings, &hash, sizeof(hash), sizeof(*known));
    if (known)
        *known = interned;
    return interned;
}
