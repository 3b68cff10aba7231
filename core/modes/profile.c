/*
 * Each thread has a timer that runs while the thread is on a CPU, and takes a sample of its stack
 * at the end of every period. In a profile of CPU time, each such sample counts once.
 * If threads that end before their first sample take much of the time, each CPU gets a timer.
 *
 * In a profile of wall time, a clock of our own does the counting. At each tick it visits every
 * thread. One that waits has its stack read, unless it has not run since the last visit. One that
 * is running cannot be read, so its ticks go to the next sample that its timer takes. If a round of
 * visits takes several ticks, each visit of the next round counts for that many.
 */
#include "core/modes/profile.h"

#include <sys/timerfd.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/file.h"
#include "compat/util/text.h"
#include "core/modes/thread_stack.h"
#include "core/modes/timer_check.h"
#include "core/run/tracer.h"
#include "probes/perf/syscalls.h"

#define RING_BYTES (4 << 20)
/* Visits may take this part of each period. */
#define VISIT_TIME_DIVISOR 4

static const char UNATTRIBUTED[] = "[unattributed]";

/* A thread in a profile of wall time. */
struct wall_thread {
    pid_t pid, tid;
    uint64_t round;         /* the last that it was listed in */
    uint64_t activity;      /* when it was last found waiting; 0 if it must be read again */
    uint64_t running_ticks; /* that wait for a sample */
    const char *comm, *name;
    struct profile_row *waiting_row, *running_row; /* its latest of each, or NULL */
};

struct profiler {
    struct mode mode;
    const struct profile_trace *trace;
    struct table readers; /* pid -> struct thread_reader */
    struct thread_stack stack;
    struct timer_check timer_check;
    uint64_t samples;

    struct table threads;           /* tid -> struct wall_thread */
    struct wall_thread *next_visit; /* NULL between rounds */
    uint64_t round, round_ticks;    /* what each visit of this round counts for */
    uint64_t ticks;                 /* since this round began */
};

/* The directory is -1 if the process is gone. NULL without memory. */
static struct thread_reader *reader_of(struct profiler *profiler, const struct target *target)
{
    const struct profile_trace *trace = profiler->trace;
    struct thread_reader *reader =
        table_put(&profiler->readers, &target->pid, sizeof(target->pid), sizeof(*reader));

    if (reader && !reader->space) {
        *reader = (struct thread_reader){target->space, trace->kernel_stacks, true, -1};
        if (trace->wall || trace->by_thread)
            thread_reader_open(reader);
    }
    /* An exec replaces the space. */
    if (reader)
        reader->space = target->space;
    return reader;
}

static int forget_reader(void *state, struct target *target)
{
    struct profiler *profiler = state;
    struct thread_reader *reader = table_get(&profiler->readers, &target->pid, sizeof(target->pid));

    if (reader) {
        thread_reader_close(reader);
        table_remove(&profiler->readers, reader);
    }
    return 0;
}

static void count_samples(struct profiler *profiler, struct profile_row *row, uint64_t count)
{
    row->values[PROFILE_COUNT] += (double)count;
    row->values[PROFILE_WEIGHT] += (double)(count * profiler->trace->period_ns);
    tracer_count_events(profiler->mode.tracer, count);
    if (labels_are_truncated(row->frames, row->depth))
        tracer_losses(profiler->mode.tracer)->counts[LOSS_TRUNCATED_STACKS] += count;
}

/* stack may be NULL. mark, which may be NULL too, is the innermost frame. */
static struct profile_row *row_of(struct profiler *profiler, const struct wall_thread *thread,
                                  const char *mark, const struct thread_stack *stack)
{
    const struct profile_trace *trace = profiler->trace;
    struct frames frames;

    frames.depth = 0;
    if (mark)
        frames_add(&frames, mark);
    if (stack)
        frames_add_both(&frames, &stack->kernel, &stack->user, trace->style);
    if (!frames.depth)
        frames_add(&frames, UNATTRIBUTED);

    const struct profile_row row = {.root = thread->comm,
                                    .comm = thread->comm,
                                    .pid = trace->by_pid ? thread->pid : 0,
                                    .thread = thread->name,
                                    .frames = frames.labels,
                                    .depth = frames.depth};
    return profile_add(trace->profile, &row);
}

static void name_thread(const struct profiler *profiler, const struct target *target,
                        const struct thread_reader *reader, struct wall_thread *thread)
{
    thread->comm = frame_name(target->comm);
    if (profiler->trace->by_thread)
        thread->name = frame_name(thread_read_name(reader, thread->tid) ?: thread->name ?: "[exited]");
}

