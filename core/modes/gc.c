/* Has each runtime turn the hits of its probes into pauses. */
#include "compat/util/error.h"
#include "core/modes/modes.h"
#include "core/run/tracer.h"
#include "core/targets/attach.h"

#define RING_BYTES (256 << 10)

struct gc {
    struct mode mode;
    const struct gc_trace *trace;
    void *context;
    struct event_source source; /* of the record that is being decoded */
    int err;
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
        .record = take_record,
    };
    return tracer_run(config, &gc.mode, observer);
}
