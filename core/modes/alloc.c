/* Turns BPF's aggregates and sampled stacks into allocations with names. */
#include <math.h>
#include <sys/param.h>

#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "core/modes/aggregates.h"
#include "core/modes/fp_stacks.h"
#include "core/modes/live_blocks.h"
#include "core/modes/modes.h"
#include "core/targets/attach.h"
#include "core/targets/follow.h"

/* Where BPF aggregates, a stack is sent only if a map is full. */
#define SPARE_RING_BYTES (1 << 20)
/* Every record reserves room for a whole stack. */
#define SAMPLED_RING_BYTES (32 << 20)
#define EXACT_RING_BYTES (64 << 20)

/* With -s, a block cannot be dropped to make room. */
#define MAX_EXACT_BLOCKS (1 << 20)

#define SAMPLES_PER_SECOND 8000
#define PACE_EVERY_NS (50 * NS_PER_MS)
#define MAX_PERIOD (1 << 24)
/* During a long batch, BPF is told this often how much of the ring is free again. */
#define PACE_EVERY_RECORDS 64

struct allocs {
    struct mode mode;
    const struct run_config *config;
    void *context;
    const struct alloc_trace *trace;
    bool adaptive;
    bool needs_hits; /* the estimator cannot take aggregates */
    uint64_t period, paced_ns, paced_records;
    uint64_t stackless, collected_ns; /* at the last early collection */
    struct live_blocks live;
};

struct delivery {
    struct allocs *allocs;
    const struct target *target;
};

static const char *describe_estimate(const struct alloc_trace *trace,
                                     const struct alloc_method *method)
{
    if (method->estimated || (method->sample_bytes && !trace->sample))
        return method->how ? method->how : "from random samples";
    if (trace->sample > 1)
        return text_format("from one allocation in %llu", (unsigned long long)trace->sample);
    return NULL;
}

static void size_rings(struct allocs *allocs, const struct alloc_method *method,
                       const struct program_settings *settings)
{
    const struct targets *targets = tracer_targets(allocs->mode.tracer);
    struct events_config *rings = &allocs->mode.rings;
    size_t ring_bytes = settings->walk_frames                              ? SPARE_RING_BYTES
                        : method->estimated || settings->sample_adaptively ? SAMPLED_RING_BYTES
                                                                           : EXACT_RING_BYTES;

    if (targets->live)
        return;
    if (!targets->traced_count || ring_bytes > rings->ring_bytes)
        rings->ring_bytes = ring_bytes;
    if (method->stack_bytes && !allocs->config->stack_bytes)
        rings->stack_bytes = method->stack_bytes;
}

static int find_libjvm(const char *libjvm, struct tracee *tracee)
{
    const struct module *module = space_find_module(tracee->space, libjvm);

    if (!module)
        return error_set(ENOENT, "process %d has not mapped %s; leave out -j to use the one it has",
                         process_pid(tracee->process), libjvm);
    tracee->module = *module;
    return 0;
}

static int plan_alloc(void *state, const struct runtime *runtime, struct tracee *tracee,
                      struct plan *plan, struct program_settings *settings)
{
    struct allocs *allocs = state;
    const struct alloc_trace *trace = allocs->trace;
    struct alloc_request request = {.exact = trace->sample != 0, .live = trace->begin_live};
    struct alloc_method method = {0};

