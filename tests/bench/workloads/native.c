/*
 * Calls short functions that start with "endbr64; push", as a distribution's do.
 * Usage: native work | leaf | threads COUNT | functions COUNT
 * Each line on stdin gives the number of calls. The answer is the CPU time that they took.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/fixtures/protocol.h"

#define SLOW_CALLS 5
#define SLOW_MARK 0x5107
#define MAX_THREADS 64
#define MOST_CYCLES_PER_US 6000

#define TEN(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7) f(n##8) f(n##9)
#define TENS(f, n, a, b, c, d, e) TEN(f, n##a) TEN(f, n##b) TEN(f, n##c) TEN(f, n##d) TEN(f, n##e)
#define HUNDRED(f, n) TENS(f, n, 0, 1, 2, 3, 4) TENS(f, n, 5, 6, 7, 8, 9)
#define HUNDREDS(f, a, b, c, d, e)                                                                 \
    HUNDRED(f, a) HUNDRED(f, b) HUNDRED(f, c) HUNDRED(f, d) HUNDRED(f, e)
#define THOUSAND(f) HUNDREDS(f, 0, 1, 2, 3, 4) HUNDREDS(f, 5, 6, 7, 8, 9)

/* The volatile variable gives each function a frame, and so a push. */
#define DEFINE(name)                                                                               \
    __attribute__((noinline)) long step_##name(long value)                                         \
    {                                                                                              \
        volatile long copy = value;                                                                \
        return copy + 1##name;                                                                     \
    }
#define LIST(name) step_##name,

THOUSAND(DEFINE)
static long (*const steps[])(long) = {THOUSAND(LIST)};
static long step_count = 1;

__attribute__((noinline)) long work(long sleep_us)
{
    volatile long result = 0;

    if (sleep_us) {
        usleep(sleep_us);
        result = SLOW_MARK;
    }
    return result;
}

/* The same without a call to anything, which is the easy case for a tracer that must be safe. */
__attribute__((noinline)) long leaf(long spin_us)
{
    volatile long result = 0;

    if (spin_us) {
        unsigned long long end = __builtin_ia32_rdtsc() + spin_us * MOST_CYCLES_PER_US;

        while (__builtin_ia32_rdtsc() < end)
            continue;
        result = SLOW_MARK;
    }
    return result;
}

static long cpu_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void *call_steps(void *count)
{
    for (long i = 0; i < *(long *)count; i++)
        steps[i % step_count](i);
    return NULL;
}

static long time_steps(long calls, long thread_count)
{
    pthread_t threads[MAX_THREADS];
    long each = calls / thread_count, start = cpu_ns();

    for (long i = 0; i < thread_count; i++)
        if (pthread_create(&threads[i], NULL, call_steps, &each))
            abort();
    for (long i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    return cpu_ns() - start;
}

/* The slow calls are there to be counted, and are not timed. */
static long time_work(long calls, long (*function)(long))
{
    long start = cpu_ns();

    for (long i = 0; i < calls; i++)
        function(0);
    long elapsed = cpu_ns() - start;
    for (int i = 0; i < SLOW_CALLS; i++)
        function(3000);
    return elapsed;
}

int main(int argc, char **argv)
{
    long count = argc > 2 ? strtol(argv[2], NULL, 10) : 1;
    bool threads = argc > 2 && strcmp(argv[1], "threads") == 0;
    long (*function)(long) = argc > 1 && strcmp(argv[1], "leaf") == 0 ? leaf : work;
    char line[32];

    if (count < 1 || count > (threads ? MAX_THREADS : 1000))
        return EXIT_FAILURE;
    step_count = threads ? 1 : count;
    fixture_say("ready");
    while (fgets(line, sizeof(line), stdin)) {
        long calls = strtol(line, NULL, 10);

        fixture_say("done %ld",
                    argc > 2 ? time_steps(calls, threads ? count : 1) : time_work(calls, function));
    }
    return EXIT_SUCCESS;
}
