/*
 * PHP's cycle collector, zend_gc_collect_cycles(). It is also called when there is nothing to look
 * at, so a call is shown only if PHP's own count of runs has risen.
 */
#include <stdio.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/common/x86_interpreter.h"
#include "probes/runtime/php/php.h"

enum tag {
    GC_START,
    GC_DONE, /* args[0] is the number of objects */
};

enum stage_kind {
    OUTER_CALL,
    INNER_CALL,
};

enum {
    ARG_RUNS = 1,
    COUNTER_BYTES = 4,
};

static bool accesses(const struct code_body *body, uint64_t variable, bool written)
{
    for (const struct x86_instruction *at = NULL; (at = code_next(body, at));) {
        if (at->memory.base == CPU_IP && at->memory.accessed && at->memory.written == written &&
            variable - at->memory.offset < at->memory.size)
            return true;
    }
    return false;
}

/* gc_runs and collected are the last two 32-bit counters that the collector writes and gc_status()
 * reads. */
static uint64_t find_runs(struct elf_file *file, uint64_t collector)
{
    const struct symbol *status = elf_file_export(file, "zend_gc_get_status");
    struct code_body writer, reader;
    bool opened = code_body_open(&writer, file, collector);
    uint64_t runs = 0;

    opened &= code_body_open(&reader, file, status ? status->address : 0);
    for (const struct x86_instruction *at = NULL; opened && (at = code_next(&writer, at));) {
        uint64_t variable = at->memory.offset;

        if (at->memory.base == CPU_IP && at->memory.written && at->memory.size == COUNTER_BYTES &&
            variable > runs && accesses(&reader, variable, false) &&
            accesses(&writer, variable + COUNTER_BYTES, true) &&
            accesses(&reader, variable + COUNTER_BYTES, false))
            runs = variable;
    }
    code_body_close(&writer);
    code_body_close(&reader);
    return runs;
}

int php_plan_gc(struct tracee *tracee, struct plan *plan)
{
    const struct module *module = &tracee->module;
    const struct symbol *collector = elf_file_export(module->file, "zend_gc_collect_cycles");
    uint64_t runs = collector ? find_runs(module->file, collector->address) : 0;
    size_t first = plan->count;
    struct site *entry;

    if (!runs)
        return error_set(ENOTSUP,
                         "cannot find the collector's counters in %s, as in a thread-safe build; "
                         "`oldtrace profile --native` shows its time",
                         module->path);
    int count = function_plan_returns(plan, module, collector);
    int err = count < 0 ? count : function_plan_entry(plan, module, collector, 0, &entry);
    for (struct site *site = plan->sites + first;
         !err && site < array_end(plan->sites, plan->count); site++) {
        site->tag = site == entry ? GC_START : GC_DONE;
        site->args[ARG_RUNS] = operand_global(site->at.address, runs, COUNTER_BYTES);
    }
    return err;
}

/* A destructor that the collector runs may call it again, and that call returns at once. */
void php_decode_gc(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink)
{
    struct stage *open = stage_find(tracee, hit, OUTER_CALL), stage;
    char description[64];

    if (hit->site->tag == GC_START) {
        stage_begin(tracee, hit,
                    open && open->value < hit->args[ARG_RUNS] ? INNER_CALL : OUTER_CALL,
                    hit->args[ARG_RUNS]);
    } else if (!stage_end(tracee, hit, INNER_CALL, &stage) &&
               stage_end(tracee, hit, OUTER_CALL, &stage) && stage.value != hit->args[ARG_RUNS]) {
        struct pause pause = pause_between(stage.start_ns, hit->time_ns, description);

        snprintf(description, sizeof(description), "GC collected %d objects", (int)hit->args[0]);
        sink->pause(sink->context, &pause);
    }
}
