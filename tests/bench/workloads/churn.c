/*
 * Usage: churn blocks | threads
 * Allocates and frees a block, or starts and joins a thread, as often as each line on stdin says.
 * The answer is the wall time that this took. Each line also leaks one block of 1 MiB.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/fixtures/protocol.h"

static void *volatile last;

static long now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

TRACED void *serve(void *unused)
{
    return unused;
}

TRACED void leak(void)
{
    last = malloc(1 << 20);
}

int main(int argc, char **argv)
{
    bool threads = argc > 1 && strcmp(argv[1], "threads") == 0;
    char line[32];

    fixture_say("ready");
    while (fgets(line, sizeof(line), stdin)) {
        long start = now_ns();
        pthread_t thread;

        for (long left = strtol(line, NULL, 10); left > 0; left--) {
            if (!threads)
                free(last = malloc(16 + left % 512));
            else if (pthread_create(&thread, NULL, serve, NULL) || pthread_join(thread, NULL))
                abort();
        }
        leak();
        fixture_say("done %ld", now_ns() - start);
    }
    return EXIT_SUCCESS;
}
