#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "probes/perf/ring.h"
#include "tests/unit/suite.h"

enum {
    RING_SIZE = 1 << 16,
    LARGEST_RECORD = UINT16_MAX & ~7,
    RECORDS = 5000,
};

static size_t size_of(uint32_t number)
{
    unsigned seed = number;

    return number % 100 ? 8 + rand_r(&seed) % 512 * 8 : LARGEST_RECORD;
}

/* Writes as the kernel does: straight across the end, and never past the tail. */
static bool produce(struct ring *ring, uint32_t number)
{
    struct perf_event_header header = {.type = number, .size = size_of(number)};
    uint64_t head = ring->page->data_head;

    if (head + header.size - ring->page->data_tail >= RING_SIZE)
        return false;
    /* Records start at multiples of 8, so a header never wraps. */
    memcpy(&ring->data[head % RING_SIZE], &header, sizeof(header));
    for (size_t i = sizeof(header); i < header.size; i++)
        ring->data[(head + i) % RING_SIZE] = (uint8_t)(number + i);
    ring->page->data_head = head + header.size;
    return true;
}

START_TEST(records_come_whole_and_in_order_across_the_end)
{
    int fd = memfd_create("ring", 0);
    uint32_t produced = 0, wrapped = 0;
    struct ring ring;

    ck_assert_int_eq(ftruncate(fd, getpagesize() + RING_SIZE), 0);
    ck_assert_int_eq(ring_map(&ring, fd, RING_SIZE), 0);
    for (uint32_t number = 0; number < RECORDS; number++) {
        while (produced < RECORDS && produce(&ring, produced))
            produced++;
        const struct perf_event_header *record = ring_peek(&ring);
        size_t same = sizeof(*record);

        ck_assert(record && record->type == number && record->size == size_of(number));
        while (same < record->size && ((const uint8_t *)record)[same] == (uint8_t)(number + same))
            same++;
        ck_assert_uint_eq(same, record->size);
        wrapped += ring.tail % RING_SIZE + record->size > RING_SIZE;
        ring_pop(&ring, record);
    }
    ck_assert_uint_gt(wrapped, 100);
    ck_assert_ptr_null(ring_peek(&ring));
    ring_unmap(&ring);
    close(fd);
}
END_TEST

START_TEST(unread_records_are_counted_unless_a_loss_may_be_unreported)
{
    int fd = memfd_create("ring", 0);
    struct ring ring;

    ck_assert_int_eq(ftruncate(fd, getpagesize() + RING_SIZE), 0);
    ck_assert_int_eq(ring_map(&ring, fd, RING_SIZE), 0);
    ck_assert(produce(&ring, 1) && produce(&ring, 2) && produce(&ring, 1));
    ck_assert_int_eq(ring_count_unread(&ring, 1), 2);
    ring_pop(&ring, ring_peek(&ring));
    ck_assert_int_eq(ring_count_unread(&ring, 1), 1);

    while (produce(&ring, 1))
        continue;
    for (const struct perf_event_header *record; (record = ring_peek(&ring));)
        ring_pop(&ring, record);
    ck_assert_int_eq(ring_count_unread(&ring, 1), -1);
    ck_assert(ring_ends_where_it_was_full(&ring));
    ck_assert(produce(&ring, 2) && produce(&ring, 1));
    ck_assert(!ring_ends_where_it_was_full(&ring));
    ring_pop(&ring, ring_peek(&ring));
    ck_assert_int_eq(ring_count_unread(&ring, 1), 1);
    ring_unmap(&ring);
    close(fd);
}
END_TEST

SUITE_MAIN("ring", records_come_whole_and_in_order_across_the_end,
           unread_records_are_counted_unless_a_loss_may_be_unreported)
