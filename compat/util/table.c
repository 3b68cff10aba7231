#include "compat/util/table.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Most keys are addresses or lists of them, and uthash's own functions take a byte at a time. */
static unsigned hash_words(const char *key, size_t size)
{
    uint64_t hash = size, word;

    for (size_t at = 0; at < size; at += sizeof(word)) {
        word = 0;
        if (size - at >= sizeof(word))
            memcpy(&word, key + at, sizeof(word));
        else
            memcpy(&word, key + at, size - at);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
        hash ^= hash >> 32;
    }
    return (hash * 0x9e3779b97f4a7c15ULL) >> 32;
}

#define HASH_FUNCTION(key, size, hash) ((hash) = hash_words((const char *)(key), size))
#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* The target has had the cache since oldtrace last ran, so each link of a chain is a miss. */
#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 5U

struct table_entry {
    UT_hash_handle hh;
    uint64_t value[]; /* the key follows the value */
};

static struct table_entry *entry_of(const void *value)
{
    return (struct table_entry *)((char *)value - offsetof(struct table_entry, value));
}

void *table_get(const struct table *table, const void *key, size_t key_size)
{
    struct table_entry *entry;

    HASH_FIND(hh, table->entries, key, key_size, entry);
    return entry ? entry->value : NULL;
}

void *table_put(struct table *table, const void *key, size_t key_size, size_t value_size)
{
    void *value = table_get(table, key, key_size);

    if (value)
        return value;
    size_t words = (value_size + sizeof(uint64_t) - 1) / sizeof(uint64_t);
    struct table_entry *entry = calloc(1, sizeof(*entry) + words * sizeof(uint64_t) + key_size);
    if (!entry)
        return NULL;
    void *stored_key = memcpy(entry->value + words, key, key_size);
    HASH_ADD_KEYPTR(hh, table->entries, stored_key, key_size, entry);
    if (!entry->hh.tbl) {
        free(entry);
        return NULL;
    }
    return entry->value;
}

void table_remove(struct table *table, void *value)
{
    struct table_entry *entry = entry_of(value);

    HASH_DELETE(hh, table->entries, entry);
    free(entry);
}

void table_clear(struct table *table)
{
    struct table_entry *entry = table->entries;

    HASH_CLEAR(hh, table->entries);
    while (entry) {
        struct table_entry *next = entry->hh.next;

        free(entry);
        entry = next;
    }
}

size_t table_count(const struct table *table)
{
    return HASH_COUNT(table->entries);
}

void *table_first(const struct table *table)
{
    return table->entries ? table->entries->value : NULL;
}

void *table_next(const void *value)
{
    struct table_entry *next = entry_of(value)->hh.next;

    return next ? next->value : NULL;
}

void *table_previous(const void *value)
{
    struct table_entry *previous = entry_of(value)->hh.prev;

    return previous ? previous->value : NULL;
}

const void *table_key(const void *value, size_t *size)
{
    const struct table_entry *entry = entry_of(value);

    if (size)
        *size = entry->hh.keylen;
    return entry->hh.key;
}
