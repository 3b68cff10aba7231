/* Turns BPF's sums and sampled stacks into allocations with names. */
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "core/modes/aggregates.h"
#include "core/modes/fp_stacks.h"
#include "core/modes/glimpses.h"
#include "core/modes/modes.h"
#include "core/targets/attach.h"
#include "probes/attach/glimpse.h"

/* Where BPF sums, a stack is only sent if a map is full. */
#define SPARE_RING_BYTES (1 << 20)
#define GLIMPSE_RING_BYTES (4 << 20)
/* Every record reserves room for a whole stack. */
#define SAMPLED_RING_BYTES (32 << 20)
#define EXACT_RING_BYTES (64 << 20)

#define SAMPLES_PER_SECOND 8000
#define PACE_EVERY_NS (50 * NS_PER_MS)
#define LONGEST_PERIOD (1 << 24)

struct allocs {
    const struct alloc_trace *trace;
    bool sampled_by_bytes;
    uint64_t period, paced_ns, paced_records;
    bool glimpsed;
    struct glimpses glimpses;
    struct table walked; /* the stacks of the glimpse that is arriving */
};

/* The key of what is held for a target. It ends after the stack's last frame. */
struct held_key {
    const struct site *site;
    uint64_t kind;
    const char *class_name;
    struct stack stack;
};

struct held {
    double objects, bytes, extra;
};

static const char *describe_estimate(const struct alloc_trace *trace,
                                     const struct alloc_method *method)
{
    if (method->estimated || (method->sample_bytes && !trace->sample))
        return method->how ? method->how : "from samples taken by bytes";
    if (trace->sample > 1)
        return text_format("from one allocation in %llu", (unsigned long long)trace->sample);
    return NULL;
}

