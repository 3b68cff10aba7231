#include "core/modes/advice.h"

#include "compat/util/text.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/runtimes.h"

static const char *advise_on_name(struct space *space, const char *spec, bool is_slow)
{
    const char *colon = strrchr(spec, ':'), *name = colon ? colon + 1 : spec;
    pid_t pid = process_pid(space_process(space));
    const struct runtime *runtime = NULL;
    struct plan probes = {0};
    struct tracee tracee;
    bool is_probe = colon && usdt_plan_count(&probes, space, spec) == 0;

    plan_clear(&probes);
    if (is_probe && is_slow)
        return text_format("%s is a USDT probe, which takes no time; time the span to another with "
                           "`oldtrace slow -p %d --usdt %s,END`",
                           spec, pid, spec);
    if (is_probe)
        return text_format("%s is a USDT probe; count it with `oldtrace calls --usdt %s %d`", spec,
                           spec, pid);
    if (runtime_find(space, &runtime, &tracee) || runtime->linked_into_program)
        return NULL;
    if (runtime->check_calls)
        return text_format("for a %s function, use `oldtrace %s -p %d --method '*%s'`",
                           runtime->name, is_slow ? "slow" : "calls", pid, name);
    return text_format("a %s function cannot be probed by name, but `oldtrace profile --wall %d` "
                       "shows its time",
                       runtime->name, pid);
}

int advice_on_functions(int err, struct space *space, char *const *specs, size_t count,
                        bool is_slow)
{
    if (err != -ENOENT || !space || !space_process(space))
        return err;

    const char *cause = text_format("%s", error_text()), *advice = NULL;
    for (size_t i = 0; !advice && i < count; i++) {
        const char *colon = strrchr(specs[i], ':');

        if (count == 1 || strstr(cause, colon ? colon + 1 : specs[i]))
            advice = advise_on_name(space, specs[i], is_slow);
    }
    /* The advice takes the place of the remedy. */
    return advice ? error_set(ENOENT, "%.*s; %s", (int)strcspn(cause, ";"), cause, advice)
                  : error_set(ENOENT, "%s", cause);
}

int advice_on_runtime(const struct runtime *runtime, const struct tracee *tracee)
{
    pid_t pid = process_pid(tracee->process);

    return error_set(ENOENT,
                     "process %d runs %s, whose methods cannot be traced one by one; `oldtrace "
                     "profile %d` shows where its time goes, and `oldtrace list %d` the functions "
                     "that can be named with --func",
                     pid, runtime->name, pid, pid);
}

int advice_on_probes(struct space *space, const struct plan *plan, size_t first)
{
    const struct runtime *runtime = NULL;
    const char *reason = NULL;
    struct tracee tracee;

    if (runtime_find(space, &runtime, &tracee) || !runtime->explain_disabled_probe)
        return 0;
    for (size_t i = first; i < plan->count; i++) {
        const char *own = runtime->explain_disabled_probe(&tracee, plan->sites[i].label);

        /* A glob may match live probes too. */
        if (!own)
            return 0;
        reason = own;
    }
    return reason ? error_set(ENOTSUP, "%s", reason) : 0;
}

const char *advice_on_silence(struct tracer *tracer)
{
    pid_t pid = tracer_targets(tracer)->first_pid;

    return pid ? text_format(
                     ". `oldtrace stacks %d` shows where its threads are now, and `oldtrace "
                     "profile %d` where they spend their time",
                     pid, pid)
               : "";
}
