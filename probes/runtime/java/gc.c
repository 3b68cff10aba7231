/*
 * Safepoints. The VM thread asks every Java thread to stop, waits for the last one, runs one
 * operation or a few, and lets them go. Each safepoint is one pause, whatever rows it shows.
 */
#include <stdio.h>
#include <stdlib.h>

#include "compat/util/array.h"
#include "compat/util/text.h"
#include "probes/plan/function.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/java/java.h"
#include "symbolize/java/hotspot.h"

#define NO_ROW JAVA_MAX_ROWS
#define OPERATION_METHODS 16

static const char BEGIN[] = "_ZN14RuntimeService22record_safepoint_beginE";
static const char REACHED[] = "_ZN14RuntimeService29record_safepoint_synchronizedE";
static const char END[] = "_ZN14RuntimeService20record_safepoint_endE";
static const char EVALUATE[] = "_ZN12VM_Operation8evaluateEv";

static int plan_bound(struct tracee *tracee, const char *probe, const char *function,
                      enum java_tag tag, struct plan *plan)
{
    if (usdt_present(&tracee->module, "hs_private", probe))
        return script_plan_tagged(tracee, "hs_private", probe, 0, tag, plan);
    return java_plan_entry(plan, &tracee->module, function, 0, tag, NULL);
}

static int plan_operation_probes(struct tracee *tracee, struct plan *plan)
{
    int err = script_plan_tagged(tracee, "hotspot", "vmops__end", 0, JAVA_OPERATION_END, plan);
    size_t first = plan->count;

    if (!err)
        err = script_plan_tagged(tracee, "hotspot", "vmops__begin", 3, JAVA_OPERATION_BEGIN, plan);
    for (size_t i = first; i < plan->count; i++) {
        struct site *site = &plan->sites[i];

        site->strings[0] = (struct site_string){site->args[0], site->args[1]};
    }
    return err;
}

static int plan_operation_function(const struct module *libjvm, struct plan *plan)
{
    struct site *entry;
    int err = java_plan_entry(plan, libjvm, EVALUATE, 1, JAVA_OPERATION_BEGIN, &entry);
    size_t first = plan->count;

    if (err)
        return err;
    entry->args[0] = operand_load(entry->args[0], 0, 8);
    err = function_plan_returns(plan, libjvm, java_find_function(libjvm, EVALUATE));
    for (size_t i = first; i < plan->count; i++)
        plan->sites[i].tag = JAVA_OPERATION_END;
    return err < 0 ? err : 0;
}

int java_plan_gc(struct tracee *tracee, struct plan *plan)
{
    const struct module *libjvm = &tracee->module;
    int err = plan_bound(tracee, "safepoint__end", END, JAVA_SAFEPOINT_END, plan);

    if (!err)
        err = usdt_present(libjvm, "hotspot", "vmops__begin")
                  ? plan_operation_probes(tracee, plan)
                  : plan_operation_function(libjvm, plan);
    /* It has no probe. In a stripped libjvm the first operation stands for it, a little later. */
    if (!err && java_find_function(libjvm, REACHED))
        err = java_plan_entry(plan, libjvm, REACHED, 0, JAVA_SAFEPOINT_REACHED, NULL);
    if (!err)
        err = java_plan_pools(tracee, plan);
    return err ? err : plan_bound(tracee, "safepoint__begin", BEGIN, JAVA_SAFEPOINT_BEGIN, plan);
}

/* Every kind of operation has its own VM_NAME::type(), and the JVM's logs call it NAME. */
static const char *name_by_vtable(const struct module *libjvm, uint64_t vtable)
{
    for (uint64_t i = 0; i < OPERATION_METHODS; i++) {
        uint64_t method = hotspot_image_pointer(libjvm->file, vtable - libjvm->bias + i * 8);
        const struct symbol *symbol = elf_file_function_at(libjvm->file, method);
        char *name;

        if (!symbol || strncmp(symbol->name, "_ZNK", 4) != 0)
            continue;
        size_t length = strtoul(symbol->name + 4, &name, 10);
        if (length < strlen(name) && strncmp(name, "VM_", 3) == 0 &&
            strcmp(name + length, "4typeEv") == 0)
            return text_intern(name + 3, length - 3);
    }
    return "unknown operation";
}

