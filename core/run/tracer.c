/* The life of a run: prepare, attach, activate, loop, report, and only then detach. */
#include "core/run/tracer.h"

#include <poll.h>
#include <unistd.h>

#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/kernel/refusal.h"
#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "compat/util/signals.h"
#include "core/run/status.h"
#include "core/targets/attach.h"
#include "core/targets/discover.h"
#include "core/targets/follow.h"
#include "core/targets/script_layouts.h"

#define TICK_NS (25 * NS_PER_MS)
#define URGENT_TICK_NS (4 * NS_PER_MS)
/* An event waits this long for older ones that other CPUs may still be writing. */
#define HOLD_BACK_NS (10 * NS_PER_MS)
#define SHORT_HOLD_BACK_NS NS_PER_MS
#define STATUS_EVERY_NS (500 * NS_PER_MS)
#define WARN_ABOVE_PERCENT 10
/* The limit for a process that oldtrace did not start, and how long it may be exceeded. */
#define DEFAULT_MAX_PERCENT 50
#define DEFAULT_GRACE_NS (5 * NS_PER_SECOND)
#define STRAGGLER_WAITS 5
#define STRAGGLER_WAIT_US 2000
/* A wrapper that started the target needs a moment to exit after it. */
#define COMMAND_EXIT_WAIT_MS 1000

struct schedule {
    uint64_t end_ns, interval_ns, status_ns;
    uint64_t within_limit_ns; /* when the overhead was last below the default limit */
    bool warned;
};

struct targets *tracer_targets(struct tracer *tracer)
{
    return &tracer->targets;
}

struct maps *tracer_maps(const struct tracer *tracer)
{
    return tracer->maps;
}

struct events *tracer_events(const struct tracer *tracer)
{
    return tracer->events;
}

struct losses *tracer_losses(struct tracer *tracer)
{
    return &tracer->losses;
}

uint64_t tracer_start_ns(const struct tracer *tracer)
{
    return tracer->status.start_ns;
}

uint64_t tracer_stop_ns(const struct tracer *tracer)
{
    return tracer->stop_ns;
}

void tracer_count_events(struct tracer *tracer, uint64_t count)
{
    tracer->delivered += count;
}

void tracer_count_perf_hit(struct tracer *tracer)
{
    tracer->perf_hits++;
}

int tracer_delivered(struct tracer *tracer, int result)
{
    tracer->delivered += result == 0;
    tracer->losses.counts[LOSS_STALLED_READER] += result == -ENOBUFS;
    return result == -ENOBUFS ? 0 : result;
}

struct hit tracer_hit(struct tracer *tracer, const struct site *site, const struct event *event)
{
    struct hit hit = {
        .site = site, .time_ns = event->time_ns, .pid = event->pid, .tid = event->tid};
    struct hit_record record;

    memcpy(&record, event->data, sizeof(record));
    memcpy(hit.args, record.values, sizeof(hit.args));
    for (int i = 0; i < SITE_STRINGS; i++)
        hit.strings[i] = maps_string(tracer->maps, record.strings[i]);
    hit.faulted = record.header.faulted;
    return hit;
}

static int handle_event(void *context, const struct event *event)
{
    const struct record_header *header = (const void *)event->data;
    struct tracer *tracer = context;
    struct target *target;

    if (event->kind == EVENT_SAMPLE) {
        target = process_table_by_pid(&tracer->targets.processes, event->pid);
        if (!target || (target->died_ns && target->died_ns < event->time_ns))
            return 0;
        return tracer->mode->sample(tracer->mode->planner.state, target, event);
    }
    if (event->kind != EVENT_RECORD)
        return follow_sideband(&tracer->targets, event);
    int err = follow_record(&tracer->targets, event, &target);
    if (err || !target || !tracer->mode->record)
        return err;
    return tracer->mode->record(tracer->mode->planner.state, target,
                                registry_site(&tracer->targets.registry, header->site), event);
}

static int describe_scripts(struct tracer *tracer)
{
    return tracer->mode->rings.stack_bytes ? script_layouts_update(&tracer->targets) : 0;
}

