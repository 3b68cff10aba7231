#include "probes/runtime/runtimes.h"

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/text.h"

extern const struct runtime runtime_go, runtime_java, runtime_node, runtime_python, runtime_ruby,
    runtime_php, runtime_perl, runtime_tcl, runtime_native;

/* In the order of detection: a JVM that embeds Python is taken for Java. */
static const struct runtime *const languages[] = {
    &runtime_go,  &runtime_java,   &runtime_node, &runtime_ruby,
    &runtime_php, &runtime_python, &runtime_perl, &runtime_tcl,
};

const struct runtime *runtime_of_native_code(void)
{
    return &runtime_native;
}

const struct runtime *runtime_named(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(languages); i++) {
        if (strcmp(languages[i]->name, name) == 0)
            return languages[i];
    }
    return strcmp(runtime_native.name, name) == 0 ? &runtime_native : NULL;
}

static bool can_plan(const struct runtime *runtime, enum activity activity)
{
    return activity == ACTIVITY_GC      ? runtime->plan_gc != NULL
           : activity == ACTIVITY_CALLS ? runtime->plan_calls != NULL
                                        : runtime->plan_alloc != NULL;
}

const char *runtime_names(enum activity activity)
{
    const char *names = "";

    for (size_t i = 0; i <= ARRAY_SIZE(languages); i++) {
        const struct runtime *runtime = i < ARRAY_SIZE(languages) ? languages[i] : &runtime_native;

        if (can_plan(runtime, activity))
            names = text_format("%s%s%s", names, *names ? "|" : "", runtime->name);
    }
    return names;
}

const struct runtime *runtime_in_module(const struct module *module)
{
    for (size_t i = 0; i < ARRAY_SIZE(languages); i++) {
        if (languages[i]->detect(module))
            return languages[i];
    }
    return NULL;
}

static const struct module *module_of(struct space *space, const struct runtime *runtime)
{
    const struct module *module;

    if (runtime == &runtime_native)
        return space_module(space, 0);
    for (size_t i = 0; (module = space_module(space, i)); i++) {
        if (runtime->detect(module))
            return module;
    }
    return NULL;
}

/* The program itself has the first say, then any library. */
static const struct runtime *detect(struct space *space)
{
    const struct module *program = space_module(space, 0);

    for (size_t i = 0; program && i < ARRAY_SIZE(languages); i++) {
        if (languages[i]->detect(program))
            return languages[i];
    }
    for (size_t i = 0; i < ARRAY_SIZE(languages); i++) {
        if (module_of(space, languages[i]))
            return languages[i];
    }
    return NULL;
}

bool runtime_is_awaited(struct process *process)
{
    struct space *space;
    bool awaited = false;

    if (space_open(process, &space))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(languages); i++) {
        const char *launcher = languages[i]->launcher_library;

        awaited |=
            launcher && space_find_module(space, launcher) && !module_of(space, languages[i]);
    }
    space_close(space);
    return awaited;
}

int runtime_find(struct space *space, const struct runtime **runtime, struct tracee *tracee)
{
    struct process *process = space_process(space);
    const struct runtime *found = *runtime ? *runtime : detect(space);
    const struct module *module = found ? module_of(space, found) : NULL;
    pid_t pid = process ? process_pid(process) : 0;

    if (!module && found)
        return error_set(ENOENT, "process %d has no %s runtime mapped; check the pid and -l", pid,
                         found->name);
    if (!module)
        return error_set(ENOENT,
                         "process %d runs no language that oldtrace knows; for native code, use "
                         "'calls --func', 'calls -S', 'slow' or 'alloc'",
                         pid);
    *runtime = found;
    *tracee = (struct tracee){.process = process, .space = space, .module = *module};
    return 0;
}
