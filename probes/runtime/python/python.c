/* CPython. */
#include "probes/runtime/python/python.h"

#include <stdlib.h>

#include "compat/util/error.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/common/frame_calls.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/native/native.h"

enum {
    MAIN_AFTER_HEAD = 8, /* in _PyRuntime.interpreters */
    GIL_LAST_HOLDER = 8,
    MAX_INTERPRETERS = 1024,
};

static const struct method_probes PROBES = {"python", "function__entry", "function__return", 0, 1};

static bool python_detect(const struct module *module)
{
    return usdt_present(module, PROBES.provider, "gc__start") ||
           elf_file_export(module->file, "Py_Initialize");
}

/* From 3.12 the running thread's state is thread-local, but the GIL knows who holds it. */
int python_build_of(struct elf_file *file, struct python_build *build)
{
    const struct python_release *release = &build->release;
    const struct symbol *runtime = elf_file_export(file, "_PyRuntime");
    const struct symbol *getter = elf_file_export(file, "_PyThreadState_UncheckedGet");
    int err = python_release_find(file, &build->release);

    if (err)
        return err;
    if (release->minor >= 12 && runtime) {
        int32_t main = release->runtime.interpreters + MAIN_AFTER_HEAD;

        build->interpreter = (struct access_path){runtime->address, 1, {main}};
        build->thread = (struct access_path){
            runtime->address, 3, {main, release->interpreter.gil, GIL_LAST_HOLDER}};
        return 0;
    }
    if (release->minor < 12 && getter && access_path_of(file, getter->address, &build->thread) &&
        build->thread.count == 1)
        return 0;
    return error_set(ENOTSUP, "this Python 3.%d keeps its current thread in an unusual way",
                     release->minor);
}

static bool has_jit(const struct tracee *tracee)
{
    static const char SWITCH[] = "PYTHON_JIT";
    const char *setting = process_getenv(tracee->process, SWITCH);
    uint64_t address;
    size_t size;
    const uint8_t *constants = elf_file_section(tracee->module.file, ".rodata", &address, &size);

    return ((setting && *setting && *setting != '0') || frame_calls_has_jit_code(tracee, NULL)) &&
           constants && memmem(constants, size, SWITCH, sizeof(SWITCH));
}

static uint64_t read_word(const struct tracee *tracee, uint64_t address)
{
    uint64_t word;

    return process_read(tracee->process, address, &word, sizeof(word)) ? 0 : word;
}

static bool has_several_gils(const struct tracee *tracee, const struct python_build *build)
{
    const struct python_release *release = &build->release;
    uint64_t head =
        tracee->module.bias + build->interpreter.variable + release->runtime.interpreters;
    uint64_t each = read_word(tracee, head),
             first = read_word(tracee, each + release->interpreter.gil);

    for (int i = 0; each && i < MAX_INTERPRETERS; i++) {
        uint64_t gil = read_word(tracee, each + release->interpreter.gil);

        if (first && gil && gil != first)
            return true;
        each = read_word(tracee, each + release->interpreter.next);
    }
    return false;
}

static int python_check_calls(struct tracee *tracee)
{
    struct python_build build;

    if (!tracee->process || python_build_of(tracee->module.file, &build) ||
        build.release.minor < 12)
        return 0;
    if (has_several_gils(tracee, &build))
        return frame_calls_refuse(tracee, "interpreters that each have a GIL");
    return build.release.minor >= 13 && has_jit(tracee) ? frame_calls_refuse(tracee, "Python's JIT")
                                                        : 0;
}

/* Releases before 3.8 have other structures, but their USDT probes work. */
static int python_plan_calls(struct tracee *tracee, bool timed, struct plan *plan)
{
    if (!elf_file_export(tracee->module.file, "PyCode_NewWithPosOnlyArgs") &&
        !elf_file_export(tracee->module.file, "Py_Version") &&
        usdt_present(&tracee->module, PROBES.provider, PROBES.enter))
        return script_plan_methods(tracee, &PROBES, timed, plan);
    return python_check_calls(tracee)
               ?: frame_calls_plan(tracee, python_find_call_sites, timed, plan);
}

/* An optimised build inlines its allocator for small objects into all its callers. */
static int python_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                             struct alloc_method *method, struct plan *plan)
{
    const char *setting = tracee->process ? process_getenv(tracee->process, "PYTHONMALLOC") : NULL;
    bool has_pools = !setting || strncmp(setting, "malloc", strlen("malloc")) != 0;

    if (request->exact && has_pools)
        return error_set(
            ENOTSUP, "-s needs to see every object, but Python takes small ones from pools that "
                     "no probe can see; leave out -s, or add -l c to see every call of malloc");
    int err = native_plan_below_pools(tracee, request, method, plan);
    if (has_pools)
        method->counted = "the memory that Python takes from malloc and the kernel; small objects "
                          "count only when they make its heap grow";
    return err;
}

static const char *python_explain_silence(struct tracee *tracee, enum activity activity)
{
    (void)tracee;
    if (activity == ACTIVITY_GC)
        return "Python collects only while container objects pile up, and never after "
               "gc.disable(); trace for longer, or while the program is busy";
    if (activity == ACTIVITY_ALLOC)
        return "Python took no new memory meanwhile; trace for longer, or while the program is "
               "busy";
    return "no Python function was called (C functions do not count); trace while the program is "
           "busy, or see its system calls with -S";
}

const struct runtime runtime_python = {
    .name = "python",
    .detect = python_detect,
    .plan_gc = python_plan_gc,
    .plan_calls = python_plan_calls,
    .plan_alloc = python_plan_alloc,
    .check_calls = python_check_calls,
    .decode_gc = python_decode_gc,
    .explain_silence = python_explain_silence,
    .release = stages_release,
};