static int drain(struct tracer *tracer, uint64_t until_ns)
{
    int err = tracer->mode->poll ? tracer->mode->poll(tracer->mode->planner.state) : 0;

    if (!err)
        err = events_drain(tracer->events, until_ns, handle_event, tracer);
    if (!err && tracer->mode->drained)
        err = tracer->mode->drained(tracer->mode->planner.state);
    if (until_ns > tracer->targets.drained_ns)
        tracer->targets.drained_ns = until_ns;
    return err;
}

static int report(struct tracer *tracer, enum report_kind kind)
{
    const struct mode *mode = tracer->mode;
    int err = targets_collect(&tracer->targets);

    for (struct target *target = tracer->targets.processes.first; !err && target;
         target = target->next)
        err = targets_flush(&tracer->targets, target);
    if (!err && mode->report)
        err = mode->report(tracer->mode->planner.state, kind);
    if (err && kind != REPORT_FINAL)
        return err;
    if (err && err != -EPIPE)
        tracer->status.end = RUN_FAILED;
    status_refresh(tracer, kind == REPORT_FINAL);
    int result = tracer->observer->report(tracer->observer->context, &tracer->status, kind);
    return err ? err : result;
}

static void watch_overhead(struct tracer *tracer, struct schedule *schedule)
{
    double limit = tracer->config->max_overhead, percent = status_refresh_overhead(tracer);
    uint64_t now_ns = clock_now_ns();

    if (percent <= DEFAULT_MAX_PERCENT || tracer->config->command)
        schedule->within_limit_ns = now_ns;
    if (limit > 0 ? limit < 100 && percent > limit
                  : now_ns - schedule->within_limit_ns >= DEFAULT_GRACE_NS) {
        tracer->status.stopping_percent = percent;
        tracer->status.end = RUN_OVERHEAD;
    } else if (limit <= 0 && percent > WARN_ABOVE_PERCENT && !schedule->warned) {
        log_warning("the probes cost the target about %.0f%% of its time; --max-overhead PERCENT "
                    "sets a limit",
                    percent);
        schedule->warned = true;
    }
}

static uint64_t hold_back_ns(const struct tracer *tracer)
{
    /* The thread's memory is read to complete a sample, and it runs on meanwhile. */
    if (tracer->mode->sample)
        return 0;
    /* Stacks fill a ring too soon to be kept waiting. */
    return tracer->mode->rings.stack_bytes || tracer->mode->is_urgent ||
                   follow_is_urgent(&tracer->targets)
               ? SHORT_HOLD_BACK_NS
               : HOLD_BACK_NS;
}

static bool decoding_is_urgent(const struct tracer *tracer)
{
    uint64_t now_ns = clock_now_ns();

    /* Script frames are named from the target's memory, which may not last. Samples wake us. */
    if (tracer->mode->is_urgent || (tracer->targets.captures_scripts && !tracer->mode->sample))
        return true;
    for (const struct target *target = tracer->targets.processes.first; target;
         target = target->next) {
        const struct estimator *estimator = target->tracee ? target->tracee->estimator : NULL;

        if (estimator && estimator->urgent_until_ns > now_ns)
            return true;
    }
    return false;
}

static uint64_t tick_ns(const struct tracer *tracer)
{
    return follow_is_urgent(&tracer->targets) || decoding_is_urgent(tracer) ? URGENT_TICK_NS
                                                                            : TICK_NS;
}

