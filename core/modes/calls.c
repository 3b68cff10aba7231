/* Counts and times methods, functions, USDT probes and system calls, by name. */
#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "core/modes/aggregates.h"
#include "core/modes/modes.h"
#include "probes/perf/syscalls.h"
#include "probes/plan/function.h"
#include "probes/plan/usdt.h"

#define RING_BYTES (128 << 10)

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

static int plan_calls(void *state, const struct runtime *runtime, struct tracee *tracee,
                      struct plan *plan, struct program_settings *settings)
{
    const struct calls *calls = state;
    const struct calls_trace *trace = calls->trace;
    struct function_request functions = {
        .specs = trace->functions, .count = trace->function_count, .timed = trace->timed};
    int err = 0;

    (void)settings;
    if (runtime && !runtime->plan_calls)
        return error_set(ENOENT,
                         "process %d runs %s, which has no probes for its methods; name functions "
                         "with --func ('oldtrace list' shows them), or count system calls with -S",
                         process_pid(tracee->process), runtime->name);
    if (runtime)
        err = runtime->plan_calls(tracee, trace->timed, plan);
    if (!err && functions.count)
        err = function_plan(plan, tracee->space, &functions);
    for (size_t i = 0; !err && i < trace->usdt_count; i++)
        err = usdt_plan_count(plan, tracee->space, trace->usdts[i]);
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
    row->total.latency = row->latency;
    return row;
}

static void clear_rows(struct table *rows)
{
    for (struct row *row = table_first(rows); row; row = table_next(row))
        free(row->latency);
    table_clear(rows);
}

static const char *name_of(struct tracer *tracer, const struct aggregate_key *key)
{
    if (key->id == AGGREGATE_SYSCALL)
        return syscall_name((long)key->parts[0]);

    const char *class = maps_string(tracer_maps(tracer), key->parts[0]);
    const char *method = maps_string(tracer_maps(tracer), key->parts[1]);
    const char *label = registry_label(&tracer_targets(tracer)->registry, key->id);

    if (*class && *method)
        return text_format("%s.%s", class, method);
    if (*class || *method)
        return *class ? class : method;
    return label && *label ? label : text_format("[unnamed]");
}

static int take_gain(void *state, struct target *target, const struct aggregate_key *key,
                     const struct aggregate *gain)
{
    struct calls *calls = state;
    struct row *row = row_of(calls, name_of(calls->mode.tracer, key));

    (void)target;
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
    struct calls calls = {.config = config, .context = observer->context, .trace = trace};

    calls.mode = (struct mode){
        .planner = {.state = &calls,
                    .needs_runtime = trace->language,
                    .runtime = trace->runtime,
                    .settings = {.timed = trace->timed, .histograms = trace->histograms},
                    .plan = plan_calls,
                    .collect = collect},
        .activity = ACTIVITY_CALLS,
        .rings = {.ring_bytes = RING_BYTES},
        .silence = "the target made no such call meanwhile; trace it for longer, or under load",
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
    free(calls.totals);
    return err;
}
