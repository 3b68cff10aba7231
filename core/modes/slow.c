/* Reports the calls that took long, with their stacks and their time on a CPU. */
#include "compat/kernel/host.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "core/modes/call_stacks.h"
#include "core/modes/modes.h"
#include "core/modes/running_calls.h"
#include "probes/perf/cpu_time.h"
#include "probes/plan/function.h"

#define RING_BYTES (2 << 20)
#define STACK_RING_BYTES (16 << 20)
#define MAX_THREADS_KNOWN 65536

struct slow {
    struct mode mode;
    const struct run_config *config;
    void *context;
    const struct slow_trace *trace;
    struct cpu_watch *cpu;
    struct table tids; /* inside a pid namespace: BPF's id of a thread -> ours */
};

static int plan_slow(void *state, const struct runtime *runtime, struct tracee *tracee,
                     struct plan *plan, struct program_settings *settings)
{
    const struct slow_trace *trace = ((struct slow *)state)->trace;
    struct function_request request = {.specs = trace->functions,
                                       .count = trace->function_count,
                                       .timed = true,
                                       .bare_is_kernel = true,
                                       .arguments = trace->arguments};
    int err = function_plan(plan, tracee->space, &request);

    (void)runtime;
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
        return "the goroutine did not have one thread to itself";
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
                             .function = site->label,
                             .start_ns = record.start_ns,
                             .duration_ns = record.duration_ns,
                             .coroutine = record.coroutine_id,
                             .has_result = site->args[0].present,
                             .result = record.result};

    memcpy(call.arguments, record.arguments, sizeof(call.arguments));
    if (trace->cpu && site->in_coroutine)
        call.cpu_unknown = why_cpu_is_unknown(&record, deployed->deployment);
    if (trace->cpu && !call.cpu_unknown)
        call.cpu_unknown = measure_cpu(slow, &call);
    if (trace->user_stacks) {
        stack_clear(&user_stack);
        if (event->has_user_stack)
            space_unwind(target->space, &event->user_stack, &user_stack);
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

static int take_running(void *state, const struct site *site, struct slow_call *call)
{
    struct slow *slow = state;

    if (slow->trace->cpu)
        call->cpu_unknown =
            site->in_coroutine ? "the goroutine may have changed threads" : measure_cpu(slow, call);
    return slow->trace->running(slow->context, call);
}

static const char *explain_silence(const struct tracer *tracer)
{
    uint64_t counters[COUNTER_COUNT];

    maps_counters(tracer_maps(tracer), counters);
    if (counters[COUNTER_LEFT])
        return text_format("all %llu calls were quicker than the threshold; lower it with -m or -u",
                           (unsigned long long)counters[COUNTER_LEFT]);
    if (counters[COUNTER_ENTERED])
        return "no call has returned; trace for longer, or name a function that ends sooner";
    return "no call began meanwhile; trace under load, or name a caller if the function is inlined";
}

static int report(void *state, enum report_kind kind)
{
    struct slow *slow = state;
    int err = running_report(&slow->mode, slow->trace, run_stack_bytes(slow->config), &slow->tids,
                             take_running);

    if (kind == REPORT_FINAL)
        slow->mode.silence = explain_silence(slow->mode.tracer);
    return err;
}

int trace_slow(const struct run_config *config, const struct slow_trace *trace,
               const struct run_observer *observer)
{
    struct slow slow = {.config = config, .context = observer->context, .trace = trace};
    struct program_settings settings = {.slow = true,
                                        .threshold_ns = trace->threshold_ns,
                                        .stacks = trace->user_stacks || trace->kernel_stacks,
                                        .entry_stacks =
                                            trace->kernel_stacks && call_stack_kernel_needs_entry(),
                                        .scripts = trace->user_stacks,
                                        .map_thread_ids = !host_sees_initial_pids()};

    slow.mode = (struct mode){
        .planner = {.state = &slow,
                    .names_addresses = trace->user_stacks,
                    .settings = settings,
                    .plan = plan_slow,
                    .add = trace->cpu ? watch_process : NULL},
        .rings = {.ring_bytes = trace->user_stacks ? STACK_RING_BYTES : RING_BYTES,
                  .stack_bytes = trace->user_stacks ? run_stack_bytes(config) : 0,
                  .kernel_stacks = trace->kernel_stacks},
        .record = take_record,
        .poll = poll_watch,
        .report = report,
    };
    int err = tracer_run(config, &slow.mode, observer);

    if (slow.cpu)
        cpu_watch_close(slow.cpu);
    table_clear(&slow.tids);
    return err;
}
