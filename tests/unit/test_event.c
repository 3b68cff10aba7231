#include "compat/util/array.h"
#include "probes/perf/event.h"
#include "tests/unit/suite.h"

#define PAIR(low, high) ((uint64_t)(high) << 32 | (low))
#define WITH_STACKS                                                                                \
    (EVENT_SAMPLE_TYPE | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)

/* Identifier, ids, time; two kernel frames; 4 bytes of data; 17 registers; 8 of 16 stack bytes. */
static const uint64_t sample[] = {9,
                                  PAIR(41, 42),
                                  1000,
                                  2,
                                  0xa,
                                  0xb,
                                  PAIR(4, 77),
                                  PERF_SAMPLE_REGS_ABI_64,
                                  0,
                                  1,
                                  2,
                                  3,
                                  4,
                                  5,
                                  6,
                                  7,
                                  8,
                                  9,
                                  10,
                                  11,
                                  12,
                                  13,
                                  14,
                                  15,
                                  16,
                                  16,
                                  0xcafe,
                                  0,
                                  8};

static void *record;

/* The record is allocated to its size, so that a sanitizer sees any read past it. */
static struct event decode_as(uint64_t sample_type, uint32_t type, uint16_t misc,
                              const uint64_t *words, size_t count)
{
    struct perf_event_header header = {type, misc, (count + 1) * sizeof(*words)};
    struct event event;

    free(record);
    record = malloc(header.size);
    memcpy(record, &header, sizeof(header));
    memcpy((char *)record + sizeof(header), words, count * sizeof(*words));
    event_decode(record, sample_type, &event);
    return event;
}

static struct event decode(uint32_t type, uint16_t misc, const uint64_t *words, size_t count)
{
    return decode_as(WITH_STACKS, type, misc, words, count);
}

START_TEST(a_sample_has_its_data_and_both_stacks)
{
    struct event event = decode(PERF_RECORD_SAMPLE, 0, sample, ARRAY_SIZE(sample));
    uint64_t word;

    ck_assert_int_eq(event.kind, EVENT_RECORD);
    ck_assert(event.pid == 41 && event.tid == 42 && event.time_ns == 1000);
    ck_assert(event.kernel_depth == 2 && event.kernel_frames[1] == 0xb);
    ck_assert(event.data[0] == 77 && event.data[1] == 0);
    ck_assert_uint_eq(event.user_stack.registers.value[CPU_IP], 8);
    ck_assert_uint_eq(event.user_stack.registers.value[CPU_R15], 16);
    ck_assert(stack_copy_word(&event.user_stack, 7, &word) && word == 0xcafe);
    ck_assert(!stack_copy_word(&event.user_stack, 15, &word));
}

START_TEST(a_sample_that_ends_early_is_no_event)
{
    for (size_t count = 0; count < ARRAY_SIZE(sample); count++)
        ck_assert_int_eq(decode(PERF_RECORD_SAMPLE, 0, sample, count).kind, EVENT_OTHER);
}

START_TEST(user_frames_are_never_kernel_frames)
{
    static const uint64_t words[] = {
        9, PAIR(41, 42), 1000, 2, PERF_CONTEXT_USER, 0x18, PERF_SAMPLE_REGS_ABI_NONE, 0};
    struct event event = decode_as(event_timer_attributes(1, 8, false).sample_type,
                                   PERF_RECORD_SAMPLE, 0, words, ARRAY_SIZE(words));

    ck_assert_int_eq(event.kind, EVENT_SAMPLE);
    ck_assert(!event.has_user_stack && !event.kernel_depth);
}

START_TEST(only_a_new_process_is_a_fork)
{
    static const uint64_t process[] = {PAIR(8, 7), PAIR(8, 7), 5, PAIR(7, 7), 6, 9};
    static const uint64_t thread[] = {PAIR(7, 7), PAIR(8, 7), 5, PAIR(7, 7), 6, 9};
    struct event event = decode(PERF_RECORD_FORK, 0, process, ARRAY_SIZE(process));

    ck_assert(event.kind == EVENT_FORK && event.pid == 8 && event.parent == 7);
    ck_assert_uint_eq(event.time_ns, 6);
    ck_assert_int_eq(decode(PERF_RECORD_FORK, 0, thread, ARRAY_SIZE(thread)).kind, EVENT_OTHER);
}

START_TEST(a_new_name_is_an_exec_only_if_marked)
{
    static const uint64_t words[] = {PAIR(7, 7), 'h' << 8 | 's', PAIR(7, 7), 6, 9};
    struct event event =
        decode(PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, words, ARRAY_SIZE(words));

    ck_assert_int_eq(event.kind, EVENT_EXEC);
    ck_assert_str_eq(event.comm, "sh");
    ck_assert_int_eq(decode(PERF_RECORD_COMM, 0, words, ARRAY_SIZE(words)).kind, EVENT_OTHER);
}

START_TEST(a_mapping_has_its_range_and_file)
{
    static const uint64_t words[] = {PAIR(7, 7),     0x1000,     0x2000, 0x3000,
                                     PAIR(8, 1),     55,         0,      PAIR(5, 2),
                                     'x' << 8 | '/', PAIR(7, 7), 6,      9};
    struct mapping mapping = decode(PERF_RECORD_MMAP2, 0, words, ARRAY_SIZE(words)).mapping;

    ck_assert(mapping.start == 0x1000 && mapping.end == 0x3000 && mapping.offset == 0x3000);
    ck_assert(mapping.device == 0x801 && mapping.inode == 55 && !mapping.writable);
    ck_assert_str_eq(mapping.path, "/x");
}

SUITE_MAIN("event", a_sample_has_its_data_and_both_stacks, a_sample_that_ends_early_is_no_event,
           user_frames_are_never_kernel_frames, only_a_new_process_is_a_fork,
           a_new_name_is_an_exec_only_if_marked, a_mapping_has_its_range_and_file)
