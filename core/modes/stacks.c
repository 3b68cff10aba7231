#include "core/modes/stacks.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "compat/kernel/proc_text.h"
#include "compat/util/clock.h"
#include "compat/util/file.h"
#include "compat/util/table.h"
#include "compat/util/text.h"
#include "core/modes/thread_stack.h"
#include "core/run/run.h"
#include "probes/perf/single_sample.h"
#include "probes/perf/syscalls.h"

enum {
    /* How many running threads are waited for at a time. Each takes a ring. */
    MAX_PENDING = 64,
    LOOK_AGAIN_MS = 10,
    /* A thread that wakes during each of so many reads is shown as it was in the last. */
    MAX_READS = 8,
};

/* A thread may be ready to run and yet get no CPU, as in a throttled cgroup. */
#define SAMPLE_WAIT_NS (3 * NS_PER_SECOND)

struct pending_thread {
    pid_t tid; /* 0 if this entry is free */
    uint64_t deadline_ns;
    struct single_sample sample;
};

struct snapshot {
    const struct stacks_request *request;
    struct thread_reader reader;
    struct pending_thread pending[MAX_PENDING];
    size_t pending_count;
    struct thread_stack stack;
    struct table thread_stacks; /* by inner tid, for the coroutines that the threads are running */
    bool warned;
};

/* Returns the thread's id in its own pid namespace. */
static pid_t read_status(const struct snapshot *snapshot, pid_t tid, bool *stopped)
{
    uint64_t inner_tid = tid;
    char path[32], *text;

    snprintf(path, sizeof(path), "%d/status", tid);
    if (file_read(snapshot->reader.directory, path, &text, NULL))
        return tid;
    proc_parse_field(text, "NSpid", 10, &inner_tid);
    *stopped = strcasestr(text, "\nState:\tT") != NULL;
    free(text);
    return (pid_t)inner_tid;
}

static int deliver(struct snapshot *snapshot, pid_t tid, bool running)
{
    const struct thread_stack *stack = &snapshot->stack;
    bool stopped = false;
    pid_t inner_tid = read_status(snapshot, tid, &stopped);
    const char *state = stopped   ? "stopped"
                        : running ? "running"
                        : stack->system_call < 0
                            ? "waiting"
                            : text_format("waiting in %s", syscall_name(stack->system_call));
    const struct task_stack task = {
        .kind = "thread",
        .id = tid,
        .name = thread_read_name(&snapshot->reader, tid) ?: "?",
        .state = text_format("%s", state),
        .user = &stack->user,
        .kernel = snapshot->request->kernel_stacks ? &stack->kernel : NULL,
    };
    size_t size = offsetof(struct stack, frames) + stack->user.depth * sizeof(struct frame);
    struct stack *kept = table_put(&snapshot->thread_stacks, &inner_tid, sizeof(inner_tid), size);

    if (!kept)
        return error_no_memory();
    stack_copy_frames(kept, &stack->user);
    return snapshot->request->take(snapshot->request->context, &task);
}

/* -EBUSY if the thread is running. */
static int take_waiting(struct snapshot *snapshot, pid_t tid)
{
    const struct thread_reader *reader = &snapshot->reader;
    int err, reads = 0;

    do
        err = thread_read_waiting(reader, tid, thread_read_activity(reader, tid), &snapshot->stack);
    while (!err && snapshot->stack.moved && ++reads < MAX_READS);
    return err == -ESRCH ? 0 : err ?: deliver(snapshot, tid, false);
}

static int deliver_unsampled(struct snapshot *snapshot, pid_t tid, const char *cause)
{
    if (!snapshot->warned)
        log_warning("a running thread's stack is missing: %s", cause);
    snapshot->warned = true;
    stack_clear(&snapshot->stack.user);
    stack_clear(&snapshot->stack.kernel);
    snapshot->stack.user.truncated = true;
    return deliver(snapshot, tid, true);
}

static int start_sample(struct snapshot *snapshot, pid_t tid)
{
    struct pending_thread *thread = snapshot->pending;

    while (thread->tid)
        thread++;
    int err = single_sample_open(&thread->sample, tid, RUN_DEFAULT_STACK_BYTES,
                                 snapshot->request->kernel_stacks);
    if (err)
        return err == -ESRCH ? 0 : deliver_unsampled(snapshot, tid, error_text());
    thread->tid = tid;
    thread->deadline_ns = clock_now_ns() + SAMPLE_WAIT_NS;
    snapshot->pending_count++;
    return 0;
}

