#include "probes/perf/cpu_history.h"
#include "tests/unit/suite.h"

enum {
    THREADS = 4,
    MOMENTS = 2000,
    QUESTIONS = 5000,
};

static void wait_between(struct cpu_history *history, pid_t tid, uint64_t out_ns, uint64_t in_ns)
{
    cpu_history_switch_out(history, tid, out_ns);
    cpu_history_switch_in(history, tid, in_ns);
}

/* -1 if it is not known. */
static int64_t on_cpu(const struct cpu_history *history, pid_t tid, uint64_t start, uint64_t end)
{
    uint64_t on_cpu_ns;

    return cpu_history_between(history, tid, start, end, &on_cpu_ns) ? (int64_t)on_cpu_ns : -1;
}

START_TEST(any_span_agrees_with_a_count_of_its_moments)
{
    static bool waiting[THREADS][MOMENTS];
    struct cpu_history *history = cpu_history_new();

    for (int now = 1; now < MOMENTS; now++) {
        for (int thread = 0; thread < THREADS; thread++) {
            bool switches = random() % 10 == 0;

            waiting[thread][now] = waiting[thread][now - 1] != switches;
            /* Some records come twice. */
            for (long times = switches ? 1 + random() % 2 : 0; times; times--) {
                if (waiting[thread][now])
                    cpu_history_switch_out(history, thread + 1, now);
                else
                    cpu_history_switch_in(history, thread + 1, now);
            }
        }
    }
    for (int i = 0; i < QUESTIONS; i++) {
        int thread = (int)(random() % THREADS);
        long start = random() % MOMENTS, end = start + random() % (MOMENTS - start), running = 0;

        for (long now = start; now < end; now++)
            running += !waiting[thread][now];
        ck_assert_int_eq(on_cpu(history, thread + 1, start, end), running);
    }
    cpu_history_free(history);
}

START_TEST(overwritten_waits_are_unknown_and_not_guessed)
{
    struct cpu_history *history = cpu_history_new();

    wait_between(history, 1, 10, 20);
    ck_assert_int_eq(on_cpu(history, 1, 5, 30), 15);
    for (uint64_t i = 0; i < CPU_HISTORY_WAITS; i++)
        wait_between(history, 2, 100 + 2 * i, 101 + 2 * i);
    ck_assert_int_eq(on_cpu(history, 1, 5, 30), -1);
    ck_assert_int_eq(on_cpu(history, 1, 20, 30), 10);
    ck_assert_int_eq(on_cpu(history, 2, 100, 200), 50);
    cpu_history_free(history);
}

START_TEST(a_thread_is_remembered_for_a_while_after_its_exit)
{
    struct cpu_history *history = cpu_history_new();

    wait_between(history, 1, 10, 20);
    cpu_history_exit(history, 1);
    ck_assert_int_eq(on_cpu(history, 1, 5, 30), 15);
    for (pid_t tid = 2; tid < 2 + CPU_HISTORY_EXITS; tid++)
        cpu_history_exit(history, tid);
    ck_assert_int_eq(on_cpu(history, 1, 5, 30), -1);
    /* One that never waited ran all the time. */
    ck_assert_int_eq(on_cpu(history, 99999, 25, 30), 5);
    cpu_history_free(history);
}

SUITE_MAIN("cpu_history", any_span_agrees_with_a_count_of_its_moments,
           overwritten_waits_are_unknown_and_not_guessed,
           a_thread_is_remembered_for_a_while_after_its_exit)