/* Returns whether SIGUSR1 came. */
static bool wait_for_work(struct tracer *tracer, const struct schedule *schedule)
{
    struct pollfd fds[] = {
        {.fd = tracer->signal_fd, .events = POLLIN},
        {.fd = tracer->config->output_fd},
        {.fd = events_fd(tracer->events), .events = POLLIN},
        {.fd = tracer->mode->fd ? tracer->mode->fd : -1, .events = POLLIN},
    };
    uint64_t now_ns = clock_now_ns(), wait_ns = tick_ns(tracer);
    uint64_t due_ns =
        schedule->end_ns < schedule->interval_ns ? schedule->end_ns : schedule->interval_ns;
    struct signals_seen seen = {0};

    if (due_ns < now_ns + wait_ns)
        wait_ns = due_ns > now_ns ? due_ns - now_ns : 0;
    ppoll(fds, ARRAY_SIZE(fds), &(struct timespec){.tv_nsec = (long)wait_ns}, NULL);
    if (fds[0].revents)
        seen = signals_read(tracer->signal_fd);
    if (fds[1].revents & (POLLERR | POLLHUP))
        tracer->status.end = RUN_OUTPUT_CLOSED;
    if (clock_now_ns() >= schedule->end_ns)
        tracer->status.end = RUN_DURATION;
    if (seen.stop) {
        tracer->status.end = RUN_SIGNAL;
        tracer->status.end_signal = seen.stop;
    }
    return seen.report;
}

static int turn(struct tracer *tracer, struct schedule *schedule)
{
    struct run_status *status = &tracer->status;
    bool asked = wait_for_work(tracer, schedule);
    uint64_t now_ns = clock_now_ns();
    bool interval = now_ns >= schedule->interval_ns;

    if (status->end != RUN_GOING && !asked)
        return 0;
    int err = drain(tracer, asked || interval ? now_ns : now_ns - hold_back_ns(tracer));
    if (!err && asked)
        err = report(tracer, REPORT_SO_FAR);
    if (!err && interval && status->end == RUN_GOING) {
        err = report(tracer, REPORT_INTERVAL);
        while (schedule->interval_ns <= now_ns)
            schedule->interval_ns += tracer->config->interval_ns;
    }
    if (err || status->end != RUN_GOING)
        return err;

    err = follow_upkeep(&tracer->targets) ?: describe_scripts(tracer);
    if (now_ns >= schedule->status_ns) {
        schedule->status_ns = now_ns + STATUS_EVERY_NS;
        watch_overhead(tracer, schedule);
        status_refresh(tracer, false);
    }
    if (follow_done(&tracer->targets))
        status->end = RUN_TARGET_EXIT;
    status->elapsed_ns = now_ns - status->start_ns;
    return err ? err : tracer->observer->tick(tracer->observer->context, status);
}

static int loop(struct tracer *tracer)
{
    const struct run_config *config = tracer->config;
    uint64_t start_ns = tracer->status.start_ns;
    struct schedule schedule = {
        .end_ns = config->duration_ns ? start_ns + config->duration_ns : UINT64_MAX,
        .interval_ns = config->interval_ns ? start_ns + config->interval_ns : UINT64_MAX,
        .status_ns = start_ns + STATUS_EVERY_NS,
        .within_limit_ns = start_ns,
    };
    int err = 0;

    while (!err && tracer->status.end == RUN_GOING)
        err = turn(tracer, &schedule);
    return err;
}

/* A program that began before the enable flag was cleared may not have finished. */
static int drain_the_rest(struct tracer *tracer)
{
    uint64_t counters[COUNTER_COUNT];
    int err = 0;

    for (int waits = 0; !err && waits < STRAGGLER_WAITS; waits++) {
        err = drain(tracer, clock_now_ns());
        maps_counters(tracer->maps, counters);
        if (counters[COUNTER_SENT] <= events_received(tracer->events))
            break;
        usleep(STRAGGLER_WAIT_US);
    }
    return err;
}

static int finish(struct tracer *tracer, int err)
{
    struct run_status *status = &tracer->status;
    int stopped = events_activate(tracer->events, false);

    tracer->stop_ns = clock_now_ns();
    if (!err)
        err = stopped ? stopped : drain_the_rest(tracer);
    if (err)
        status->end = err == -EPIPE ? RUN_OUTPUT_CLOSED : RUN_FAILED;
    /* The report's own work may record other errors on the way. */
    char *cause = err && err != -EPIPE ? strdup(error_text()) : NULL;

    follow_conclude(&tracer->targets);
    status_conclude(tracer);
    if (status->end == RUN_OVERHEAD)
        targets_detach(&tracer->targets);
    if (tracer->targets.launch)
        status->command_ended = launch_ended(
            tracer->targets.launch, status->end == RUN_TARGET_EXIT ? COMMAND_EXIT_WAIT_MS : 0,
            &status->command_status);
    int reported = report(tracer, REPORT_FINAL);
    if (cause)
        error_record("%s", cause);
    free(cause);
    err = err && err != -EPIPE ? err : reported;
    return err == -EPIPE ? 0 : err;
}