static int take_sample(void *state, struct target *target, const struct event *event)
{
    struct profiler *profiler = state;
    struct wall_thread own = {target->pid, event->tid, .running_ticks = 1}, *thread = &own;
    struct thread_reader *reader = reader_of(profiler, target);

    if (!reader)
        return error_no_memory();
    tracer_count_perf_hit(profiler->mode.tracer);
    profiler->samples++;
    if (profiler->trace->wall)
        thread = table_get(&profiler->threads, &event->tid, sizeof(event->tid));
    if (!thread || event->time_ns < tracer_start_ns(profiler->mode.tracer))
        return 0;
    thread_read_sample(reader, event, &profiler->stack);
    name_thread(profiler, target, reader, thread);
    thread->running_row = row_of(profiler, thread, NULL, &profiler->stack);
    if (!thread->running_row)
        return error_no_memory();
    count_samples(profiler, thread->running_row, thread->running_ticks);
    thread->running_ticks = 0;
    return 0;
}

/* For ticks whose next sample will not come in time, the last one has to do. */
static int settle_running_ticks(struct profiler *profiler, struct wall_thread *thread)
{
    if (!thread->running_ticks)
        return 0;

    struct profile_row *row = thread->running_row ?: row_of(profiler, thread, NULL, NULL);
    if (!row)
        return error_no_memory();
    count_samples(profiler, row, thread->running_ticks);
    thread->running_ticks = 0;
    return 0;
}

static int read_waiting(struct profiler *profiler, const struct thread_reader *reader,
                        struct wall_thread *thread, uint64_t activity)
{
    struct thread_stack *stack = &profiler->stack;
    int err = thread_read_waiting(reader, thread->tid, activity, stack);

    if (!err && stack->moved)
        err = thread_read_waiting(reader, thread->tid, 0, stack);
    if (err)
        return err;
    thread->activity = activity;
    thread->waiting_row = row_of(
        profiler, thread,
        stack->system_call < 0 ? text_format("[waiting]")
                               : text_format("[waiting: %s]", syscall_name(stack->system_call)),
        stack);
    return thread->waiting_row ? 0 : error_no_memory();
}

static int visit(struct profiler *profiler, struct wall_thread *thread)
{
    const struct target *target =
        process_table_by_pid(&tracer_targets(profiler->mode.tracer)->processes, thread->pid);

    if (!target || !space_process(target->space))
        return 0;
    const struct thread_reader *reader = reader_of(profiler, target);
    if (!reader)
        return error_no_memory();

    uint64_t activity = thread_read_activity(reader, thread->tid);
    int err = 0;
    if (!activity || activity != thread->activity) {
        thread->activity = 0;
        name_thread(profiler, target, reader, thread);
        err = read_waiting(profiler, reader, thread, activity);
    }
    if (!err)
        count_samples(profiler, thread->waiting_row, profiler->round_ticks);
    else if (err == -EBUSY)
        thread->running_ticks += profiler->round_ticks;
    return err == -EBUSY || err == -ESRCH ? 0 : err;
}

static int list_threads(struct profiler *profiler, const struct target *target)
{
    size_t count = 0;
    pid_t *tids = NULL;

    if (!target->process || target->died_ns || process_threads(target->process, &tids, &count))
        return 0;
    for (size_t i = 0; i < count; i++) {
        struct wall_thread *thread =
            table_put(&profiler->threads, &tids[i], sizeof(*tids), sizeof(*thread));

        if (!thread) {
            free(tids);
            return error_no_memory();
        }
        thread->pid = target->pid;
        thread->tid = tids[i];
        thread->round = profiler->round;
    }
    free(tids);
    return 0;
}

static int begin_round(struct profiler *profiler)
{
    const struct target *target = tracer_targets(profiler->mode.tracer)->processes.first;
    int err = 0;

    profiler->round++;
    profiler->round_ticks = profiler->ticks;
    profiler->ticks = 0;
    for (; !err && target; target = target->next)
        err = list_threads(profiler, target);
    for (struct wall_thread *thread = table_first(&profiler->threads), *next; !err && thread;
         thread = next) {
        next = table_next(thread);
        if (thread->round != profiler->round) {
            err = settle_running_ticks(profiler, thread);
            table_remove(&profiler->threads, thread);
        }
    }
    profiler->next_visit = table_first(&profiler->threads);
    return err;
}

static int visit_until(struct profiler *profiler, uint64_t deadline_ns)
{
    int err = 0;

    while (!err && profiler->next_visit) {
        err = visit(profiler, profiler->next_visit);
        profiler->next_visit = table_next(profiler->next_visit);
        if (clock_now_ns() > deadline_ns)
            break;
    }
    return err;
}

