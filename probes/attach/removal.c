#include "probes/attach/removal.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/file.h"
#include "probes/attach/probe_tracefs.h"

/* Others wait for a whole batch. Within one, the waits that hold no lock overlap. */
#define EVENT_BATCH 3
#define LINK_BATCH 256
#define PAUSE_NS (20 * NS_PER_MS)
/* A definition that stays busy for this long is held by some other program. */
#define BUSY_PATIENCE_NS (3 * NS_PER_SECOND)
#define CLOSER_STACK_BYTES (16 << 10)

struct batch {
    int *fds[LINK_BATCH];
    size_t count;
    int barrier[2]; /* a pipe, which ends once each event has a single holder */
};

struct closer {
    const struct batch *batch;
    size_t index;
    pid_t pid;
    _Alignas(16) char stack[CLOSER_STACK_BYTES];
};

/* It shares its parent's memory, thread-local storage too, so it keeps to bare system calls. */
static int hold_one_and_exit(void *context)
{
    const struct closer *closer = context;
    const struct batch *batch = closer->batch;
    char byte;

    for (size_t i = 0; i < batch->count; i++) {
        if (i != closer->index)
            syscall(SYS_close, *batch->fds[i]);
    }
    syscall(SYS_close, batch->barrier[1]);
    syscall(SYS_read, batch->barrier[0], &byte, 1);
    return 0;
}

/*
 * The kernel cannot take a breakpoint out for a task that has SIGKILL pending, and then leaves it
 * in for good. That can happen within close(), but not in the exit of a single-threaded process.
 * So each event is closed by the exit of a child, unless no child can be started.
 */
static void close_batch(struct batch *batch)
{
    struct closer *closers = malloc(batch->count * sizeof(*closers));
    size_t started = 0;
    sigset_t all, saved;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &saved);
    bool piped = closers && pipe2(batch->barrier, O_CLOEXEC) == 0;
    for (; piped && started < batch->count; started++) {
        struct closer *closer = &closers[started];

        closer->batch = batch;
        closer->index = started;
        closer->pid =
            clone(hold_one_and_exit, closer->stack + sizeof(closer->stack), CLONE_VM, closer);
        if (closer->pid < 0)
            break;
    }
    for (size_t i = 0; i < batch->count; i++)
        close(*batch->fds[i]);
    for (int i = 0; piped && i < 2; i++)
        close(batch->barrier[i]);
    for (size_t i = 0; i < started; i++)
        waitpid(closers[i].pid, NULL, __WALL);
    for (size_t i = 0; i < batch->count; i++)
        *batch->fds[i] = -1;
    sigprocmask(SIG_SETMASK, &saved, NULL);
    free(closers);
}

static void close_rest(struct removal *removal)
{
    file_close(&removal->event_fd);
    file_close(&removal->program_fd);
    file_close(&removal->file_fd);
}

/* Drops the probes whose event is closed, and whose definition could be removed. */
static void drop_finished(struct removals *queue)
{
    size_t kept = 0;

    for (size_t i = 0; i < queue->count; i++) {
        struct removal *removal = &queue->items[i];

        if (removal->event_fd >= 0 ||
            (removal->definition &&
             probe_tracefs_remove(removal->definition, removal->kind) == -EBUSY))
            queue->items[kept++] = *removal;
        else
            close_rest(removal);
    }
    queue->count = kept;
}

void removals_add(struct removals *queue, const struct removal *removal)
{
    struct removal *slot = array_push(queue->items, queue->count), copy = *removal;

    if (slot)
        *slot = copy;
    else
        close_rest(&copy);
    if (removal->event_fd < 0)
        drop_finished(queue);
}

bool removals_pending(const struct removals *queue)
{
    for (size_t i = 0; i < queue->count; i++) {
        if (queue->items[i].event_fd >= 0)
            return true;
    }
    return false;
}

static void gather(struct removals *queue, enum removal_class class, size_t limit,
                   struct batch *batch)
{
    for (size_t i = 0; i < queue->count && batch->count < limit; i++) {
        if (queue->items[i].class == class && queue->items[i].event_fd >= 0)
            batch->fds[batch->count++] = &queue->items[i].event_fd;
    }
}

void removals_step(struct removals *queue)
{
    uint64_t now_ns = clock_now_ns();
    struct batch batch = {0};

    if (now_ns < queue->pause_until_ns)
        usleep((queue->pause_until_ns - now_ns) / NS_PER_US);
    gather(queue, REMOVAL_LINK, LINK_BATCH, &batch);
    bool links = batch.count;
    gather(queue, REMOVAL_FIRING, EVENT_BATCH, &batch);
    gather(queue, REMOVAL_WITHDRAWN, EVENT_BATCH, &batch);
    if (batch.count)
        close_batch(&batch);
    drop_finished(queue);
    queue->pause_until_ns = links ? 0 : clock_now_ns() + PAUSE_NS;
}

void removals_finish(struct removals *queue)
{
    while (removals_pending(queue))
        removals_step(queue);
    for (uint64_t end_ns = clock_now_ns() + BUSY_PATIENCE_NS;
         queue->count && clock_now_ns() < end_ns;)
        removals_step(queue);
    while (queue->count)
        close_rest(&queue->items[--queue->count]);
    free(queue->items);
    queue->items = NULL;
}