    if (!runtime->plan_alloc)
        return error_set(ENOTSUP, "%s has no allocation probes; -l c traces its calls of malloc",
                         runtime->name);
    int err = trace->libjvm ? find_libjvm(trace->libjvm, tracee) : 0;
    if (!err)
        err = runtime->plan_alloc(tracee, &request, &method, plan);
    if (err)
        return err;
    method.needs_hits |= method.follows_blocks;
    if (!request.live && runtime->new_estimator &&
        !(tracee->estimator = runtime->new_estimator(tracee)))
        return error_no_memory();
    if (trace->unwind == UNWIND_KERNEL && method.needs_hits)
        log_note("The stacks of %s cannot be walked in the kernel, so they are copied instead.",
                 runtime->name);
    settings->walk_frames =
        !method.needs_hits &&
        (trace->unwind == UNWIND_AUTO ? method.frame_pointers : trace->unwind == UNWIND_KERNEL);
    settings->live = method.follows_blocks;
    allocs->live.tracer = allocs->mode.tracer;
    allocs->live.thins = !request.exact;
    if (request.exact)
        maps_reserve(tracer_maps(allocs->mode.tracer), MAP_BLOCKS, MAX_EXACT_BLOCKS);
    settings->scripts = !settings->walk_frames;
    settings->sample_count = trace->sample;
    settings->sample_adaptively = method.sample_bytes && !request.exact;
    /* Such hits mean nothing without their estimator, which has its own source for the totals. */
    settings->keep_totals = !(method.estimated && method.needs_hits);
    allocs->adaptive |= settings->sample_adaptively;
    allocs->needs_hits |= method.needs_hits;
    allocs->mode.counted = allocs->mode.counted ?: method.counted;
    if (!allocs->mode.estimate)
        allocs->mode.estimate = describe_estimate(trace, &method);
    log_verbose("stacks are %s", settings->walk_frames ? "walked in BPF, by frame pointers"
                                                       : "copied, and unwound in oldtrace");
    size_rings(allocs, &method, settings);
    return 0;
}

static int pass_on(void *context, const struct allocation *allocation)
{
    const struct delivery *delivery = context;
    const struct target *target = delivery->target;
    const struct allocs *allocs = delivery->allocs;
    const struct stack *stack = allocation->stack;

    if (allocation->objects <= 0 && allocation->bytes <= 0)
        return 0;

    struct alloc_sample sample = {
        .source = {target->pid, allocation->hit ? allocation->hit->tid : target->pid, target->comm},
        .root = allocation->class_name ? allocation->class_name : target->comm,
        .stack = stack && (stack->depth || stack->truncated) ? stack : NULL,
        .objects = allocation->objects,
        .bytes = allocation->bytes,
        .objects_variance = allocation->objects_variance,
        .bytes_variance = allocation->bytes_variance};
    tracer_losses(allocs->mode.tracer)->counts[LOSS_TRUNCATED_STACKS] += stack && stack->truncated;
    return allocs->trace->sample_taken(allocs->context, &sample);
}

static int take(struct allocs *allocs, struct target *target, struct allocation *allocation)
{
    struct allocation_sink sink = {pass_on, &(struct delivery){allocs, target}};
    struct estimator *estimator = target->tracee->estimator;

    if (allocs->trace->begin_live)
        return 0;
    if (!estimator || (allocs->needs_hits && !allocation->hit && !estimator->takes_aggregates))
        return pass_on(sink.context, allocation);
    return estimator->add(estimator, allocation, &sink);
}

static int flush(void *state, struct target *target)
{
    struct allocs *allocs = state;
    struct allocation_sink sink = {pass_on, &(struct delivery){allocs, target}};
    bool last = target->died_ns || tracer_stop_ns(allocs->mode.tracer);
    struct estimator *estimator = target->tracee ? target->tracee->estimator : NULL;

    return estimator && estimator->flush ? estimator->flush(estimator, last, &sink) : 0;
}

/*
 * Scales up allocations that were each sampled with the probability 1 / weight (the estimator of
 * Horvitz and Thompson). squares is the sum of the squares of their sizes. One in N is a stratified
 * sample, whose true variance is no more than this.
 */
static void scale_up(struct allocation *allocation, double squares, double weight)
{
    allocation->objects_variance = allocation->objects * weight * (weight - 1);
    allocation->bytes_variance = squares * weight * (weight - 1);
    allocation->objects *= weight;
    allocation->bytes *= weight;
    allocation->extra *= weight;
}

