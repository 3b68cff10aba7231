/* Has each runtime turn the hits of its probes into pauses. */
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "core/modes/modes.h"
#include "core/run/tracer.h"
#include "core/targets/attach.h"

#define RING_BYTES (256 << 10)
/* CPU times cannot be read once a process has exited, so they are read as the run goes on. */
#define CPU_READ_EVERY_NS (100 * NS_PER_MS)
#define CPU_READ_PAUSE_FACTOR 100

struct cpu_times {
    uint64_t total_ns;
    struct collector_time collector;
};

struct gc {
    struct mode mode;
    const struct gc_trace *trace;
    void *context;
    struct event_source source; /* of the record that is being decoded */
    int err;
    struct table cpu_times; /* by pid, as last read */
    uint64_t next_read_ns;
};

static int plan_gc(void *state, const struct runtime *runtime, struct tracee *tracee,
                   struct plan *plan, struct program_settings *settings)
{
    (void)state;
    (void)settings;
    if (!runtime->plan_gc)
        return error_set(ENOENT,
                         "process %d runs %s, which has no collector that oldtrace can trace; try "
                         "'oldtrace calls' or 'oldtrace alloc'",
                         process_pid(tracee->process), runtime->name);
    return runtime->plan_gc(tracee, plan);
}

static void deliver_pause(void *state, const struct pause *pause)
{
    struct gc *gc = state;

    if (!gc->err)
        gc->err =
            tracer_delivered(gc->mode.tracer, gc->trace->pause(gc->context, &gc->source, pause));
}

static int take_record(void *state, struct target *target, const struct deployed_site *site,
                       const struct event *event)
{
    struct gc *gc = state;
    struct tracer *tracer = gc->mode.tracer;
    struct tracee *tracee =
        site ? attach_tracee(tracer_targets(tracer), target, site->deployment) : NULL;

    gc->source = (struct event_source){event->pid, event->tid, target->comm};
    gc->err = 0;
    if (tracee) {
        struct hit hit = tracer_hit(tracer, site->site, event);

        target->runtime->decode_gc(tracee, &hit, &(struct pause_sink){deliver_pause, gc});
    }
    tracer_losses(tracer)->undecoded += site && !tracee;
    return gc->err;
}

static int read_cpu_times(struct gc *gc)
{
    uint64_t begin_ns = clock_now_ns();
    struct table fresh = {0};

    for (const struct target *target = tracer_targets(gc->mode.tracer)->processes.first; target;
         target = target->next) {
        const struct cpu_times *last = table_get(&gc->cpu_times, &target->pid, sizeof(target->pid));
        struct cpu_times now = {0}, *kept;

        if (!target->tracee || !target->runtime || !target->runtime->gc_cpu_time ||
            !target->runtime->gc_cpu_time(target->tracee, &now.collector) ||
            !(now.total_ns = target_cpu_ns(target)))
            continue;
        /* An exec starts the collector's count afresh. */
        if (last && now.total_ns >= last->total_ns &&
            now.collector.cpu_ns >= last->collector.cpu_ns)
            gc->trace->cpu_used(
                gc->context, now.total_ns - last->total_ns,
                (struct collector_time){now.collector.cpu_ns - last->collector.cpu_ns,
                                        now.collector.waiting_ns - last->collector.waiting_ns});
        if (!(kept = table_put(&fresh, &target->pid, sizeof(target->pid), sizeof(*kept)))) {
            table_clear(&fresh);
            return error_no_memory();
        }
        *kept = now;
    }
    table_clear(&gc->cpu_times);
    gc->cpu_times = fresh;
    gc->next_read_ns =
        begin_ns + CPU_READ_EVERY_NS + (clock_now_ns() - begin_ns) * CPU_READ_PAUSE_FACTOR;
    return 0;
}

static int read_cpu_times_if_due(void *state)
{
    struct gc *gc = state;

    return clock_now_ns() < gc->next_read_ns ? 0 : read_cpu_times(gc);
}

static int before_report(void *state, enum report_kind kind)
{
    (void)kind;
    return read_cpu_times(state);
}

int trace_gc(const struct run_config *config, const struct gc_trace *trace,
             const struct run_observer *observer)
{
    struct gc gc = {.trace = trace, .context = observer->context};

    gc.mode = (struct mode){
        .planner = {.state = &gc,
                    .needs_runtime = true,
                    .runtime = trace->runtime,
                    .plan = plan_gc},
        .activity = ACTIVITY_GC,
        .rings = {.ring_bytes = RING_BYTES},
        .silence = "the target collected no garbage meanwhile; trace it for longer, or under load",
        .begin = read_cpu_times_if_due,
        .record = take_record,
        .drained = read_cpu_times_if_due,
        .report = before_report,
    };
    int err = tracer_run(config, &gc.mode, observer);
    table_clear(&gc.cpu_times);
    return err;
}
