/* Reports the calls that took long, with their stacks and their time on a CPU. */
#include "compat/kernel/host.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "core/modes/advice.h"
#include "core/modes/arguments.h"
#include "core/modes/call_stacks.h"
#include "core/modes/methods.h"
#include "core/modes/modes.h"
#include "core/modes/running_calls.h"
#include "probes/perf/cpu_time.h"
#include "probes/plan/function.h"
#include "probes/plan/usdt.h"

#define RING_BYTES (2 << 20)
#define STACK_RING_BYTES (16 << 20)
#define MAX_THREADS_KNOWN 65536

struct slow {
    struct mode mode;
    void *context;
    const struct slow_trace *trace;
    struct cpu_watch *cpu;
    struct methods methods;
    bool saw_wanted; /* a slow call of a method that a pattern matches */
    struct argument_texts texts;
    uint64_t swept_drops, swept_ns;
    struct table tids; /* inside a pid namespace: BPF's id of a thread -> ours */
};

/* Go's strings take more words, and only a plan tells whether a function is Go's. */
static int plan_functions(const struct slow_trace *trace, struct space *space, struct plan *plan)
{
    struct function_request request = {.specs = trace->functions,
                                       .count = trace->function_count,
                                       .timed = true,
                                       .bare_is_kernel = true,
                                       .arguments = arguments_words(&trace->arguments, false)};
    unsigned go_words = arguments_words(&trace->arguments, true);
    int err = function_plan(plan, space, &request);
    bool has_go = false;

    for (size_t i = 0; i < plan->count; i++)
        has_go |= plan->sites[i].in_coroutine;
    if (err || !has_go || go_words == request.arguments)
        return advice_on_functions(err, space, request.specs, request.count, true);
    if (go_words > SLOW_MAX_ARGUMENTS)
        return error_set(E2BIG,
                         "these arguments take %u words, since a Go string takes two, and "
                         "%d can be read; name fewer",
                         go_words, SLOW_MAX_ARGUMENTS);
    plan->count = 0;
    request.arguments = go_words;
    return function_plan(plan, space, &request);
}

/* Only an interpreter whose frames are probed can tell which call a return belongs to. */
static int plan_methods(const struct runtime *runtime, struct tracee *tracee, struct plan *plan)
{
    size_t first = plan->count;
    int err = runtime->check_calls ? runtime->plan_calls(tracee, true, plan) : 0;

    return err || (plan->count > first && plan->sites[first].frame.address.present)
               ? err
               : advice_on_runtime(runtime, tracee);
}

static int plan_slow(void *state, const struct runtime *runtime, struct tracee *tracee,
                     struct plan *plan, struct program_settings *settings)
{
    struct slow *slow = state;
    const struct slow_trace *trace = slow->trace;
    int err = plan_functions(trace, tracee->space, plan);

    for (size_t i = 0; !err && i < trace->span_count; i++) {
        struct plan begin = {0};

        err = usdt_plan_count(&begin, tracee->space, text_intern(trace->spans[i], strcspn(trace->spans[i], ",")))
                  ?: advice_on_probes(tracee->space, &begin, 0)
                  ?: usdt_plan_span(plan, tracee->space, trace->spans[i], trace->arguments.count);
        plan_clear(&begin);
    }
    arguments_plan(&trace->arguments, plan);
    if (!err && runtime)
        err = plan_methods(runtime, tracee, plan);
    slow->mode.is_urgent |= runtime != NULL;
    /* Only the scheduler's switches tell whether a thread's CPU time is that of one coroutine. */
    return !err && trace->cpu ? function_plan_scheduler(plan, &settings->notes_threads) : err;
}

static int watch_process(void *state, struct process *process)
{
    struct slow *slow = state;

    if (!slow->cpu) {
        int err = cpu_watch_open(&slow->cpu);

        if (err)
            return err;
        slow->mode.fd = cpu_watch_fd(slow->cpu);
    }
    return cpu_watch_add(slow->cpu, process);
}

static int poll_watch(void *state)
{
    struct slow *slow = state;

    if (slow->cpu)
        cpu_watch_drain(slow->cpu);
    return 0;
}