static double one_in_n(const struct allocs *allocs)
{
    return (double)(allocs->trace->sample ?: 1);
}

static int publish_pace(const struct allocs *allocs)
{
    return events_pace(tracer_events(allocs->mode.tracer), allocs->period);
}

static int take_sample(struct allocs *allocs, struct target *target,
                       const struct deployed_site *site, const struct event *event)
{
    struct tracer *tracer = allocs->mode.tracer;
    struct alloc_record record;
    struct stack stack;

    if (!attach_tracee(tracer_targets(tracer), target, site->deployment)) {
        tracer_losses(tracer)->undecoded++;
        return 0;
    }
    memcpy(&record, event->data, sizeof(record));

    struct hit hit = tracer_hit(tracer, site->site, event);
    struct allocation allocation = {.site = site->site,
                                    .kind = hit.args[ALLOC_KIND],
                                    .objects = 1,
                                    .bytes = (double)record.bytes,
                                    .extra = (double)hit.args[ALLOC_EXTRA],
                                    .class_name = *hit.strings[0] ? hit.strings[0] : NULL,
                                    .stack = &stack,
                                    .hit = &hit};
    double weight = fmax(1, (double)record.chance.of / (double)record.chance.in);

    scale_up(&allocation, allocation.bytes * allocation.bytes, weight * one_in_n(allocs));
    stack_clear(&stack);
    if (event->has_user_stack)
        space_unwind(target->space, &event->user_stack, &stack);
    else
        stack.truncated = true;

    return tracer_delivered(tracer, take(allocs, target, &allocation));
}

static int take_record(void *state, struct target *target, const struct deployed_site *site,
                       const struct event *event)
{
    struct allocs *allocs = state;
    int err = !site ? 0
              : site->deployment->settings.live
                  ? live_blocks_record(&allocs->live, target, site->site, event)
                  : take_sample(allocs, target, site, event);

    return err || events_received(tracer_events(allocs->mode.tracer)) % PACE_EVERY_RECORDS
               ? err
               : publish_pace(allocs);
}

static int take_gain(void *state, struct target *target, const struct aggregate_key *key,
                     const struct aggregate *gain)
{
    struct allocs *allocs = state;
    struct tracer *tracer = allocs->mode.tracer;
    const struct deployed_site *site = registry_site(&tracer_targets(tracer)->registry, key->id);
    struct stack stack;

    if (!site || !attach_tracee(tracer_targets(tracer), target, site->deployment)) {
        tracer_losses(tracer)->undecoded += gain->fields[FIELD_OBJECTS];
        return 0;
    }
    struct allocation allocation = {.site = site->site,
                                    .kind = key->parts[PART_KIND],
                                    .objects = (double)gain->fields[FIELD_OBJECTS],
                                    .bytes = (double)gain->fields[FIELD_BYTES],
                                    .extra = (double)gain->fields[FIELD_EXTRA],
                                    .stack = &stack};
    double squares =
        (double)gain->fields[FIELD_SQUARES] +
        (double)gain->fields[FIELD_LARGE_SQUARES] * LARGE_SQUARE_UNIT * LARGE_SQUARE_UNIT;

    scale_up(&allocation, squares, one_in_n(allocs));
    fp_stack_read(tracer_maps(tracer), target->space, key->parts[PART_STACK], &stack);
    stack.truncated |= key->detail;
    return take(allocs, target, &allocation);
}

static int collect(void *state)
{
    struct allocs *allocs = state;

    return aggregates_collect(&allocs->mode, take_gain);
}

/* Steers the sampling period towards a steady rate of records. BPF itself deals with bursts. */
static void steer(struct allocs *allocs, uint64_t records)
{
    uint64_t now_ns = clock_now_ns();

    if (now_ns - allocs->paced_ns >= PACE_EVERY_NS) {
        uint64_t wanted = (now_ns - allocs->paced_ns) * SAMPLES_PER_SECOND / NS_PER_SECOND;
        uint64_t taken = records - allocs->paced_records;

        if (allocs->paced_ns && taken > wanted)
            allocs->period *= 2 * taken / wanted;
        else if (taken < wanted / 4 && allocs->period > 1)
            allocs->period /= 2;
        allocs->period = MAX(MIN(allocs->period, MAX_PERIOD), allocs->live.min_period);
        allocs->paced_ns = now_ns;
        allocs->paced_records = records;
    }
}

