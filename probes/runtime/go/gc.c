/*
 * Stops of the world. Every one, for whatever reason, goes through stopTheWorldWithSema and
 * startTheWorldWithSema. Since Go 1.21 the first gets the reason as a number. Before that,
 * stopTheWorld gets it as a string, and the collector's own stops are told by what they run.
 */
#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/runtime/go/go.h"
#include "symbolize/go/variables.h"

#define STOP "runtime.stopTheWorldWithSema"
#define START "runtime.startTheWorldWithSema"
#define SWEEP_TERMINATION "GC sweep termination"
#define MARK_TERMINATION "GC mark termination"

enum tag {
    TAG_REASON,
    TAG_STOPPING,
    TAG_STOPPED,
    TAG_SWEEP_TERMINATION,
    TAG_MARK_TERMINATION,
    TAG_STARTED,
};

static bool is_text(const char *text, const char *wanted)
{
    return text && strcmp(text, wanted) == 0;
}

/* Tags the sites that were just added, and drops the operands that nothing reads. */
static int tag_sites(struct plan *plan, int added, enum tag tag)
{
    for (int i = 1; i <= added; i++) {
        struct site *site = &plan->sites[plan->count - i];

        site->tag = tag;
        memset(site->args, 0, sizeof(site->args));
    }
    return added < 0 ? added : 0;
}

static int plan_marker(const struct go_copy *go, struct plan *plan, const char *name, enum tag tag)
{
    struct site *site;
    int error = go_plan_entry(go, plan, name, 0, &site);

    return error ? error : tag_sites(plan, 1, tag);
}

static int plan_old_reasons(const struct go_copy *go, struct plan *plan)
{
    const struct symbol *function = go_binary_function(go->binary, "runtime.stopTheWorld");
    int error = plan_marker(go, plan, "runtime.finishsweep_m", TAG_SWEEP_TERMINATION);

    /* A collection that is not concurrent does both in one pause. */
    if (!error && go_version(go) < 12)
        error = plan_marker(go, plan, "runtime.gcMarkTermination", TAG_MARK_TERMINATION);
    /* The linker drops it from a program that stops the world only to collect. */
    if (error || !function)
        return error;

    /* At its entry a caller may still have to wait its turn; by this call it has the semaphore. */
    int added = go_plan_calls(go, plan, function, "runtime.systemstack");
    error = tag_sites(plan, added, TAG_REASON);
    for (int i = 1; i <= added; i++)
        for (unsigned word = 0; word < 2; word++)
            plan->sites[plan->count - i].args[word] = go_stack_argument(word);
    return error;
}

static int plan_stop(const struct go_copy *go, struct plan *plan, bool numbered)
{
    const struct symbol *function;
    struct site *site;
    int error = go_find(go, STOP, &function);

    if (!error)
        error = function_plan_entry(plan, &go->module, function, numbered ? 1 : 0, &site);
    if (error)
        return error;

    struct operand reason = site->args[0];
    tag_sites(plan, 1, TAG_STOPPING);
    if (numbered)
        site->args[0] = reason;
    /* A single step on the return would take longer than many a whole pause. */
    return tag_sites(plan, go_plan_endings(go, plan, function), TAG_STOPPED);
}

static int plan_start(const struct go_copy *go, struct plan *plan)
{
    const struct symbol *function;
    int added = go_find(go, START, &function);

    if (added)
        return added;
    /* The runtime's own clock stops just before this call, which Go 1.15 made unconditional. */
    if (go_version(go) >= 15)
        added = go_plan_calls(go, plan, function, "runtime.wakep");
    if (added <= 0)
        added = function_plan_returns(plan, &go->module, function);

    int error = tag_sites(plan, added, TAG_STARTED);
    for (int i = 1; i <= added && go->host->mark_times; i++) {
        struct site *site = &plan->sites[plan->count - i];

        for (size_t n = 0; n < GO_MARK_TIMES; n++)
            site->args[n] = go_variable(go, site, go->host->mark_times + n * sizeof(uint64_t));
    }
    return error;
}

