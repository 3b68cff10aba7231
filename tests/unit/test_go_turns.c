/* Runs sequences of sites past a model of span refills, and compares with their true counts. */
#include "compat/util/array.h"
#include "compat/util/text.h"
#include "probes/runtime/go/go.h"
#include "tests/unit/suite.h"

#define SITES 6
#define CLASS 12
#define SIZE 64
#define GLIMPSED 2048
#define STEPS (1 << 20)

static struct turns turns;
static uint8_t order[STEPS];
static double estimate[SITES];
static double after_collections;
static bool from_afar;

static const struct stack *stack_of(int site, const char *goroutine)
{
    static struct stack stack = {.depth = 3};

    stack.frames[0] = text_format("%d", site);
    stack.frames[1] = text_format("%s", goroutine);
    stack.frames[2] = text_format("runtime.goexit");
    return &stack;
}

static void note(int site, const char *goroutine)
{
    struct view_step step = {
        .tid = 1, .class = CLASS, .size = SIZE, .stack = stack_of(site, goroutine)};

    ck_assert_int_eq(turns_note(&turns, &step), 0);
}

static void glimpse(size_t from, size_t count)
{
    for (size_t i = from; i < from + count; i++)
        note(order[i], "main");
}

static void offer(int site, const char *goroutine, uint32_t span_slots, double slots)
{
    struct turns_refills refills = {CLASS, span_slots, after_collections, from_afar};
    double left = turns_pool(&turns, &refills, stack_of(site, goroutine), slots);

    estimate[site] += left == TURNS_UNSEEN ? slots : slots * left;
}

/* Returns how many shares there were. */
static int share_out(void)
{
    struct turns_share share;
    struct stack stack;
    int count = 0;

    for (; turns_share_out(&turns, &share, &stack); count++) {
        ck_assert_int_eq(share.class, CLASS);
        ck_assert_double_eq_tol(share.bytes, share.objects * SIZE, 1e-3);
        ck_assert_double_eq_tol(share.slots, share.objects, 1e-3);
        estimate[strtol(stack.frames[0], NULL, 10)] += share.objects;
    }
    return count;
}

static int refill_throughout(uint32_t span_slots)
{
    double slots[SITES] = {0};

    memset(estimate, 0, sizeof(estimate));
    for (size_t i = 0; i < STEPS; i += span_slots)
        slots[order[i]] += span_slots;
    for (int site = 0; site < SITES; site++)
        offer(site, "main", span_slots, slots[site]);
    return share_out();
}

static double worst_error(void)
{
    double truth[SITES] = {0}, worst = 0;

    for (size_t i = 0; i < STEPS; i++)
        truth[order[i]]++;
    for (int site = 0; site < SITES; site++) {
        double error = __builtin_fabs(estimate[site] - truth[site]) / (truth[site] + 1);

        worst = error > worst ? error : worst;
    }
    return worst;
}

static void repeat(size_t period)
{
    for (size_t i = period; i < STEPS; i++)
        order[i] = order[i - period];
}

static void take_turns(const char *cycle)
{
    for (size_t i = 0; cycle[i]; i++)
        order[i] = cycle[i] - '0';
    repeat(strlen(cycle));
}

START_TEST(without_a_glimpse_one_site_takes_all)
{
    take_turns("01");
    ck_assert_int_eq(refill_throughout(128), 0);
    ck_assert_double_eq(estimate[0], STEPS);
}

START_TEST(every_cycle_that_fits_three_times_comes_out_right)
{
    static const uint32_t spans[] = {128, 126, 170, 256, 73};

    for (size_t period = 2; period <= GLIMPSED / 3; period += 1 + period / 20) {
        for (size_t i = 0; i < ARRAY_SIZE(spans); i++) {
            for (size_t at = 0; at < period; at++)
                order[at] = random() % (1 + random() % SITES);
            repeat(period);
            glimpse(random() % (STEPS / 2), GLIMPSED);
            refill_throughout(spans[i]);
            ck_assert_msg(worst_error() < 0.05, "period %zu, spans of %u", period, spans[i]);
            turns_clear(&turns);
        }
    }
}

START_TEST(a_cycle_that_is_out_of_step_with_spans_is_left_alone)
{
    take_turns("012");
    glimpse(0, GLIMPSED);
    ck_assert_int_eq(refill_throughout(128), 0);
    turns_clear(&turns);
}

START_TEST(a_random_order_is_left_alone)
{
    for (size_t i = 0; i < STEPS; i++)
        order[i] = random() % 200 ? random() % 2 : 2 + random() % (SITES - 2);
    for (size_t from = 0; from < (size_t)100 * GLIMPSED; from += GLIMPSED) {
        glimpse(from, GLIMPSED);
        ck_assert_int_eq(refill_throughout(128), 0);
    }
    turns_clear(&turns);
}

START_TEST(refills_that_mostly_follow_collections_are_overruled)
{
    for (int i = 0; i < GLIMPSED; i++)
        note(random() % 4 == 0, "main");
    after_collections = 0.3;
    offer(1, "main", 128, 1000);
    ck_assert_int_eq(share_out(), 0);
    estimate[1] = 0;
    after_collections = 0.9;
    offer(1, "main", 128, 1000);
    share_out();
    ck_assert_double_eq_tol(estimate[0], 750, 50);
    ck_assert_double_eq_tol(estimate[0] + estimate[1], 1000, 1e-6);
    turns_clear(&turns);
}