/* -EBUSY if the thread has neither been sampled nor gone to sleep. */
static int finish_sample(struct snapshot *snapshot, struct pending_thread *thread)
{
    struct event event;

    if (single_sample_read(&thread->sample, &event)) {
        thread_read_sample(&snapshot->reader, &event, &snapshot->stack);
        return deliver(snapshot, thread->tid, true);
    }
    int err = take_waiting(snapshot, thread->tid);
    if (err == -EBUSY && clock_now_ns() > thread->deadline_ns)
        return deliver_unsampled(snapshot, thread->tid,
                                 "the thread gets no CPU; see whether its cgroup is throttled");
    return err;
}

/* Returns once at most so many threads are pending. */
static int wait_for_samples(struct snapshot *snapshot, size_t limit)
{
    while (snapshot->pending_count > limit) {
        struct pollfd fds[MAX_PENDING];

        for (size_t i = 0; i < MAX_PENDING; i++) {
            const struct pending_thread *thread = &snapshot->pending[i];

            fds[i] = (struct pollfd){.fd = thread->tid ? thread->sample.fd : -1, .events = POLLIN};
        }
        poll(fds, MAX_PENDING, LOOK_AGAIN_MS);
        for (size_t i = 0; i < MAX_PENDING; i++) {
            struct pending_thread *thread = &snapshot->pending[i];
            int err = thread->tid ? finish_sample(snapshot, thread) : -EBUSY;

            if (err == -EBUSY)
                continue;
            if (err)
                return err;
            single_sample_close(&thread->sample);
            thread->tid = 0;
            snapshot->pending_count--;
        }
    }
    return 0;
}

static int take_threads(struct snapshot *snapshot, struct process *process)
{
    size_t count = 0, running = 0;
    pid_t *tids = NULL;
    int err = process_threads(process, &tids, &count);

    for (size_t i = 0; !err && i < count; i++) {
        err = take_waiting(snapshot, tids[i]);
        if (err == -EBUSY) {
            tids[running++] = tids[i];
            err = 0;
        }
    }
    /* A runtime's structures are read after the sample, so each must be handled as it comes. */
    for (size_t i = 0; !err && i < running; i++)
        err = wait_for_samples(snapshot, MAX_PENDING - 1) ?: start_sample(snapshot, tids[i]);
    free(tids);
    return err ?: wait_for_samples(snapshot, 0);
}

static int take_coroutine(void *context, const struct coroutine *coroutine)
{
    struct snapshot *snapshot = context;
    const struct stack_copy copy = {.registers = coroutine->registers, .current = true};
    const struct stack *of_thread =
        table_get(&snapshot->thread_stacks, &coroutine->inner_tid, sizeof(coroutine->inner_tid));
    const struct task_stack task = {.kind = coroutine->kind,
                                    .id = coroutine->id,
                                    .state = coroutine->state,
                                    .user = of_thread ?: &snapshot->stack.user};

    stack_clear(&snapshot->stack.user);
    if (!of_thread && copy.registers.value[CPU_IP])
        space_unwind(snapshot->reader.space, &copy, &snapshot->stack.user);
    else
        snapshot->stack.user.truncated = true;
    return snapshot->request->take(snapshot->request->context, &task);
}

int stacks_take(struct process *process, const struct stacks_request *request)
{
    struct snapshot *snapshot = calloc(1, sizeof(*snapshot));

    if (!snapshot)
        return error_no_memory();
    snapshot->request = request;
    snapshot->reader =
        (struct thread_reader){.kernel_stacks = request->kernel_stacks, .directory = -1};
    int err = space_open(process, &snapshot->reader.space);
    err = err ?: thread_reader_open(&snapshot->reader);
    err = err ?: take_threads(snapshot, process);
    err = err ?: space_list_coroutines(snapshot->reader.space, take_coroutine, snapshot);

    for (size_t i = 0; i < MAX_PENDING; i++) {
        if (snapshot->pending[i].tid)
            single_sample_close(&snapshot->pending[i].sample);
    }
    table_clear(&snapshot->thread_stacks);
    thread_reader_close(&snapshot->reader);
    space_close(snapshot->reader.space);
    free(snapshot);
    return err == -ESRCH ? error_set(ESRCH, "process %d has exited", process_pid(process)) : err;
}