static bool is_collection(const char *operation)
{
    static const char *const prefixes[] = {
        "G1",   "Parallel", "Serial", "GenCollect", "CollectFor",
        "CMS_", "CGC_",     "Z",      "X",          "Shenandoah",
    };

    /* Some of a collector's operations only check the heap, or describe it to the recorder. */
    if (strstr(operation, "Verify") || strstr(operation, "Send") || strstr(operation, "Zombie"))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
        if (strncmp(operation, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    }
    return false;
}

static void show(const struct java_row *row, const struct pause_sink *sink)
{
    struct pause pause = pause_between(row->start_ns, row->end_ns, row->description);

    pause.counted = false;
    pause.changes_nothing = row->changes_nothing;
    sink->pause(sink->context, &pause);
}

static void show_rows(struct java_safepoint *safepoint, const struct pause_sink *sink)
{
    for (size_t i = 0; i < safepoint->row_count; i++) {
        if (safepoint->rows[i].end_ns)
            show(&safepoint->rows[i], sink);
    }
    safepoint->row_count = 0;
    safepoint->open_row = NO_ROW;
}

static void begin_operation(struct tracee *tracee, struct java_safepoint *safepoint,
                            const struct hit *hit)
{
    if (safepoint->depth++)
        return;

    const char *name = hit->site->strings[0].pointer.present
                           ? hit->strings[0]
                           : name_by_vtable(&tracee->module, hit->args[0]);
    bool collects = is_collection(name);

    if (!safepoint->reached_ns)
        safepoint->reached_ns = hit->time_ns;
    /* Up to Java 11, operations that are waiting share a safepoint. */
    if (!safepoint->reason || (collects && !safepoint->collects))
        safepoint->reason = name;
    safepoint->collects |= collects;
    if (collects && safepoint->row_count < JAVA_MAX_ROWS) {
        safepoint->open_row = safepoint->row_count++;
        safepoint->rows[safepoint->open_row] =
            (struct java_row){.start_ns = hit->time_ns, .description = "GC pause"};
    }
}

static void end_operation(struct java_safepoint *safepoint, const struct hit *hit)
{
    if (!safepoint->depth || --safepoint->depth || safepoint->open_row == NO_ROW)
        return;
    safepoint->rows[safepoint->open_row].end_ns = hit->time_ns;
    safepoint->open_row = NO_ROW;
}

static void end_safepoint(struct java_safepoint *safepoint, const struct hit *hit,
                          const struct pause_sink *sink)
{
    const char *reason = safepoint->reason ? safepoint->reason : "no vm operation";
    struct pause pause = pause_between(safepoint->begin_ns, hit->time_ns, reason);

    pause.kind = safepoint->collects ? PAUSE_GC : PAUSE_OTHER;
    pause.all_pauses_only = true;
    pause.reason = reason;
    pause.to_stop_ns =
        (safepoint->reached_ns ? safepoint->reached_ns : hit->time_ns) - safepoint->begin_ns;
    sink->pause(sink->context, &pause);
    show_rows(safepoint, sink);
    safepoint->begin_ns = 0;
}

/* A concurrent collector surveys its pools on another thread, while the program runs. */
static void add_pool_row(struct java_safepoint *safepoint, const struct java_row *row,
                         const struct pause_sink *sink)
{
    if (safepoint->begin_ns && row->start_ns >= safepoint->begin_ns &&
        safepoint->row_count < JAVA_MAX_ROWS)
        safepoint->rows[safepoint->row_count++] = *row;
    else
        show(row, sink);
}

void java_decode_gc(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink)
{
    struct java_state *state = java_state_of(tracee);
    struct java_row row;

    if (!state)
        return;
    struct java_safepoint *safepoint = &state->safepoint;
    switch (hit->site->tag) {
    case JAVA_SAFEPOINT_BEGIN:
        /* Rows are left only if the end of the last one was lost. */
        show_rows(safepoint, sink);
        safepoint->begin_ns = hit->time_ns;
        safepoint->reached_ns = safepoint->depth = 0;
        safepoint->reason = NULL;
        safepoint->collects = false;
        break;
    case JAVA_SAFEPOINT_REACHED:
        safepoint->reached_ns = hit->time_ns;
        break;
    case JAVA_OPERATION_BEGIN:
        /* Handshakes are operations too, but stop no more than one thread at a time. */
        if (safepoint->begin_ns)
            begin_operation(tracee, safepoint, hit);
        break;
    case JAVA_OPERATION_END:
        if (safepoint->begin_ns)
            end_operation(safepoint, hit);
        break;
    case JAVA_SAFEPOINT_END:
        if (safepoint->begin_ns)
            end_safepoint(safepoint, hit, sink);
        break;
    default:
        if (java_decode_pool(tracee, hit, &row))
            add_pool_row(safepoint, &row, sink);
    }
}
