/* Has each runtime turn the hits of its probes into pauses. */
#include "compat/util/error.h"
#include "core/modes/modes.h"
#include "core/targets/attach.h"

#define RING_BYTES (256 << 10)

struct delivery {
    struct tracer *tracer;
    struct event_source source;
    int err;
};

static int plan_gc(struct tracer *tracer, const struct runtime *runtime, struct tracee *tracee,
                   struct plan *plan, struct program_settings *settings)
{
    (void)tracer;
    (void)settings;
    if (!runtime->plan_gc)
        return error_set(ENOENT,
                         "process %d runs %s, which has no collector that oldtrace can trace; try "
                         "'oldtrace calls' or 'oldtrace alloc'",
                         process_pid(tracee->process), runtime->name);
    return runtime->plan_gc(tracee, plan);
}

static void deliver_pause(void *context, const struct pause *pause)
{
    struct delivery *delivery = context;
    struct tracer *tracer = delivery->tracer;
    const struct gc_trace *trace = tracer->tool->state;

    if (!delivery->err)
        delivery->err = tracer_delivered(
            tracer, trace->pause(tracer->observer->context, &delivery->source, pause));
}

static int take_record(struct tracer *tracer, struct target *target,
                       const struct deployed_site *site, const struct event *event)
{
    struct delivery delivery = {tracer, {event->pid, event->tid, target->comm}, 0};
    struct tracee *tracee = site ? arm_tracee(tracer, target, site->deployment) : NULL;

    if (tracee) {
        struct hit hit = tracer_hit(tracer, site->site, event);

        target->runtime->decode_gc(tracee, &hit, &(struct pause_sink){deliver_pause, &delivery});
    }
    tracer->losses.undecoded += site && !tracee;
    return delivery.err;
}

int trace_gc(const struct run_config *config, const struct gc_trace *trace,
             const struct run_observer *observer)
{
    struct gc_trace state = *trace;
    struct tool tool = {
        .state = &state,
        .activity = ACTIVITY_GC,
        .needs_runtime = true,
        .runtime = trace->runtime,
        .rings = {.ring_bytes = RING_BYTES},
        .silence = "the target collected no garbage meanwhile; trace it for longer, or under load",
        .plan = plan_gc,
        .record = take_record,
    };

    return tracer_run(config, &tool, observer);
}