START_TEST(pairs_in_random_order_are_found_out)
{
    for (size_t i = 0; i < STEPS; i += 2) {
        order[i] = random() % 2 * 2;
        order[i + 1] = order[i] + 1;
    }
    glimpse(1, GLIMPSED);
    ck_assert_int_eq(refill_throughout(128), 4);
    ck_assert_double_lt(worst_error(), 0.1);
    turns_clear(&turns);
}

START_TEST(a_change_of_goroutine_does_not_hide_a_cycle)
{
    take_turns("0011");
    glimpse(0, GLIMPSED / 3);
    glimpse(3, GLIMPSED / 3);
    glimpse(1, GLIMPSED / 3);
    refill_throughout(128);
    ck_assert_double_lt(worst_error(), 1e-5);
    turns_clear(&turns);
}

/* Under the probe both are equally fast, which says nothing of their rates without it. */
START_TEST(kinds_of_goroutine_keep_their_own_slots)
{
    for (int i = 0; i < GLIMPSED; i++)
        note(i < GLIMPSED / 2 ? i % 2 : 2 + i % 2, i < GLIMPSED / 2 ? "fast" : "slow");
    offer(0, "fast", 128, 9000);
    offer(3, "slow", 128, 1000);
    offer(4, "unseen", 128, 77);
    share_out();
    ck_assert_mem_eq(estimate, ((double[SITES]){4500, 4500, 500, 500, 77}), sizeof(estimate));
    turns_clear(&turns);
}

START_TEST(a_glimpse_speaks_only_for_the_time_around_it)
{
    take_turns("01");
    glimpse(0, GLIMPSED);
    refill_throughout(128);
    take_turns("0001");
    glimpse(0, GLIMPSED);
    refill_throughout(128);
    ck_assert(estimate[1] > STEPS * 0.3 && estimate[1] < STEPS * 0.45);
    refill_throughout(128);
    ck_assert_double_lt(worst_error(), 1e-5);
    turns_clear(&turns);
}

static void glimpse_elsewhere(void)
{
    for (int i = 0; i < GLIMPSED; i++)
        note(0, "other");
    offer(0, "other", 128, 0);
    share_out();
}

START_TEST(earlier_glimpses_answer_from_afar_until_they_make_room)
{
    take_turns("01");
    glimpse(0, GLIMPSED);
    refill_throughout(128);
    for (int i = 1; i < TURNS_VIEWS; i++)
        glimpse_elsewhere();
    ck_assert_int_eq(refill_throughout(128), 0);
    from_afar = true;
    refill_throughout(128);
    ck_assert_double_lt(worst_error(), 1e-5);
    glimpse_elsewhere();
    ck_assert_int_eq(refill_throughout(128), 0);
    turns_clear(&turns);
}

/* Each block holds one of 12 bytes, and one of 4 that never meets a refill. */
START_TEST(tiny_objects_are_counted_by_how_they_pack)
{
    struct turns_share share;
    struct stack stack;

    for (int i = 0; i < GLIMPSED; i++) {
        struct view_step step = {.class = CLASS,
                                 .tiny_class = true,
                                 .size = i % 2 ? 4 : 12,
                                 .stack = stack_of(i % 2, "main")};

        ck_assert_int_eq(turns_note(&turns, &step), 0);
    }
    ck_assert_double_eq(turns_pool(&turns,
                                   &(struct turns_refills){.class = CLASS, .span_slots = 512},
                                   stack_of(0, "main"), 1000),
                        0);
    for (int size = 12; size > 0; size -= 8) {
        ck_assert(turns_share_out(&turns, &share, &stack));
        ck_assert_double_eq(share.objects, 1000);
        ck_assert_double_eq(share.bytes, 1000 * size);
        ck_assert_double_eq(share.slots, 500);
    }
    ck_assert(!turns_share_out(&turns, &share, &stack));
    turns_clear(&turns);
}

START_TEST(span_classes_follow_the_release)
{
    static const struct {
        int version, size;
        bool has_pointers;
        int class;
    } cases[] = {
        {8, 1, false, 2},       {8, 64, true, 5},       {15, 24, true, 6},     {15, 64, false, 11},
        {16, 24, true, 6},      {16, 25, true, 8},      {16, 8, true, 2},      {16, 8, false, 5},
        {21, 576, true, 54},    {22, 576, true, 56},    {22, 576, false, 55},  {22, 512, true, 52},
        {21, 32768, true, 134}, {21, 32769, false, -1}, {22, 32761, true, -1}, {26, 0, false, -1},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        ck_assert_int_eq(go_span_class(cases[i].version, cases[i].size, cases[i].has_pointers),
                         cases[i].class);
}

SUITE_MAIN("go_turns", without_a_glimpse_one_site_takes_all,
           every_cycle_that_fits_three_times_comes_out_right,
           a_cycle_that_is_out_of_step_with_spans_is_left_alone, a_random_order_is_left_alone,
           refills_that_mostly_follow_collections_are_overruled,
           pairs_in_random_order_are_found_out, a_change_of_goroutine_does_not_hide_a_cycle,
           kinds_of_goroutine_keep_their_own_slots, a_glimpse_speaks_only_for_the_time_around_it,
           tiny_objects_are_counted_by_how_they_pack,
           earlier_glimpses_answer_from_afar_until_they_make_room, span_classes_follow_the_release)
