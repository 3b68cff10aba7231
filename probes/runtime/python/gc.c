/* CPython's cycle collector: by USDT probes where a build has them, otherwise by its function. */
#include <inttypes.h>
#include <stdio.h>

#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/python/python.h"

enum tag {
    GC_START, /* args[0] is the generation */
    GC_DONE,  /* args[0] is the number of objects */
};

enum {
    GENERATIONS = 3,
    OLDEST_GENERATION = GENERATIONS - 1,
    /* From 3.13, an automatic collection chooses its generation itself, or finds none is due. */
    CHOOSES_GENERATION_SINCE = 13,
    /* Each generation's statistics start with its count of collections. `collecting` follows them.
     */
    STATISTICS_BYTES = 24,
    ARG_COLLECTIONS = 1,
    COUNT_BITS = 16,
};

static const char PROVIDER[] = "python";

static bool passes_oldest_generation(const struct code_body *body, const struct x86_instruction *at,
                                     void *context)
{
    (void)body;
    (void)context;
    return at->effect == X86_CONSTANT && at->value == OLDEST_GENERATION &&
           (at->destination == CPU_SI || at->destination == CPU_DI);
}

/* The collector is what PyGC_Collect() passes the oldest generation to. 0 if it is not found. */
static uint64_t find_collector(struct elf_file *file, unsigned *argument)
{
    const struct symbol *collect = elf_file_export(file, "PyGC_Collect");
    const struct x86_instruction *pass = NULL, *call = NULL;
    struct code_body body;

    if (code_body_open(&body, file, collect ? collect->address : 0) && collect)
        pass = code_search(&body, collect->address, passes_oldest_generation, NULL);
    if (pass) {
        call = code_block_end(&body, pass);
        *argument = pass->destination == CPU_SI;
    }

    uint64_t collector = call && call->flow == X86_CALL ? code_callee(&body, call) : 0;
    code_body_close(&body);
    return collector;
}

static void plan_counts(const struct python_build *build, struct site *site)
{
    const struct python_release *release = &build->release;

    if (release->minor < CHOOSES_GENERATION_SINCE)
        return;

    struct operand interpreter = access_path_operand(&build->interpreter, site->at.address);
    int first = release->interpreter.gc + release->interpreter.gc_collecting -
                GENERATIONS * STATISTICS_BYTES;

    for (int i = 0; i < GENERATIONS; i++)
        site->args[ARG_COLLECTIONS + i] =
            operand_load(interpreter, first + i * STATISTICS_BYTES, COUNT_BITS / 8);
}

static int plan_collector(struct tracee *tracee, struct plan *plan)
{
    const struct module *module = &tracee->module;
    struct python_build build;
    unsigned argument = 0;
    struct site *entry;

    if (python_build_of(module->file, &build))
        return error_set(
            ENOTSUP,
            "%s has no USDT probes, and %s; `oldtrace profile --native` shows the collector",
            module->path, error_text());

    const struct symbol collector = {"the collector", find_collector(module->file, &argument),
                                     .function = true};
    if (!collector.address)
        return error_set(ENOTSUP,
                         "%s has no USDT probes, and its collector cannot be found; `oldtrace "
                         "profile --native` shows its time",
                         module->path);
    int count = function_plan_returns(plan, module, &collector);
    for (int i = 1; i <= count; i++) {
        plan->sites[plan->count - i].tag = GC_DONE;
        plan_counts(&build, &plan->sites[plan->count - i]);
    }
    int err =
        count < 0 ? count : function_plan_entry(plan, module, &collector, 1U << argument, &entry);
    if (err)
        return err;

    struct operand generation = entry->args[argument];
    memset(entry->args, 0, sizeof(entry->args));
    entry->args[0] = generation;
    entry->tag = GC_START;
    plan_counts(&build, entry);
    return 0;
}

int python_plan_gc(struct tracee *tracee, struct plan *plan)
{
    if (!usdt_present(&tracee->module, PROVIDER, "gc__start"))
        return plan_collector(tracee, plan);
    return script_plan_tagged(tracee, PROVIDER, "gc__done", 1, GC_DONE, plan)
               ?: script_plan_tagged(tracee, PROVIDER, "gc__start", 1, GC_START, plan);
}

static uint64_t pack_counts(const struct hit *hit)
{
    uint64_t packed = 0;

    for (int i = 0; i < GENERATIONS; i++)
        packed |= hit->args[ARG_COLLECTIONS + i] << i * COUNT_BITS;
    return packed;
}

void python_decode_gc(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink)
{
    bool has_counts = hit->site->args[ARG_COLLECTIONS + OLDEST_GENERATION].present;
    char description[80];
    struct stage stage;

    if (hit->site->tag == GC_START) {
        stage_begin(tracee, hit, 0, has_counts ? pack_counts(hit) : hit->args[0]);
        return;
    }
    if (!stage_end(tracee, hit, 0, &stage))
        return;

    uint64_t changed = has_counts ? pack_counts(hit) ^ stage.value : 0;
    if (has_counts && !changed)
        return;

    struct pause pause = pause_between(stage.start_ns, hit->time_ns, description);
    snprintf(description, sizeof(description), "gen %d GC collected %" PRId64 " objects",
             has_counts ? __builtin_ctzll(changed) / COUNT_BITS : (int)stage.value,
             (int64_t)hit->args[0]);
    sink->pause(sink->context, &pause);
}
