/* Go has no USDT probes, so its runtime's own functions are probed. None gets a uretprobe. */
#include "probes/runtime/go/go.h"

#include <stdlib.h>

#include "compat/util/array.h"
#include "compat/util/error.h"

static bool go_detect(const struct module *module)
{
    return go_binary_suspected(module->file);
}

/* A program that is linked with -linkshared has Go code, but leaves the runtime to a library. */
static bool holds_runtime(const struct module *module)
{
    return go_detect(module) && !elf_file_imports(module->file, "runtime.morestack_noctxt");
}

static int add_copy(struct go_state *state, const struct module *module)
{
    const struct go_binary *binary = go_binary_of(module->file);

    if (!binary)
        return error_set(ENOEXEC,
                         "cannot read the table of Go functions in %s: it is damaged, obfuscated "
                         "or from a Go newer than 1.%d; trace a plain build, or update oldtrace",
                         module->path, GO_NEWEST_KNOWN);

    struct go_copy *copy = array_push(state->copies, state->count);
    if (!copy)
        return error_no_memory();
    *copy = (struct go_copy){.module = *module, .binary = binary};
    log_verbose("%s was built by Go 1.%d%s", module->path, go_binary_version(binary),
                go_binary_version_known(binary) ? "" : ", or another release that is not known");
    return 0;
}

/* Plugins and their host export the runtime's variables, and the loader picks the first one's. */
static void find_hosts(struct go_state *state)
{
    struct go_copy *first_exporter = NULL;

    for (struct go_copy *copy = state->copies; copy < array_end(state->copies, state->count);
         copy++) {
        bool exports = elf_file_export(copy->module.file, "runtime.allgs");

        if (exports && !first_exporter)
            first_exporter = copy;
        copy->host = exports ? first_exporter : copy;
    }
}

int go_state_open(struct tracee *tracee, struct go_state **state)
{
    const struct module *module;
    int error = 0;

    *state = tracee->state = calloc(1, sizeof(**state));
    if (!*state)
        return error_no_memory();
    for (size_t i = 0; !error && tracee->space && (module = space_module(tracee->space, i)); i++) {
        if (holds_runtime(module))
            error = add_copy(*state, module);
    }
    if (!error && !(*state)->count)
        error = add_copy(*state, &tracee->module);
    find_hosts(*state);
    return error;
}

struct operand go_variable(const struct go_copy *go, const struct site *site, uint64_t address)
{
    return operand_global(site->at.address, address + go->host->module.bias - go->module.bias,
                          sizeof(uint64_t));
}

static const char *go_explain_silence(struct tracee *tracee, enum activity activity)
{
    const char *target = tracee->process ? process_getenv(tracee->process, "GOGC") : NULL;

    if (activity == ACTIVITY_ALLOC)
        return "the program allocated nothing, or too little to be sampled; trace it under "
               "load, or see every allocation with -s 1";
    if (activity != ACTIVITY_GC)
        return NULL;
    if (target && strcmp(target, "off") == 0)
        return "the program runs with GOGC=off, so it collects only at its memory limit or on "
               "request; start it without that setting";
    return "Go collects once its heap has doubled, or else every two minutes; trace for longer, "
           "or under load";
}

static void go_release(struct tracee *tracee)
{
    struct go_state *state = tracee->state;

    if (state) {
        free(state->copies);
        table_clear(&state->schedules);
    }
    free(state);
    tracee->state = NULL;
}

const struct runtime runtime_go = {
    .name = "go",
    .detect = go_detect,
    .linked_into_program = true,
    .plan_gc = go_plan_gc,
    .plan_alloc = go_plan_alloc,
    .decode_gc = go_decode_gc,
    .gc_cpu_time = go_gc_cpu_time,
    .new_estimator = go_new_estimator,
    .explain_silence = go_explain_silence,
    .release = go_release,
};