static void size_rings(struct tracer *tracer, const struct alloc_method *method,
                       const struct program_settings *settings)
{
    const struct allocs *allocs = tracer->tool->state;
    struct events_config *rings = &tracer->tool->rings;
    size_t summed_bytes = allocs->glimpsed ? GLIMPSE_RING_BYTES : SPARE_RING_BYTES;
    size_t ring_bytes = settings->walk_frames                         ? summed_bytes
                        : method->estimated || settings->sample_bytes ? SAMPLED_RING_BYTES
                                                                      : EXACT_RING_BYTES;

    if (tracer->live)
        return;
    if (!tracer->status.process_count || ring_bytes > rings->ring_bytes)
        rings->ring_bytes = ring_bytes;
    if (method->stack_bytes && !tracer->config->stack_bytes)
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

static int plan_alloc(struct tracer *tracer, const struct runtime *runtime, struct tracee *tracee,
                      struct plan *plan, struct program_settings *settings)
{
    struct allocs *allocs = tracer->tool->state;
    const struct alloc_trace *trace = allocs->trace;
    struct alloc_request request = {.exact = trace->sample != 0};
    struct alloc_method method = {0};

    if (!runtime->plan_alloc)
        return error_set(ENOTSUP, "%s has no allocation probes; -l c traces its calls of malloc",
                         runtime->name);
    if (runtime->note_glimpse && !request.exact && trace->unwind != UNWIND_USER &&
        glimpses_affordable(tracer->config))
        request.most_glimpse_sites = glimpse_most_probes();
    allocs->glimpsed |= request.most_glimpse_sites > 0;
    int err = trace->libjvm && runtime == &runtime_java ? find_libjvm(trace->libjvm, tracee) : 0;
    if (!err)
        err = runtime->plan_alloc(tracee, &request, &method, plan);
    if (err)
        return err;
    if (trace->unwind == UNWIND_KERNEL && method.needs_hits)
        log_note("The stacks of %s cannot be walked in the kernel, so they are copied instead.",
                 runtime->name);
    settings->walk_frames =
        !method.needs_hits &&
        (trace->unwind == UNWIND_AUTO ? method.frame_pointers : trace->unwind == UNWIND_KERNEL);
    settings->sample_count = trace->sample;
    settings->sample_bytes = method.sample_bytes && !request.exact;
    allocs->sampled_by_bytes |= settings->sample_bytes;
    if (!tracer->status.estimate)
        tracer->status.estimate = describe_estimate(trace, &method);
    log_verbose("stacks are %s", settings->walk_frames ? "walked in BPF, by frame pointers"
                                                       : "copied, and unwound in oldtrace");
    size_rings(tracer, &method, settings);
    return 0;
}

static int pass_on(struct tracer *tracer, struct target *target,
                   const struct allocation *allocation)
{
    const struct allocs *allocs = tracer->tool->state;

    if (allocation->objects <= 0)
        return 0;

    struct alloc_sample sample = {
        .source = {target->pid, allocation->hit ? allocation->hit->tid : target->pid, target->comm},
        .root = allocation->class_name ? allocation->class_name : target->comm,
        .stack = allocation->stack,
        .objects = allocation->objects,
        .bytes = allocation->bytes};
    tracer->losses.counts[LOSS_CUT_STACKS] += allocation->stack->cut;
    return allocs->trace->sample_taken(tracer->observer->context, &sample);
}

static int deliver(struct tracer *tracer, struct target *target, struct allocation *allocation)
{
    if (target->runtime->decode_alloc)
        target->runtime->decode_alloc(target->tracee, allocation);
    return pass_on(tracer, target, allocation);
}

/* A runtime that surveys its allocations first gets them all at once, in flush(). */
static int take(struct tracer *tracer, struct target *target, struct allocation *allocation)
{
    const struct stack *stack = allocation->stack;
    struct held_key key;

    if (!target->runtime->survey_alloc)
        return deliver(tracer, target, allocation);
    memset(&key, 0, offsetof(struct held_key, stack.frames));
    key.site = allocation->site;
    key.kind = allocation->kind;
    key.class_name = allocation->class_name;
    key.stack.depth = stack->depth;
    key.stack.cut = stack->cut;
    memcpy(key.stack.frames, stack->frames, stack->depth * sizeof(*stack->frames));

    size_t key_size = (char *)&key.stack.frames[stack->depth] - (char *)&key;
    struct held *held = table_put(&target->held, &key, key_size, sizeof(*held));
    if (!held)
        return error_no_memory();
    held->objects += allocation->objects;
    held->bytes += allocation->bytes;
    held->extra += allocation->extra;
    return 0;
}

static struct allocation allocation_of(const struct held *held, struct held_key *key)
{
    size_t size;
    const void *bytes = table_key(held, &size);

    memcpy(key, bytes, size);
    return (struct allocation){.site = key->site,
                               .kind = key->kind,
                               .extra = held->extra,
                               .objects = held->objects,
                               .bytes = held->bytes,
                               .class_name = key->class_name,
                               .stack = &key->stack};
}

static int take_shares(struct tracer *tracer, struct target *target)
{
    struct stack stack;
    struct allocation allocation = {.stack = &stack};
    int err = 0;

    while (!err && target->tracee && target->runtime->share_alloc &&
           target->runtime->share_alloc(target->tracee, &allocation))
        err = take(tracer, target, &allocation);
    return err;
}

static int pool_again(struct tracer *tracer, struct target *target)
{
    struct held_key key;

    for (struct held *held = table_first(&target->held); held && target->runtime->pool_alloc;
         held = table_next(held)) {
        struct allocation allocation = allocation_of(held, &key);

        target->runtime->pool_alloc(target->tracee, &allocation, true);
        *held = (struct held){allocation.objects, allocation.bytes, allocation.extra};
    }
    return take_shares(tracer, target);
}

static int flush(struct tracer *tracer, struct target *target)
{
    struct allocation allocation;
    struct held_key key;
    int err = pool_again(tracer, target);

    for (struct held *held = table_first(&target->held); held; held = table_next(held)) {
        allocation = allocation_of(held, &key);
        target->runtime->survey_alloc(target->tracee, &allocation);
    }
    for (struct held *held = table_first(&target->held); !err && held; held = table_next(held)) {
        allocation = allocation_of(held, &key);
        err = deliver(tracer, target, &allocation);
    }
    table_clear(&target->held);
    while (!err && target->tracee && target->runtime->settle_alloc &&
           target->runtime->settle_alloc(target->tracee, &allocation))
        err = pass_on(tracer, target, &allocation);
    return err;
}

static struct allocation allocation_at(const struct site *site, const uint64_t sums[SUM_COUNT],
                                       struct stack *stack)
{
    stack->depth = 0;
    stack->cut = false;
    return (struct allocation){.site = site,
                               .objects = (double)sums[SUM_OBJECTS] / (1 << OBJECT_FRACTION_BITS),
                               .bytes = (double)sums[SUM_BYTES],
                               .extra = (double)sums[SUM_EXTRA],
                               .stack = stack};
}

static int take_glimpsed(struct tracer *tracer, struct target *target, const struct site *site,
                         const struct event *event)
{
    struct allocs *allocs = tracer->tool->state;
    struct glimpse_record record;
    struct stack stack;

    memcpy(&record, event->data, sizeof(record));
    walked_stack(&allocs->walked, tracer->maps, target, record.stack, &stack);
    stack.cut |= record.cut;

    struct allocation allocation = {.site = site,
                                    .kind = record.kind,
                                    .objects = 1,
                                    .bytes = (double)record.size,
                                    .stack = &stack};
    return target->runtime->note_glimpse(target->tracee, event->tid, &allocation);
}

static int take_record(struct tracer *tracer, struct target *target,
                       const struct deployed_site *site, const struct event *event)
{
    struct alloc_record record;
    struct stack stack;

    if (!site || !arm_tracee(tracer, target, site->deployment)) {
        tracer->losses.undecoded += site != NULL;
        return 0;
    }
    if (site->site->action == SITE_GLIMPSE)
        return take_glimpsed(tracer, target, site->site, event);
    memcpy(&record, event->data, sizeof(record));

    struct hit hit = tracer_hit(tracer, site->site, event);
    struct allocation allocation = allocation_at(
        site->site, (uint64_t[SUM_COUNT]){record.objects, record.bytes, record.extra}, &stack);
    allocation.kind = hit.args[ALLOC_KIND];
    allocation.class_name = *hit.texts[0] ? hit.texts[0] : NULL;
    allocation.hit = &hit;
    if (event->has_user_stack)
        space_unwind(target->space, &event->user_stack, &stack);
    else
        stack.cut = true;
    return tracer_delivered(tracer, take(tracer, target, &allocation));
}

static int take_gain(struct tracer *tracer, struct target *target, const struct total_key *key,
                     const struct total *gain)
{
    struct allocs *allocs = tracer->tool->state;
    const struct deployed_site *site = registry_site(&tracer->registry, key->id);
    struct stack stack;

    if (!site || !arm_tracee(tracer, target, site->deployment)) {
        tracer->losses.undecoded += gain->sums[SUM_OBJECTS] >> OBJECT_FRACTION_BITS;
        return 0;
    }
    struct allocation allocation = allocation_at(site->site, gain->sums, &stack);
    allocation.class_name = key->parts[0] ? maps_text(tracer->maps, key->parts[0]) : NULL;
    allocation.kind = key->parts[1];
    walked_stack(NULL, tracer->maps, target, key->parts[2], &stack);
    stack.cut |= key->detail;
    if (target->runtime->pool_alloc)
        glimpses_suggest(&allocs->glimpses, key,
                         target->runtime->pool_alloc(target->tracee, &allocation, false));
    return take(tracer, target, &allocation);
}

/* only may be NULL. */
static int collect_from(struct tracer *tracer, const struct target *only)
{
    struct allocs *allocs = tracer->tool->state;
    int err = totals_collect(tracer, only, take_gain);

    table_clear(&allocs->walked);
    for (struct target *target = tracer->roster.first; target && !err; target = target->next)
        err = take_shares(tracer, target);
    return err;
}

static int collect(struct tracer *tracer)
{
    return collect_from(tracer, NULL);
}

/* Steers the bytes between samples towards a steady rate. Bursts are BPF's to deal with. */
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
        allocs->period = allocs->period < LONGEST_PERIOD ? allocs->period : LONGEST_PERIOD;
        allocs->paced_ns = now_ns;
        allocs->paced_records = records;
    }
}

