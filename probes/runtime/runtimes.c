#include "probes/runtime/common/runtime.h"

#include "compat/util/array.h"
#include "compat/util/error.h"

/* In the order of detection: a JVM that embeds Python is taken for Java. */
static const struct runtime *const languages[] = {
    &runtime_go,  &runtime_java,   &runtime_node, &runtime_ruby,
    &runtime_php, &runtime_python, &runtime_perl, &runtime_tcl,
};

const struct runtime *runtime_named(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(languages); i++) {
        if (strcmp(languages[i]->name, name) == 0)
            return languages[i];
    }
    return strcmp(runtime_native.name, name) == 0 ? &runtime_native : NULL;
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