/* An estimator names classes from the target's memory, so it cannot wait for the report. */
static int collect_stackless(struct allocs *allocs)
{
    uint64_t counters[COUNTER_COUNT], now_ns = clock_now_ns();

    if (!allocs->needs_hits || now_ns - allocs->collected_ns < PACE_EVERY_NS)
        return 0;
    maps_counters(tracer_maps(allocs->mode.tracer), counters);
    if (counters[COUNTER_STACKLESS] == allocs->stackless)
        return 0;
    allocs->stackless = counters[COUNTER_STACKLESS];
    allocs->collected_ns = now_ns;
    return collect(allocs);
}

static int pace(void *state)
{
    struct allocs *allocs = state;
    struct tracer *tracer = allocs->mode.tracer;

    if (allocs->adaptive)
        steer(allocs, events_received(tracer_events(tracer)));
    return live_blocks_upkeep(&allocs->live) ?: collect_stackless(allocs) ?: publish_pace(allocs);
}

static int take_block(void *state, struct target *target, const struct allocation *allocation)
{
    return pass_on(&(struct delivery){state, target}, allocation);
}

static int report_live(void *state, enum report_kind kind)
{
    struct allocs *allocs = state;
    struct targets *targets = tracer_targets(allocs->mode.tracer);
    bool follows_blocks = false;
    int err = 0;

    /* A runtime's own records are gone with it, so the last interval's report stands. */
    if (kind == REPORT_FINAL && allocs->config->interval_ns && follow_done(targets) &&
        !allocs->needs_hits)
        return 0;
    allocs->trace->begin_live(allocs->context);
    tracer_losses(allocs->mode.tracer)->counts[LOSS_TRUNCATED_STACKS] = 0;
    for (struct target *target = targets->processes.first; !err && target; target = target->next) {
        struct estimator *estimator = target->tracee ? target->tracee->estimator : NULL;

        if (estimator && estimator->list_live &&
            (!target->died_ns || target->pid == targets->first_pid))
            err = estimator->list_live(
                estimator, &(struct allocation_sink){pass_on, &(struct delivery){allocs, target}});
        follows_blocks |= !estimator;
    }
    return err || !follows_blocks || !allocs->live.tracer
               ? err
               : live_blocks_list(&allocs->live, take_block, allocs);
}

int trace_alloc(const struct run_config *config, const struct alloc_trace *trace,
                const struct run_observer *observer)
{
    struct allocs allocs = {
        .config = config, .context = observer->context, .trace = trace, .period = 1};

    allocs.mode = (struct mode){
        .planner = {.state = &allocs,
                    .needs_runtime = true,
                    .runtime = trace->runtime,
                    .takes_native = true,
                    .names_addresses = true,
                    .plans_by_file = trace->sample != 0,
                    .plan = plan_alloc,
                    .collect = collect,
                    .flush = flush},
        .activity = ACTIVITY_ALLOC,
        .rings = {.ring_bytes = SAMPLED_RING_BYTES, .stack_bytes = run_stack_bytes(config)},
        .silence = "the target allocated too little meanwhile; trace it for longer or under load, "
                   "or see every allocation with -s 1",
        .record = take_record,
        .drained = pace,
        .report = trace->begin_live ? report_live : NULL,
    };
    if (trace->sample == 1)
        allocs.mode.silence =
            "the target allocated nothing meanwhile; trace it for longer, or under load";

    int err = tracer_run(config, &allocs.mode, observer);
    live_blocks_clear(&allocs.live);
    return err;
}