/* The maps that user space writes to must exist before any program that a later target needs. */
static int prepare(struct tracer *tracer)
{
    static const enum map_id written[] = {MAP_CONTROL, MAP_COUNTERS, MAP_PROCESSES, MAP_OUTPUT,
                                          MAP_STACK_OUTPUT};

    int err = host_check();
    if (err)
        return err;
    host_raise_limits();
    err = maps_open(&tracer->maps);
    tracer->targets.registry.maps = tracer->maps;
    if (!tracer->mode->planner.plan)
        return err;
    probes_remove_stale();
    for (size_t i = 0; !err && i < ARRAY_SIZE(written); i++) {
        int fd = maps_fd(tracer->maps, written[i]);

        err = fd < 0 ? fd : 0;
    }
    return err;
}

/* The rings come last, since the plan decides their size and takes locked memory too. */
static int start(struct tracer *tracer)
{
    struct run_status *status = &tracer->status;
    int err = prepare(tracer);

    if (!err)
        err = discover_start(&tracer->targets);
    if (!err)
        err = signals_open(&tracer->signal_fd);
    if (!err)
        err = events_open(tracer->maps, &tracer->mode->rings, &tracer->events);
    if (!err)
        err = discover_rescan(&tracer->targets);
    if (!err && tracer->mode->begin)
        err = tracer->mode->begin(tracer->mode->planner.state);
    if (!err)
        err = describe_scripts(tracer);
    if (err)
        return err;
    if (host_sees_initial_pids())
        attach_mark(&tracer->targets, getpid(), PROCESS_IGNORED);
    features_log();
    overhead_start(&tracer->overhead, &tracer->targets.processes, tracer->mode->rings.stack_bytes);
    status->start_ns = tracer->targets.retired_ns = clock_now_ns();
    status->start_wall_ns = clock_read_ns(CLOCK_REALTIME);
    status_refresh(tracer, false);
    tracer->targets.live = true;
    return events_activate(tracer->events, true);
}

static int rehearse(struct tracer *tracer)
{
    int err = prepare(tracer) ?: discover_start(&tracer->targets);

    if (err)
        return err;
    status_refresh(tracer, false);
    tracer->status.planned_sites = tracer->targets.planned_sites;
    return tracer->observer->live(tracer->observer->context, &tracer->status);
}

/* Linux 4.5 needs the probes gone before the maps that their programs use. */
static void release(struct tracer *tracer)
{
    targets_close(&tracer->targets);
    overhead_close(&tracer->overhead);
    probes_shutdown();
    events_close(tracer->events);
    maps_close(tracer->maps);
    file_close(&tracer->signal_fd);
}

static struct target_selection selection_of(const struct run_config *config)
{
    return (struct target_selection){
        .pids = config->pids,
        .pid_count = config->pid_count,
        .launch = {.command = config->command,
                   .user = config->user,
                   .stdout_to_stderr = config->command_stdout_to_stderr,
                   .wait_ns = config->duration_ns},
        .exe = config->exe,
        .children = config->children,
        .dry_run = config->dry_run,
    };
}

int tracer_run(const struct run_config *config, struct mode *mode,
               const struct run_observer *observer)
{
    struct tracer tracer = {
        .config = config,
        .observer = observer,
        .mode = mode,
        .targets = {.selection = selection_of(config), .planner = &mode->planner},
        .signal_fd = -1,
    };

    mode->tracer = &tracer;
    int err = config->dry_run ? rehearse(&tracer) : start(&tracer);
    if (!err && !config->dry_run) {
        err = observer->live(observer->context, &tracer.status);
        if (tracer.targets.launch)
            launch_release(tracer.targets.launch);
        err = finish(&tracer, err ? err : loop(&tracer));
    }
    release(&tracer);
    mode->tracer = NULL;
    return err;
}
