#include "compat/closing.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

enum {
    MOST_CLOSERS = 256,
    CLOSER_STACK_SIZE = 64 << 10,
};

struct closing {
    const int *fds;
    size_t count, next;
};

static void *close_some(void *context)
{
    struct closing *closing = context;

    for (size_t i; (i = __atomic_fetch_add(&closing->next, 1, __ATOMIC_RELAXED)) < closing->count;)
        close(closing->fds[i]);
    return NULL;
}

void close_together(const int *fds, size_t count)
{
    struct closing closing = {.fds = fds, .count = count};
    pthread_t closers[MOST_CLOSERS];
    pthread_attr_t attr;
    size_t started = 0;
    sigset_t all, saved;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    pthread_attr_init(&attr);
    pthread_attr_setstacksize(&attr, CLOSER_STACK_SIZE);
    while (started < MOST_CLOSERS && started + 1 < count &&
           pthread_create(&closers[started], &attr, close_some, &closing) == 0)
        started++;
    pthread_attr_destroy(&attr);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    close_some(&closing);
    while (started)
        pthread_join(closers[--started], NULL);
}
