#include "probes/attach/closing.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compat/util/clock.h"

#define MAX_CLOSERS 256
#define CLOSER_STACK_SIZE (16 << 10)
#define PATIENCE_NS (10 * NS_PER_SECOND)
#define STEP_US 200

/* It keeps the descriptor with its own index, and every MAX_CLOSERS-th after that. */
struct closer {
    struct closing *closing;
    pid_t pid; /* negative if it could not be started */
    _Alignas(16) char stack[CLOSER_STACK_SIZE];
};

struct closing {
    const int *fds;
    size_t count, closer_count;
    pid_t parent;
    struct timespec longest;
    size_t started, ready;
    struct closer closers[];
};

/* It shares its parent's memory, thread-local too, so it keeps to bare system calls. */
static int keep_share(void *context)
{
    struct closer *closer = context;
    struct closing *closing = closer->closing;

    syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    for (size_t i = 0; i < closing->count; i++)
        if (&closing->closers[i % MAX_CLOSERS] != closer)
            syscall(SYS_close, closing->fds[i]);
    __atomic_fetch_add(&closing->ready, 1, __ATOMIC_RELEASE);
    if (syscall(SYS_getppid) == closing->parent)
        syscall(SYS_nanosleep, &closing->longest, NULL);
    return 0;
}

/* They take no signal that can be blocked, and raise no SIGCHLD. */
static void start_closers(struct closing *closing)
{
    sigset_t all, saved;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    for (size_t i = 0; i < closing->closer_count; i++) {
        struct closer *closer = &closing->closers[i];

        closer->closing = closing;
        closer->pid = clone(keep_share, closer->stack + CLOSER_STACK_SIZE, CLONE_VM, closer);
        closing->started += closer->pid > 0;
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

/* Until then, one of them could be the last to hold another's share. */
static void await_closers(const struct closing *closing)
{
    uint64_t end_ns = clock_now_ns() + PATIENCE_NS;

    while (closing->closer_count > 1 &&
           __atomic_load_n(&closing->ready, __ATOMIC_ACQUIRE) < closing->started &&
           clock_now_ns() < end_ns)
        usleep(STEP_US);
}

struct closing *closing_begin(const int *fds, size_t count, uint64_t longest_ns)
{
    size_t closer_count = MIN(count, MAX_CLOSERS);
    struct closing *closing = malloc(sizeof(*closing) + closer_count * sizeof(struct closer));

    if (closing) {
        *closing = (struct closing){
            .fds = fds,
            .count = count,
            .closer_count = closer_count,
            .parent = getpid(),
            .longest = {(time_t)(longest_ns / NS_PER_SECOND), (long)(longest_ns % NS_PER_SECOND)}};
        start_closers(closing);
        await_closers(closing);
    }
    for (size_t i = 0; i < count; i++)
        if (!closing || closing->closers[i % MAX_CLOSERS].pid > 0)
            close(fds[i]);
    return closing;
}

void closing_finish(struct closing *closing)
{
    if (!closing)
        return;
    for (size_t i = 0; i < closing->closer_count; i++)
        if (closing->closers[i].pid > 0)
            kill(closing->closers[i].pid, SIGKILL);
    for (size_t i = 0; i < closing->count; i++)
        if (closing->closers[i % MAX_CLOSERS].pid < 0)
            close(closing->fds[i]);
    for (size_t i = 0; i < closing->closer_count; i++)
        if (closing->closers[i].pid > 0)
            TEMP_FAILURE_RETRY(waitpid(closing->closers[i].pid, NULL, __WALL));
    free(closing);
}

void close_together(const int *fds, size_t count)
{
    closing_finish(closing_begin(fds, count, PATIENCE_NS));
}