static int plan_pauses(struct go_copy *go, struct plan *plan)
{
    int version = go_version(go);

    if (go_find_inliner(go, STOP, NULL) || go_find_inliner(go, START, NULL))
        return error_set(ENOTSUP,
                         "%s has the runtime's stops of the world inlined, so some would be "
                         "missed; build it with -pgo=off",
                         go->module.path);

    if (go->host == go) {
        /* One reason would not do: those for which a goroutine waits include this one too. */
        if (version >= 20)
            go->stop_reasons =
                go_find_strings(go->module.file, MARK_TERMINATION, SWEEP_TERMINATION);
        go->mark_times =
            go_binary_layout(go->host->binary) ? go_find_mark_times(go->module.file) : 0;
    }

    bool numbered = go->host->stop_reasons;
    if (!numbered && version > 20)
        return error_set(ENOEXEC,
                         "cannot find the runtime's reasons for stopping the world in %s; "
                         "oldtrace knows Go 1.%d to 1.%d, in builds that are not obfuscated",
                         go->module.path, GO_OLDEST_KNOWN, GO_NEWEST_KNOWN);
    int error = numbered ? 0 : plan_old_reasons(go, plan);
    if (!error)
        error = plan_stop(go, plan, numbered);
    return error ? error : plan_start(go, plan);
}

int go_plan_gc(struct tracee *tracee, struct plan *plan)
{
    struct go_state *state;
    int error = go_state_open(tracee, &state);

    for (size_t i = 0; !error && i < state->count; i++)
        error = plan_pauses(&state->copies[i], plan);
    return error;
}

/* With --all-pauses, a collector's pause has two rows: only the first tells the time to stop. */
static void report(const struct go_stop *stop, uint64_t end_ns, const struct pause_sink *sink)
{
    const char *phase = is_text(stop->reason, SWEEP_TERMINATION)  ? "GC pause: sweep termination"
                        : is_text(stop->reason, MARK_TERMINATION) ? "GC pause: mark termination"
                                                                  : NULL;
    struct pause pause = {
        .kind = phase ? PAUSE_GC : PAUSE_OTHER,
        .start_ns = stop->start_ns,
        .duration_ns = end_ns - stop->start_ns,
        .description = stop->reason,
        .shown = true,
        .counted = !phase,
        .all_pauses_only = true,
        .reason = stop->reason,
        .to_stop_ns = stop->stopped_ns - stop->start_ns,
    };

    sink->pause(sink->context, &pause);
    if (!phase)
        return;
    pause.description = phase;
    pause.counted = true;
    pause.all_pauses_only = false;
    sink->pause(sink->context, &pause);
}

static const char *reason_for(struct go_copy *go, const struct hit *hit)
{
    const char *reason = go->next_reason;

    go->next_reason = NULL;
    /* With no sign of anything else, it is a mark termination, maybe one that finds more work. */
    if (!hit->site->args[0].present)
        return reason ? reason : MARK_TERMINATION;
    reason = go_string_in_array(go->module.file, go->stop_reasons, (uint8_t)hit->args[0]);
    return reason ? reason : "unknown";
}

/* The collector's own pause counts for one thread. The mark times start from 0 in each cycle. */
static uint64_t collector_time(struct go_copy *go, const struct hit *hit)
{
    bool ends_marking = is_text(go->stop.reason, MARK_TERMINATION);
    uint64_t marked_ns = 0, counted_ns = go->marked_ns;

    if (!ends_marking && !is_text(go->stop.reason, SWEEP_TERMINATION))
        return 0;
    for (size_t i = 0; ends_marking && i < GO_MARK_TIMES; i++)
        marked_ns += hit->args[i];
    go->marked_ns = marked_ns;
    return hit->time_ns - go->stop.start_ns + marked_ns - (marked_ns < counted_ns ? 0 : counted_ns);
}

void go_decode_gc(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink)
{
    struct go_state *state = tracee->state;
    const struct go_copy *copy = state->copies, *end = copy + state->count;

    while (copy < end && copy->module.file != hit->site->at.module.file)
        copy++;
    if (copy == end)
        return;

    struct go_copy *go = copy->host;
    switch ((enum tag)hit->site->tag) {
    case TAG_REASON:
        go->next_reason =
            go_string_at(copy->module.file, hit->args[0] - copy->module.bias, hit->args[1]);
        if (!go->next_reason)
            go->next_reason = "unknown";
        break;
    case TAG_STOPPING:
        go->stop = (struct go_stop){.start_ns = hit->time_ns, .reason = reason_for(go, hit)};
        break;
    case TAG_STOPPED:
        go->stop.stopped_ns = hit->time_ns;
        break;
    case TAG_SWEEP_TERMINATION:
        go->stop.reason = SWEEP_TERMINATION;
        break;
    case TAG_MARK_TERMINATION:
        go->stop.reason = MARK_TERMINATION;
        break;
    case TAG_STARTED:
        /* A pause that began before tracing did has no known length. */
        if (go->stop.start_ns && go->stop.stopped_ns) {
            report(&go->stop, hit->time_ns, sink);
            state->collector_wall_ns += collector_time(go, hit);
        }
        go->stop = (struct go_stop){0};
        break;
    }
}
