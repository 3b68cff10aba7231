/* Counts and times methods, functions, USDT probes and system calls, by name. */
#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "core/modes/advice.h"
#include "core/modes/aggregates.h"
#include "core/modes/methods.h"
#include "core/modes/modes.h"
#include "probes/perf/syscalls.h"
#include "probes/plan/function.h"
#include "probes/plan/usdt.h"

#define RING_BYTES (128 << 10)
/* Room for the first calls of thousands of methods at once. */
#define NAMING_RING_BYTES (1 << 20)

struct row {
    struct call_total total;
    struct histogram *latency;
};

struct calls {
    struct mode mode;
    const struct run_config *config;
    void *context;
    const struct calls_trace *trace;
    struct table rows, reported; /* by name */
    struct methods methods;
    struct table lone_probes; /* the labels of the USDT probes that are only counted */
    struct call_total *totals;
    bool syscalls_in_bpf;
    struct syscall_watch *watch;
    bool out_of_memory;
};

static int plan_syscalls(struct plan *plan, bool timed)
{
    static const char *const tracepoints[] = {"raw_syscalls/sys_enter", "raw_syscalls/sys_exit"};

    for (int leave = 0; leave <= timed; leave++) {
        struct site *site = plan_add(plan);

        if (!site)
            return error_no_memory();
        site->at.kind = PROBE_TRACEPOINT;
        site->action = leave ? SITE_METHOD_LEAVE : SITE_METHOD_ENTER;
        site->at.kernel_name = tracepoints[leave];
    }
    return 0;
}

static int plan_usdt(struct calls *calls, struct space *space, const char *spec, struct plan *plan)
{
    size_t first = plan->count;

    if (strchr(spec, ',')) {
        int err = usdt_plan_span(plan, space, spec, 0);

        if (!calls->trace->timed)
            plan_count_only(plan, first);
        return err;
    }

    int err = usdt_plan_count(plan, space, spec) ?: advice_on_probes(space, plan, first);
    for (size_t i = first; !err && i < plan->count; i++)
        err = table_put(&calls->lone_probes, &plan->sites[i].label, sizeof(char *), 0)
                  ? 0
                  : error_no_memory();
    return err;
}

static int plan_calls(void *state, const struct runtime *runtime, struct tracee *tracee,
                      struct plan *plan, struct program_settings *settings)
{
    struct calls *calls = state;
    const struct calls_trace *trace = calls->trace;
    struct function_request functions = {
        .specs = trace->functions, .count = trace->function_count, .timed = trace->timed};
    int err = 0;

    (void)settings;
    if (runtime)
        err = runtime->plan_calls ? runtime->plan_calls(tracee, trace->timed, plan)
                                  : advice_on_runtime(runtime, tracee);
    if (runtime && runtime->name_method) {
        calls->mode.is_urgent = true;
        calls->mode.rings.ring_bytes = NAMING_RING_BYTES;
    }
    if (!err && functions.count)
        err = advice_on_functions(function_plan(plan, tracee->space, &functions), tracee->space,
                                  functions.specs, functions.count, false);
    for (size_t i = 0; !err && i < trace->usdt_count; i++)
        err = plan_usdt(calls, tracee->space, trace->usdts[i], plan);
    if (!err && calls->syscalls_in_bpf)
        err = plan_syscalls(plan, trace->timed);
    return err;
}

static struct row *row_of(struct calls *calls, const char *name)
{
    struct row *row = table_put(&calls->rows, &name, sizeof(name), sizeof(*row));

    if (row && calls->trace->histograms && !row->latency)
        row->latency = calloc(1, sizeof(*row->latency));
    if (!row || (calls->trace->histograms && !row->latency)) {
        calls->out_of_memory = true;
        return NULL;
    }
    row->total.name = name;
    row->total.untimed = table_get(&calls->lone_probes, &name, sizeof(name));
    row->total.latency = row->total.untimed ? NULL : row->latency;
    return row;
}

static void clear_rows(struct table *rows)
{
    for (struct row *row = table_first(rows); row; row = table_next(row))
        free(row->latency);
    table_clear(rows);
}

/* NULL for a method that no pattern matches. */
static const char *name_of(struct calls *calls, struct target *target,
                           const struct aggregate_key *key)
{
    struct tracer *tracer = calls->mode.tracer;

    if (key->id == AGGREGATE_SYSCALL)
        return syscall_name((long)key->parts[0]);

    const char *label = registry_label(&tracer_targets(tracer)->registry, key->id);
    if (label && *label)
        return label;

    const char *method = methods_name(&calls->methods, tracer, target, key->parts);
    return !methods_match(&calls->methods, method) ? NULL
           : *method                               ? method
                                                   : text_format("[unnamed]");
}

static int learn_name(void *state, struct target *target, const struct deployed_site *site,
                      const struct event *event)
{
    struct calls *calls = state;
    struct method_record record;

    memcpy(&record, event->data, sizeof(record));
    if (site)
        methods_name(&calls->methods, calls->mode.tracer, target, record.parts);
    return 0;
}

static int forget_names(void *state, struct target *target)
{
    methods_forget(&((struct calls *)state)->methods, target);
    return 0;
}

