#include <stdint.h>

#include "compat/util/table.h"
#include "tests/unit/suite.h"

enum {
    KEYS = 500,
};

START_TEST(random_operations_match_an_array)
{
    struct table table = {0};
    uint64_t *places[KEYS] = {0}, sums[KEYS] = {0};
    size_t count = 0;
    unsigned seed = 1;

    for (int step = 0; step < 20000; step++) {
        int key = rand_r(&seed) % KEYS;

        ck_assert_ptr_eq(table_get(&table, &key, sizeof(key)), places[key]);
        if (places[key] && rand_r(&seed) % 3 == 0) {
            table_remove(&table, places[key]);
            places[key] = NULL;
            sums[key] = 0;
            count--;
            continue;
        }
        uint64_t *value = table_put(&table, &key, sizeof(key), sizeof(*value));
        count += !places[key];
        ck_assert(!places[key] || value == places[key]);
        ck_assert_uint_eq(*value, sums[key]);
        places[key] = value;
        *value = sums[key] += step;
    }
    ck_assert_uint_eq(table_count(&table), count);
    table_clear(&table);
    ck_assert(!table_count(&table) && !table_first(&table));
}

START_TEST(keys_come_back_in_order_whole_and_aligned)
{
    static const char text[] = "aaaaaaaaaaaaaaaaaaaa";
    struct table table = {0};
    size_t seen = 0, size;

    for (size_t length = 0; length < sizeof(text); length++)
        table_put(&table, text, length, length % 5);
    for (void *value = table_first(&table); value; value = table_next(value), seen++) {
        const void *key = table_key(value, &size);

        ck_assert_uint_eq(size, seen);
        ck_assert(!memcmp(key, text, size));
        ck_assert_uint_eq((uintptr_t)key % sizeof(uint64_t), 0);
    }
    ck_assert_uint_eq(seen, sizeof(text));
    table_clear(&table);
}

SUITE_MAIN("table", random_operations_match_an_array, keys_come_back_in_order_whole_and_aligned)