static int check_timers(struct profiler *profiler)
{
    const struct target *target = tracer_targets(profiler->mode.tracer)->processes.first;
    uint64_t missed = target ? timer_check_missed(&profiler->timer_check, profiler->samples) : 0;

    if (!missed)
        return 0;

    struct profile_row *row = row_of(
        profiler, &(struct wall_thread){target->pid, .comm = frame_name(target->comm)}, NULL, NULL);
    if (!row)
        return error_no_memory();
    count_samples(profiler, row, missed);
    log_verbose("threads end before their first sample, so each CPU gets a timer");
    return events_add_timers(tracer_events(profiler->mode.tracer), NULL);
}

/* Counts the ticks of the wall clock, and goes on with the visits. */
static int on_drained(void *state)
{
    struct profiler *profiler = state;
    struct tracer *tracer = profiler->mode.tracer;
    uint64_t ticks;

    tracer_losses(tracer)->lost_elsewhere = events_dropped(tracer_events(tracer));
    if (!profiler->trace->wall)
        return check_timers(profiler);
    if (read(profiler->mode.fd, &ticks, sizeof(ticks)) != sizeof(ticks))
        return 0;
    profiler->ticks += ticks;

    uint64_t deadline_ns = clock_now_ns() + ticks * profiler->trace->period_ns / VISIT_TIME_DIVISOR;
    int err = profiler->next_visit ? 0 : begin_round(profiler);
    return err ?: visit_until(profiler, deadline_ns);
}

static int on_report(void *state, enum report_kind kind)
{
    struct profiler *profiler = state;
    int err = visit_until(profiler, UINT64_MAX);

    if (!err && profiler->ticks)
        err = begin_round(profiler) ?: visit_until(profiler, UINT64_MAX);
    for (struct wall_thread *thread = table_first(&profiler->threads); !err && thread;
         thread = table_next(thread)) {
        if (thread->running_row || kind == REPORT_FINAL)
            err = settle_running_ticks(profiler, thread);
        /* The rows are about to be freed. */
        if (kind == REPORT_INTERVAL) {
            thread->activity = 0;
            thread->running_row = NULL;
        }
    }
    return err;
}

static int add_process(void *state, struct process *process)
{
    struct profiler *profiler = state;
    struct events *events = tracer_events(profiler->mode.tracer);

    return events ? events_add_timers(events, process) : 0;
}

/* The first processes were found before there were rings. */
static int begin(void *state)
{
    struct profiler *profiler = state;
    uint64_t period_ns = profiler->trace->period_ns;
    const struct timespec period = {period_ns / NS_PER_SECOND, period_ns % NS_PER_SECOND};
    const struct target *target = tracer_targets(profiler->mode.tracer)->processes.first;
    int err = 0;

    for (; !err && target; target = target->next) {
        space_prepare(target->space);
        err = target->process ? add_process(profiler, target->process) : 0;
    }
    profiler->timer_check = timer_check_start(profiler->mode.tracer, period_ns);
    if (err || !profiler->trace->wall)
        return err;
    profiler->mode.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (profiler->mode.fd < 0 ||
        timerfd_settime(profiler->mode.fd, 0, &(struct itimerspec){period, period}, NULL))
        return error_set(errno, "cannot start a timer: %m");
    return 0;
}

int trace_profile(const struct run_config *config, const struct profile_trace *trace,
                  const struct run_observer *observer)
{
    struct profiler profiler = {.trace = trace};

    profiler.mode = (struct mode){
        .planner = {.state = &profiler,
                    .names_addresses = true,
                    .add = add_process,
                    .flush = forget_reader},
        .rings = {.ring_bytes = RING_BYTES,
                  .stack_bytes = run_stack_bytes(config),
                  .kernel_stacks = trace->kernel_stacks,
                  .timer_period_ns = trace->period_ns},
        .silence = trace->wall
                       ? "the run was shorter than one sampling period; let it run longer"
                       : "no thread was on a CPU for long enough to be sampled; to see where "
                         "the threads wait, add --wall or run 'oldtrace stacks PID'",
        .begin = begin,
        .sample = take_sample,
        .drained = on_drained,
        .report = on_report,
    };
    int err = tracer_run(config, &profiler.mode, observer);

    for (struct thread_reader *reader = table_first(&profiler.readers); reader;
         reader = table_next(reader))
        thread_reader_close(reader);
    table_clear(&profiler.readers);
    table_clear(&profiler.threads);
    if (profiler.mode.fd > 0)
        close(profiler.mode.fd);
    return err;
}
