/* Runs the estimator on a simulated thread that allocates by HotSpot's rules. */

#include "compat/util/array.h"
#include "probes/runtime/java/cycle.h"
#include "probes/runtime/java/tlab.h"
#include "tests/unit/suite.h"

#define TLAB 65536
#define SITES 3

struct thread {
    uint64_t total, free, waste_limit;
    struct tlab_account account;
};

/* Returns the allocation's weight, which is 0 if it goes unseen. */
static uint64_t allocate(struct thread *thread, uint64_t size)
{
    struct tlab_sample sample = {.size = size, .total = thread->total += size};

    if (size <= thread->free) {
        thread->free -= size;
        return 0;
    }
    if (thread->free > thread->waste_limit || size > TLAB) {
        thread->waste_limit += 32;
    } else {
        thread->waste_limit = TLAB / 64;
        thread->free = TLAB - size;
        sample.new_tlab = TLAB;
    }
    return tlab_weigh(&thread->account, &sample).bytes;
}

/* Each site has about a third of the bytes. A collection retires the buffer now and then. */
static void check_sizes(const uint64_t sizes[SITES])
{
    struct thread thread = {0};
    double truth[SITES] = {0}, estimate[SITES] = {0}, total = 0, weights = 0, odds = 0;
    double next_collection = 0;

    srand48(1);
    for (int i = 0; i < SITES; i++)
        odds += 1.0 / sizes[i];
    while (total < 20000.0 * TLAB) {
        double choice = drand48() * odds;
        int site = 0;

        while (site < SITES - 1 && (choice -= 1.0 / sizes[site]) > 0)
            site++;
        uint64_t weight = allocate(&thread, sizes[site]);
        truth[site] += sizes[site];
        total += sizes[site];
        estimate[site] += weight;
        weights += weight;
        if (total > next_collection) {
            thread.free = 0;
            next_collection = total + drand48() * 200 * TLAB;
        }
    }
    ck_assert_double_eq(weights + tlab_close(&thread.account, thread.total), total);
    for (int i = 0; i < SITES; i++)
        ck_assert_msg(estimate[i] > 0.92 * truth[i] && estimate[i] < 1.08 * truth[i],
                      "size %llu: %.3f", (unsigned long long)sizes[i], estimate[i] / truth[i]);
}

START_TEST(each_site_gets_its_bytes_whatever_the_sizes)
{
    static const uint64_t mixes[][SITES] = {
        {64, 104, 520},        {104, 2000, 8000},   {104, 16000, 40000}, {104, 4000, 300000},
        {104, 70000, 1000000}, {5000, 5008, 30000}, {104, 120, 30000},   {104, 120, 50000},
        {104, 20000, 21000},   {104, 33000, 60000},
    };

    for (size_t i = 0; i < ARRAY_SIZE(mixes); i++)
        check_sizes(mixes[i]);
}
END_TEST

START_TEST(first_sample_stands_for_no_more_than_a_buffer)
{
    struct tlab_sample sample = {24, TLAB, 1ULL << 40};
    struct tlab_account account = {0};
    struct tlab_weight weight = tlab_weigh(&account, &sample);

    ck_assert(weight.bytes == 24 && !weight.unplaced);
    /* The bytes of lost samples go to no site. */
    sample.total += 50ULL * TLAB;
    weight = tlab_weigh(&account, &sample);
    ck_assert_uint_le(weight.bytes, TLAB);
    ck_assert_uint_eq(weight.bytes + weight.unplaced + tlab_close(&account, sample.total),
                      50ULL * TLAB);
}
END_TEST

static const char BYTES[] = "[B", POINT[] = "Point";
static const struct hotspot_run TURN[] = {
    {{BYTES, 200}, 1}, {{POINT, 24}, 2}, {{BYTES, 104}, 1}, {{POINT, 24}, 2}};

static void find_in(size_t phase, size_t count, size_t odd_one, struct cycle *cycle)
{
    struct hotspot_run runs[64];

    for (size_t i = 0; i < count; i++) {
        runs[i] = TURN[(phase + i) % ARRAY_SIZE(TURN)];
        runs[i].count += i == odd_one;
    }
    cycle_find(runs, count, cycle);
}

START_TEST(cycle_is_the_same_from_any_phase_and_needs_two_whole_turns)
{
    struct cycle first, cycle;

    find_in(0, 10, 0, &first);
    for (size_t phase = 0; phase < ARRAY_SIZE(TURN); phase++) {
        for (size_t count = 0; count <= 64; count++) {
            find_in(phase, count, count - 1, &cycle);
            ck_assert_uint_eq(cycle.count, count < 10 ? 0 : 3);
            ck_assert(!cycle.count || (cycle.bytes == 400 && cycle.id == first.id));
        }
        find_in(phase, 64, 40, &cycle);
        ck_assert_uint_eq(cycle.count, 0);
    }
}
END_TEST

START_TEST(shares_go_to_the_next_sample_or_are_settled)
{
    static struct stack stack = {.depth = 1, .frames = {{.name = "make"}}};
    struct allocation sample = {.bytes = 4000, .stack = &stack};
    struct table sites = {0};
    struct cycle cycle;
    struct hotspot_object object;
    uint64_t misses;

    find_in(0, 64, 0, &cycle);
    cycle_share(&sites, &cycle, &(struct hotspot_object){BYTES, 16}, &sample);
    ck_assert_double_eq(sample.bytes, 4000);
    cycle_share(&sites, &cycle, &TURN[0].object, &sample);
    ck_assert_double_eq(sample.bytes, 2000);
    sample.bytes = 400;
    cycle_share(&sites, &cycle, &TURN[1].object, &sample);
    ck_assert_double_eq(sample.objects, 44);

    ck_assert(cycle_settle(&sites, &sample, &object, &misses) && misses == 2 &&
              sample.objects == 11);
    ck_assert_str_eq(sample.stack->frames[0].name, CYCLE_UNSAMPLED);
    ck_assert(cycle_settle(&sites, &sample, &object, &misses) && !misses && sample.objects == 1);
    ck_assert_str_eq(sample.stack->frames[0].name, "make");
    ck_assert(!cycle_settle(&sites, &sample, &object, &misses));
    table_clear(&sites);
}
END_TEST

SUITE_MAIN("java_tlab", each_site_gets_its_bytes_whatever_the_sizes,
           first_sample_stands_for_no_more_than_a_buffer,
           cycle_is_the_same_from_any_phase_and_needs_two_whole_turns,
           shares_go_to_the_next_sample_or_are_settled)