static const char *measure_cpu(struct slow *slow, struct slow_call *call)
{
    if (!call->source.tid)
        return "the thread is outside this pid namespace";
    if (!slow->cpu || !cpu_watch_between(slow->cpu, call->source.tid, call->start_ns,
                                         call->start_ns + call->duration_ns, &call->on_cpu_ns))
        return "the records of the thread's context switches were lost";
    return NULL;
}

static const char *why_cpu_is_unknown(const struct slow_record *record,
                                      const struct deployment *deployment)
{
    if (record->entry_tid != record->header.tid)
        return "the goroutine changed threads";
    if (!deployment->settings.notes_threads || record->shared_ns > record->start_ns)
        return "other goroutines ran on its thread meanwhile";
    return NULL;
}

static void note_thread(struct slow *slow, uint32_t initial_tid, pid_t tid)
{
    if (table_count(&slow->tids) >= MAX_THREADS_KNOWN)
        table_remove(&slow->tids, table_first(&slow->tids));

    pid_t *known = table_put(&slow->tids, &initial_tid, sizeof(initial_tid), sizeof(*known));
    if (known)
        *known = tid;
}

/* NULL for a method that no pattern matches. BPF then passes its later calls by. */
static const char *name_call(struct slow *slow, struct target *target, const struct site *site,
                             const uint64_t parts[RECORD_STRINGS])
{
    if (!site_names_methods(site))
        return site->label;

    const char *name = methods_name(&slow->methods, slow->mode.tracer, target, parts);
    if (methods_match(&slow->methods, name)) {
        slow->saw_wanted = true;
        return name;
    }
    maps_update(tracer_maps(slow->mode.tracer), MAP_SCOPES,
                &(struct state_key){target->tgid, LABEL_UNWANTED, parts[0], parts[1]},
                &(struct scope){0});
    return NULL;
}

static void restore_popped_frame(const char *name, struct stack *stack)
{
    if (!stack_push_name(stack, FRAME_SCRIPT, name))
        return;

    struct frame own = stack->frames[stack->depth - 1];
    memmove(stack->frames + 1, stack->frames, (stack->depth - 1) * sizeof(own));
    stack->frames[0] = own;
}

static int take_record(void *state, struct target *target, const struct deployed_site *deployed,
                       const struct event *event)
{
    struct slow *slow = state;
    struct tracer *tracer = slow->mode.tracer;
    const struct slow_trace *trace = slow->trace;
    struct stack user_stack, kernel_stack;
    struct slow_record record;

    memcpy(&record, event->data, sizeof(record));
    if (!host_sees_initial_pids())
        note_thread(slow, record.header.tid, event->tid);
    if (!deployed)
        return 0;

    const struct site *site = deployed->site;
    const char *comm = text_intern(record.comm, strnlen(record.comm, sizeof(record.comm)));
    struct slow_call call = {.source = {event->pid, event->tid, comm},
                             .function = name_call(slow, target, site, record.name),
                             .is_method = site_names_methods(site),
                             .start_ns = record.start_ns,
                             .duration_ns = record.duration_ns,
                             .coroutine = record.coroutine_id,
                             .has_result = site->args[0].present,
                             .result = record.result};

    if (!call.function)
        return 0;
    arguments_read(tracer_maps(tracer), &trace->arguments, site,
                   &(struct stored_arguments){record.arguments, record.header.tgid,
                                              record.entry_tid, record.arguments_id, true},
                   &slow->texts, &call);
    if (trace->cpu && site->in_coroutine)
        call.cpu_unknown = why_cpu_is_unknown(&record, deployed->deployment);
    if (trace->cpu && !call.cpu_unknown)
        call.cpu_unknown = measure_cpu(slow, &call);
    if (trace->user_stacks) {
        stack_clear(&user_stack);
        if (event->has_user_stack)
            space_unwind(target->space, &event->user_stack, &user_stack);
        if (site->frame.is_popped)
            restore_popped_frame(call.function, &user_stack);
        tracer_losses(tracer)->counts[LOSS_TRUNCATED_STACKS] += user_stack.truncated;
        call.user_stack = &user_stack;
    }
    if (trace->kernel_stacks) {
        call_stack_kernel(tracer_maps(tracer), site, event, &record, &kernel_stack);
        tracer_losses(tracer)->counts[LOSS_TRUNCATED_STACKS] += kernel_stack.truncated;
        call.kernel_stack = &kernel_stack;
    }
    return tracer_delivered(tracer, trace->returned(slow->context, &call));
}

