/* CPython, by the USDT probes of a build that was configured --with-dtrace. */
#include <inttypes.h>
#include <stdio.h>

#include "compat/util/error.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"

enum {
    GC_START,
    GC_DONE,
};

static const char PROVIDER[] = "python";
static const char BUILD_OPTION[] = "--with-dtrace, such as Debian's, Ubuntu's or Fedora's";

static bool python_detect(const struct module *module)
{
    return usdt_present(module, PROVIDER, "gc__start") ||
           elf_file_export(module->file, "Py_Initialize");
}

/* The N of 3.N, or 0 before 3.11, which was the first to export its version. */
static unsigned minor_version(const struct tracee *tracee)
{
    uint64_t version = 0;

    script_read_constant(tracee, "Py_Version", &version, sizeof(version));
    return version >> 16 & 0xff;
}

static int python_plan_gc(struct tracee *tracee, struct plan *plan)
{
    int err = script_require_probe(tracee, PROVIDER, "gc__start", BUILD_OPTION);

    if (!err)
        err = script_plan_tagged(tracee, PROVIDER, "gc__done", 1, GC_DONE, plan);
    return err ? err : script_plan_tagged(tracee, PROVIDER, "gc__start", 1, GC_START, plan);
}

static void python_decode_gc(struct tracee *tracee, const struct hit *hit,
                             const struct pause_sink *sink)
{
    char description[80];
    struct stage stage;

    if (hit->site->tag == GC_START) {
        stage_begin(tracee, hit, 0, hit->args[0]);
    } else if (stage_end(tracee, hit, 0, &stage)) {
        struct pause pause = pause_between(stage.start_ns, hit->time_ns, description);

        snprintf(description, sizeof(description), "gen %d GC collected %" PRId64 " objects",
                 (int)stage.value, (int64_t)hit->args[0]);
        sink->pause(sink->context, &pause);
    }
}

static int python_plan_calls(struct tracee *tracee, bool timed, struct plan *plan)
{
    struct method_probes probes = {PROVIDER, "function__entry", "function__return", 0, 1};
    unsigned minor = minor_version(tracee);

    /* A later release that has the return probe again is given the benefit of the doubt. */
    if (minor == 12 || minor == 13 ||
        (minor > 13 && !usdt_present(&tracee->module, PROVIDER, probes.leave)))
        return error_set(ENOTSUP,
                         "Python 3.%u does not fire its function probes, however it was built; "
                         "use Python 3.11 or older, or count C functions with --func",
                         minor);
    int err = script_require_probe(tracee, PROVIDER, probes.leave, BUILD_OPTION);
    if (err)
        return err;
    if (minor == 11 && timed)
        return error_set(ENOTSUP, "Python 3.11 reports a function's return but not its entry, so "
                                  "calls cannot be timed; leave out -L to count them, or use "
                                  "Python 3.10 or older");
    if (minor == 11)
        probes.enter = probes.leave;
    return script_plan_methods(tracee, &probes, timed, plan);
}

static const char *python_explain_silence(struct tracee *tracee, enum activity activity)
{
    if (activity == ACTIVITY_GC)
        return "Python collects only while container objects pile up, and never after "
               "gc.disable(); trace for longer, or while the program is busy";
    if (minor_version(tracee) > 11)
        return "Python's function probes have been dead since 3.12; use Python 3.11 or older";
    return "no Python function was called (C functions do not count); trace while the program is "
           "busy, or see its system calls with -S";
}

const struct runtime runtime_python = {
    .name = "python",
    .detect = python_detect,
    .plan_gc = python_plan_gc,
    .plan_calls = python_plan_calls,
    .decode_gc = python_decode_gc,
    .explain_silence = python_explain_silence,
    .release = stages_release,
};
