/* A hash table from bytes to values. Values never move. A zeroed table is empty. */
#pragma once

#include <stddef.h>

struct table {
    struct table_entry *entries;
};

void *table_get(const struct table *table, const void *key, size_t key_size);
/* The key's value, added and zeroed if it is new. NULL without memory. */
void *table_put(struct table *table, const void *key, size_t key_size, size_t value_size);
void table_remove(struct table *table, void *value);
void table_clear(struct table *table);
size_t table_count(const struct table *table);

/* Values in the order they were added. Take the next one before removing the current one. */
void *table_first(const struct table *table);
void *table_next(const void *value);
void *table_previous(const void *value);
/* The key of a value, aligned for any integer or pointer. size may be NULL. */
const void *table_key(const void *value, size_t *size);
