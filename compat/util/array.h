/* Arrays that grow: a pointer and a count, both starting at zero. Release with free(). */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* Where an array ends. An empty one may be NULL, to which C allows no addition. */
#define array_end(items, count) ((count) ? (items) + (count) : (items))

/* The capacity is the next power of two, so it needs no field of its own. */
static inline void *array_grow(void *items, size_t count, size_t item_size)
{
    bool full = (count & (count - 1)) == 0;
    char *grown = full ? reallocarray(items, count ? count * 2 : 1, item_size) : items;

    if (grown)
        memset(grown + count * item_size, 0, item_size);
    return grown;
}

/* Appends a zeroed item and yields its address, or NULL without memory. Earlier items may move. */
#define array_push(items, count)                                                                   \
    ({                                                                                             \
        __typeof__(items) array_items = array_grow(items, count, sizeof(__typeof__(*(items))));    \
        array_items ? &((items) = array_items)[(count)++] : NULL;                                  \
    })