static int pace(struct tracer *tracer)
{
    struct allocs *allocs = tracer->tool->state;

    if (tracer->stopped_ns || !(allocs->sampled_by_bytes || allocs->glimpsed))
        return 0;
    if (allocs->sampled_by_bytes)
        steer(allocs, events_received(tracer->events));

    int err = events_pace(tracer->events, allocs->period);
    return err || !allocs->glimpsed ? err : glimpses_tend(tracer, &allocs->glimpses, collect_from);
}

int trace_alloc(const struct run_config *config, const struct alloc_trace *trace,
                const struct run_observer *observer)
{
    struct allocs allocs = {.trace = trace, .period = 1};
    struct tool tool = {
        .state = &allocs,
        .activity = ACTIVITY_ALLOC,
        .needs_runtime = true,
        .runtime = trace->runtime,
        .takes_native = true,
        .names_addresses = true,
        .rings = {.ring_bytes = SAMPLED_RING_BYTES, .stack_bytes = run_stack_bytes(config)},
        .silence = "the target allocated too little meanwhile; trace it for longer or under load, "
                   "or see every allocation with -s 1",
        .plan = plan_alloc,
        .record = take_record,
        .drained = pace,
        .collect = collect,
        .flush = flush,
    };

    if (trace->sample == 1)
        tool.silence = "the target allocated nothing meanwhile; trace it for longer, or under load";
    int err = tracer_run(config, &tool, observer);
    table_clear(&allocs.walked);
    glimpses_clear(&allocs.glimpses);
    return err;
}