static int check_methods(void *state)
{
    struct calls *calls = state;

    return methods_check(&calls->methods, calls->mode.tracer);
}

static int take_gain(void *state, struct target *target, const struct aggregate_key *key,
                     const struct aggregate *gain)
{
    struct calls *calls = state;
    const char *name = name_of(calls, target, key);
    struct row *row = name ? row_of(calls, name) : NULL;

    calls->mode.unwanted_events += name ? 0 : gain->fields[FIELD_CALLS];
    if (!name)
        return 0;
    if (!row)
        return error_no_memory();
    row->total.calls += gain->fields[FIELD_CALLS];
    row->total.time_ns += gain->fields[FIELD_TIME];
    row->total.self_ns += gain->fields[FIELD_SELF_TIME];
    if (key->detail && gain->fields[FIELD_RETURNS])
        histogram_add_bucket(row->latency, key->detail - 1, gain->fields[FIELD_RETURNS], gain->max);
    return 0;
}

static int collect(void *state)
{
    struct calls *calls = state;

    return aggregates_collect(&calls->mode, take_gain);
}

static void syscall_entered(void *context, long number)
{
    struct calls *calls = context;
    struct row *row = row_of(calls, syscall_name(number));

    if (row)
        row->total.calls++;
    tracer_delivered(calls->mode.tracer, 0);
    tracer_count_perf_hit(calls->mode.tracer);
}

static void syscall_returned(void *context, long number, uint64_t duration_ns)
{
    struct calls *calls = context;
    struct row *row = row_of(calls, syscall_name(number));

    tracer_count_perf_hit(calls->mode.tracer);
    if (!row)
        return;
    row->total.time_ns += duration_ns;
    row->total.self_ns += duration_ns;
    if (row->latency)
        histogram_add(row->latency, duration_ns);
}

static int watch_process(void *state, struct process *process)
{
    struct calls *calls = state;

    if (!calls->watch) {
        int err = syscall_watch_open(calls->trace->timed, calls->config->children, &calls->watch);

        if (err)
            return err;
        calls->mode.fd = syscall_watch_fd(calls->watch);
    }
    return syscall_watch_add(calls->watch, process);
}

static int poll_watch(void *state)
{
    struct calls *calls = state;
    struct tracer *tracer = calls->mode.tracer;

    if (!calls->watch)
        return 0;
    if (tracer_stop_ns(tracer))
        syscall_watch_stop(calls->watch);
    syscall_watch_drain(calls->watch, tracer_start_ns(tracer),
                        &(struct syscall_sink){syscall_entered, syscall_returned, calls});
    tracer_losses(tracer)->lost_elsewhere = syscall_watch_lost(calls->watch);
    return calls->out_of_memory ? error_no_memory() : 0;
}

static int report(void *state, enum report_kind kind)
{
    struct calls *calls = state;
    size_t count = 0;

    calls->mode.after_silence = advice_on_silence(calls->mode.tracer);
    if ((calls->mode.knows_silence = calls->mode.unwanted_events))
        calls->mode.silence = "methods were called, but none that --method matches; without it, "
                              "`calls` shows how they are named";
    /* The last report's rows had to outlive it. */
    clear_rows(&calls->reported);
    free(calls->totals);
    calls->totals = calloc(table_count(&calls->rows) + 1, sizeof(*calls->totals));
    if (!calls->totals)
        return error_no_memory();
    for (struct row *row = table_first(&calls->rows); row; row = table_next(row))
        calls->totals[count++] = row->total;
    if (kind == REPORT_INTERVAL) {
        calls->reported = calls->rows;
        calls->rows = (struct table){0};
    }
    return calls->trace->table(calls->context, calls->totals, count);
}

int trace_calls(const struct run_config *config, const struct calls_trace *trace,
                const struct run_observer *observer)
{
    struct calls calls = {
        .config = config,
        .context = observer->context,
        .trace = trace,
        .methods = {.patterns = trace->methods, .pattern_count = trace->method_count}};

    calls.mode = (struct mode){
        .planner = {.state = &calls,
                    .needs_runtime = trace->language,
                    .runtime = trace->runtime,
                    .settings = {.timed = trace->timed, .histograms = trace->histograms},
                    .plan = plan_calls,
                    .collect = collect,
                    .flush = forget_names},
        .activity = ACTIVITY_CALLS,
        .rings = {.ring_bytes = RING_BYTES},
        .silence = "the target made no such call meanwhile; trace it for longer, or under load",
        .record = learn_name,
        .drained = check_methods,
        .report = report,
    };
    /* A tracepoint program sees the whole host, so it must know every target's id beforehand. */
    calls.syscalls_in_bpf = trace->syscalls && !config->children && host_sees_initial_pids() &&
                            feature_available(FEATURE_TRACEPOINT_PROGRAMS);
    if (trace->syscalls && !calls.syscalls_in_bpf) {
        calls.mode.planner.add = watch_process;
        calls.mode.poll = poll_watch;
    }
    int err = tracer_run(config, &calls.mode, observer);
    if (calls.watch)
        syscall_watch_close(calls.watch);
    clear_rows(&calls.rows);
    clear_rows(&calls.reported);
    methods_clear(&calls.methods);
    table_clear(&calls.lone_probes);
    free(calls.totals);
    return err;
}
