/* Samples a simulated loop at the strides that buffers would, and compares with its true shares. */
#include "compat/util/array.h"
#include "compat/util/text.h"
#include "probes/runtime/java/phases.h"
#include "tests/unit/suite.h"

#define SITES 3
#define SIZE 64
/* Objects in a buffer. Every loop here that is shorter than 9 fills it in whole turns. */
#define STRIDE 840

static const struct hotspot_object OBJECT = {"[B", SIZE};

static struct phases phases;
static struct loop_watch watch;
static struct cycle cycle;
static uint64_t position, strays;
static double estimate[SITES];

static void credit(const struct allocation *allocation)
{
    estimate[strtol(allocation->stack->frames[0].name, NULL, 10)] += allocation->objects;
}

static struct allocation allocation_by(int site, uint64_t objects)
{
    static struct stack stack = {.depth = 1};

    stack.frames[0].name = text_format("%d", site);
    return (struct allocation){
        .objects = (double)objects, .bytes = (double)objects * SIZE, .stack = &stack};
}

/* Moves on by so many objects, and samples the next. */
static void sample(const char *loop, uint64_t objects)
{
    position += objects;

    struct allocation allocation = allocation_by(loop[position % strlen(loop)] - '0', objects);
    phases_hold(&phases, &watch, &(struct loop_sample){OBJECT, position * SIZE + strays, &cycle},
                &allocation);
    credit(&allocation);
}

static void run(const char *loop, int samples, uint64_t stride)
{
    while (samples--)
        sample(loop, stride);
}

static void report(void)
{
    struct allocation allocation;

    phases_divide(&phases, &watch);
    while (phases_settle(&phases, &allocation))
        credit(&allocation);
}

static void finish(void)
{
    phases_leave(&phases, &watch);
    report();
    ck_assert_uint_eq(table_count(&phases.sites), 0);
    ck_assert_double_eq_tol(estimate[0] + estimate[1] + estimate[2], (double)position, 1e-3);
}

static void assert_share(int site, double share)
{
    ck_assert_double_eq_tol(estimate[site] / (double)position, share, 0.01);
}

START_TEST(each_phase_gets_its_share_however_seldom_it_is_sampled)
{
    static const char *const loops[] = {"01", "0001", "012", "00102", "0000001", "01010102"};

    for (size_t i = 0; i < ARRAY_SIZE(loops); i++) {
        double truth[SITES] = {0};

        run(loops[i], 1000, STRIDE);
        for (int j = 0; j < 300; j++)
            sample(loops[i], 1 + random() % STRIDE);
        run(loops[i], 5000, STRIDE);
        finish();
        for (const char *site = loops[i]; *site; site++)
            truth[*site - '0'] += 1.0 / (double)strlen(loops[i]);
        for (int site = 0; site < SITES; site++)
            assert_share(site, truth[site]);
        memset(estimate, 0, sizeof(estimate));
        position = 0;
    }
}

START_TEST(what_was_learnt_outlasts_a_report)
{
    run("01", 30, STRIDE + 1);
    report();
    run("01", 3000, STRIDE);
    finish();
    assert_share(1, 0.5);
}

/* Each phase is stuck on a phase of its own, as the two sites of one loop could be. */
START_TEST(two_phases_are_not_taken_for_one_loop)
{
    run("0", 900, STRIDE);
    sample("1", 1);
    run("1", 100, STRIDE);
    finish();
    assert_share(1, 0.1);
}

START_TEST(a_loop_that_changes_is_learnt_afresh)
{
    run("01", 1000, STRIDE + 1);
    run("0", 3000, STRIDE + 1);
    finish();
    assert_share(1, 0.125);
}

START_TEST(an_allocation_from_outside_ends_what_was_learnt)
{
    run("01", 100, STRIDE + 1);
    strays = 24;
    run("0", 900, STRIDE);
    finish();
    assert_share(1, 0.05);
}

START_TEST(a_random_order_keeps_its_samples)
{
    double plain = 0;

    for (int i = 0; i < 100000; i++) {
        bool rare = random() % 10 == 0;
        int stride = STRIDE + i / 1000;

        sample(rare ? "1" : "0", stride);
        plain += rare ? stride : 0;
    }
    finish();
    ck_assert_double_eq_tol(estimate[1], plain, plain / 100);
}

START_TEST(bytes_without_a_sample_are_divided_too)
{
    run("01", 30, STRIDE + 1);

    struct allocation owed = allocation_by(0, 1000000), unknown = allocation_by(0, 1);
    ck_assert(!phases_add(&phases, &(struct hotspot_object){"[I", SIZE}, &unknown));
    ck_assert(phases_add(&phases, &OBJECT, &owed));
    position += 1000000;
    finish();
    assert_share(1, 0.5);
    ck_assert(!phases_add(&phases, &OBJECT, &owed));
}

START_TEST(phases_that_are_never_sampled_raise_a_doubt)
{
    cycle = (struct cycle){.kinds = {{OBJECT, 2}}, .count = 1, .bytes = (uint64_t)2 * SIZE};
    run("01", 100, STRIDE + 1);
    run("01", 100, STRIDE);
    finish();
    ck_assert(!phases.in_doubt);
    run("01", 100, STRIDE);
    finish();
    ck_assert(phases.in_doubt);
}

SUITE_MAIN("java_phases", each_phase_gets_its_share_however_seldom_it_is_sampled,
           what_was_learnt_outlasts_a_report, two_phases_are_not_taken_for_one_loop,
           a_loop_that_changes_is_learnt_afresh, an_allocation_from_outside_ends_what_was_learnt,
           a_random_order_keeps_its_samples, bytes_without_a_sample_are_divided_too,
           phases_that_are_never_sampled_raise_a_doubt)
