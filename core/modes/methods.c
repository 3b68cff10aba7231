#include "core/modes/methods.h"

#include <fnmatch.h>

#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "core/targets/attach.h"

#define CHECK_EVERY_NS (250 * NS_PER_MS)
#define CHECK_PAUSE_FACTOR 100

static bool is_string(uint64_t part)
{
    return part <= STRING_NO_ROOM || part & STRING_HASH_BIT;
}

static const char *ask_runtime(struct methods *methods, struct tracer *tracer,
                               struct target *target, const uint64_t parts[RECORD_STRINGS])
{
    struct table *names =
        table_put(&methods->names, &target->pid, sizeof(target->pid), sizeof(*names));
    const char **name =
        names ? table_put(names, parts, RECORD_STRINGS * sizeof(*parts), sizeof(*name)) : NULL;

    if (name && !*name && target->deployment_count &&
        attach_tracee(tracer_targets(tracer), target, target->deployments[0]))
        *name = target->runtime->name_method(target->tracee, parts);
    return name && *name ? *name : text_format("[unreadable]");
}

const char *methods_name(struct methods *methods, struct tracer *tracer, struct target *target,
                         const uint64_t parts[RECORD_STRINGS])
{
    if (!is_string(parts[0]))
        return ask_runtime(methods, tracer, target, parts);

    const char *class = maps_string(tracer_maps(tracer), parts[0]);
    const char *method = maps_string(tracer_maps(tracer), parts[1]);
    if (!*class && !*method && target->runtime && target->runtime->top_level_name)
        return text_format("%s", target->runtime->top_level_name);
    return *class && *method ? text_format("%s.%s", class, method) : *class ? class : method;
}

bool methods_match(const struct methods *methods, const char *name)
{
    for (size_t i = 0; i < methods->pattern_count; i++) {
        /* A backslash is PHP's separator of namespaces. */
        if (strcmp(methods->patterns[i], name) == 0 ||
            fnmatch(methods->patterns[i], name, FNM_NOESCAPE) == 0)
            return true;
    }
    return !methods->pattern_count;
}

int methods_check(struct methods *methods, struct tracer *tracer)
{
    uint64_t begin_ns = clock_now_ns();
    int err = 0;

    if (begin_ns < methods->next_check_ns && !tracer_stop_ns(tracer))
        return 0;
    for (struct target *target = tracer_targets(tracer)->processes.first; !err && target;
         target = target->next) {
        if (target->state != TARGET_TRACED || target->died_ns || !target->deployment_count ||
            !target->deployments[0]->runtime || !target->deployments[0]->runtime->check_calls)
            continue;
        if (attach_tracee(tracer_targets(tracer), target, target->deployments[0]))
            err = target->runtime->check_calls(target->tracee);
    }
    methods->next_check_ns =
        begin_ns + CHECK_EVERY_NS + (clock_now_ns() - begin_ns) * CHECK_PAUSE_FACTOR;
    return err;
}

void methods_forget(struct methods *methods, const struct target *target)
{
    struct table *names = table_get(&methods->names, &target->pid, sizeof(target->pid));

    if (names && target->died_ns) {
        table_clear(names);
        table_remove(&methods->names, names);
    }
}

void methods_clear(struct methods *methods)
{
    for (struct table *names = table_first(&methods->names); names; names = table_next(names))
        table_clear(names);
    table_clear(&methods->names);
}