static int take_running(void *state, const struct running_call *open, struct slow_call *call)
{
    struct slow *slow = state;
    const struct slow_entry *entry = open->call;

    if (!(call->function = name_call(slow, open->target, open->site, entry->name)))
        return 0;
    arguments_read(tracer_maps(slow->mode.tracer), &slow->trace->arguments, open->site,
                   &(struct stored_arguments){entry->arguments, open->key->tgid, entry->tid,
                                              entry->arguments_id, false},
                   &slow->texts, call);
    if (slow->trace->cpu)
        call->cpu_unknown = open->site->in_coroutine ? "the goroutine may have changed threads"
                                                     : measure_cpu(slow, call);
    return slow->trace->running(slow->context, call);
}

static int after_records(void *state)
{
    struct slow *slow = state;
    struct tracer *tracer = slow->mode.tracer;
    uint64_t drops = events_dropped(tracer_events(tracer)), now_ns = clock_now_ns();

    if (drops > slow->swept_drops && now_ns > slow->swept_ns + NS_PER_SECOND) {
        slow->swept_drops = drops;
        slow->swept_ns = now_ns;
        return arguments_sweep(tracer_maps(tracer), now_ns - NS_PER_SECOND);
    }
    return methods_check(&slow->methods, tracer);
}

static int forget_names(void *state, struct target *target)
{
    methods_forget(&((struct slow *)state)->methods, target);
    return 0;
}

static const char *explain_silence(const struct slow *slow)
{
    uint64_t counters[COUNTER_COUNT];

    maps_counters(tracer_maps(slow->mode.tracer), counters);
    if (slow->trace->method_count && counters[COUNTER_ENTERED] && !slow->saw_wanted)
        return "methods were called, but none that --method matches took that long; lower the "
               "threshold with -m, or see how they are named with `oldtrace calls`";
    if (counters[COUNTER_LEFT] && !slow->trace->method_count)
        return text_format("all %llu calls were quicker than the threshold; lower it with -m or -u",
                           (unsigned long long)counters[COUNTER_LEFT]);
    if (counters[COUNTER_ENTERED])
        return "no call has returned; trace for longer, or name a function that ends sooner";
    return "no call began meanwhile; trace under load, or name a caller if the function is inlined";
}

static int report(void *state, enum report_kind kind)
{
    struct slow *slow = state;
    int err = running_report(&slow->mode, slow->trace, &slow->tids, take_running);

    if (kind == REPORT_FINAL) {
        slow->mode.silence = explain_silence(slow);
        slow->mode.after_silence = advice_on_silence(slow->mode.tracer);
    }
    return err;
}

int trace_slow(const struct run_config *config, const struct slow_trace *trace,
               const struct run_observer *observer)
{
    struct slow slow = {
        .context = observer->context,
        .trace = trace,
        .methods = {.patterns = trace->methods, .pattern_count = trace->method_count}};
    struct program_settings settings = {.slow = true,
                                        .threshold_ns = trace->threshold_ns,
                                        .stacks = trace->user_stacks || trace->kernel_stacks,
                                        .entry_stacks =
                                            trace->kernel_stacks && call_stack_kernel_needs_entry(),
                                        .scripts = trace->user_stacks,
                                        .map_thread_ids = !host_sees_initial_pids()};

    slow.mode = (struct mode){
        .planner = {.state = &slow,
                    .needs_runtime = trace->method_count,
                    .names_addresses = trace->user_stacks,
                    .settings = settings,
                    .plan = plan_slow,
                    .add = trace->cpu ? watch_process : NULL,
                    .flush = forget_names},
        .rings = {.ring_bytes = trace->user_stacks ? STACK_RING_BYTES : RING_BYTES,
                  .stack_bytes = trace->user_stacks ? run_stack_bytes(config) : 0,
                  .kernel_stacks = trace->kernel_stacks},
        .knows_silence = true,
        .record = take_record,
        .drained = after_records,
        .poll = poll_watch,
        .report = report,
    };
    int err = tracer_run(config, &slow.mode, observer);

    if (slow.cpu)
        cpu_watch_close(slow.cpu);
    methods_clear(&slow.methods);
    table_clear(&slow.tids);
    return err;
}
