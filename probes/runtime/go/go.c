/* Go has no USDT probes, so its runtime's own functions are probed. None gets a uretprobe. */
#include "probes/runtime/go/go.h"

#include <stdlib.h>

#include "compat/util/error.h"

int go_state_get(struct tracee *tracee, struct go_state **state)
{
    const struct go_binary *binary = go_binary_of(tracee->module.file);

    if (!binary)
        return error_set(ENOEXEC,
                         "cannot read the table of Go functions in %s: it is damaged, obfuscated "
                         "or from a Go newer than 1.%d; trace a plain build, or update oldtrace",
                         tracee->module.path, GO_NEWEST_KNOWN);
    if (!tracee->state)
        tracee->state = calloc(1, sizeof(**state));
    if (!tracee->state)
        return error_no_memory();
    *state = tracee->state;
    (*state)->module = &tracee->module;
    (*state)->binary = binary;
    log_verbose("%s was built by Go 1.%d%s", tracee->module.path, go_binary_version(binary),
                go_binary_version_known(binary) ? "" : ", or another release that is not known");
    return 0;
}

static bool go_detect(const struct module *module)
{
    return go_binary_suspected(module->file);
}

static const char *go_explain_silence(struct tracee *tracee, enum activity activity)
{
    const char *target = tracee->process ? process_getenv(tracee->process, "GOGC") : NULL;

    if (activity == ACTIVITY_ALLOC)
        return "the program allocated nothing, or too little to need a new span; trace it under "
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
    free(tracee->state);
    tracee->state = NULL;
}

const struct runtime runtime_go = {
    .name = "go",
    .detect = go_detect,
    .linked_into_program = true,
    .plan_gc = go_plan_gc,
    .plan_alloc = go_plan_alloc,
    .decode_gc = go_decode_gc,
    .explain_silence = go_explain_silence,
    .release = go_release,
};
