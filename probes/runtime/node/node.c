/* Node.js: by its USDT probes where a build has them, otherwise by V8's collector function. */
#include "probes/runtime/node/node.h"

#include <string.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"

enum {
    PROBE_START,
    PROBE_DONE,
    COLLECTOR_ENTRY,
    COLLECTOR_RETURN,
};

static const char PROVIDER[] = "node";
static const char SCAVENGE[] = "GC scavenge", MINOR[] = "GC minor mark-sweep",
                  MAJOR[] = "GC mark-sweep-compact", UNKNOWN[] = "GC of an unknown kind";

static bool node_detect(const struct module *module)
{
    return usdt_present(module, PROVIDER, "gc__start") ||
           elf_file_export(module->file, "node_module_register");
}

/* Heap::PerformGarbageCollection(collector, ...), whose later parameters differ by release. */
static const struct symbol *find_collector(struct elf_file *file)
{
    static const char prefix[] = "_ZN2v88internal4Heap24PerformGarbageCollectionE";
    size_t count;
    const struct symbol *functions = elf_file_functions(file, &count);

    for (size_t i = 0; i < count; i++) {
        const char *name = functions[i].name;

        /* A dot marks a piece or a clone, which may take other arguments. */
        if (strncmp(name, prefix, sizeof(prefix) - 1) == 0 && !strchr(name, '.'))
            return &functions[i];
    }
    return NULL;
}

static int plan_collector(const struct module *module, struct plan *plan)
{
    const struct symbol *collector = find_collector(module->file);
    size_t first = plan->count;
    struct site *entry;

    if (!collector)
        return error_set(ENOENT,
                         "%s has neither USDT probes nor a symbol for V8's collector; install its "
                         "debug symbols, or use an official build of Node.js",
                         module->path);
    int err = function_plan_returns(plan, module, collector);
    if (err < 0)
        return err;
    for (size_t i = first; i < plan->count; i++)
        plan->sites[i].tag = COLLECTOR_RETURN;
    err = function_plan_entry(plan, module, collector, 1U << 1, &entry);
    if (err < 0)
        return err;
    entry->tag = COLLECTOR_ENTRY;
    return 0;
}

static int node_plan_gc(struct tracee *tracee, struct plan *plan)
{
    if (!usdt_present(&tracee->module, PROVIDER, "gc__start"))
        return plan_collector(&tracee->module, plan);
    int err = script_plan_tagged(tracee, PROVIDER, "gc__done", 1, PROBE_DONE, plan);
    return err ? err : script_plan_tagged(tracee, PROVIDER, "gc__start", 1, PROBE_START, plan);
}

static const char *describe_collector(uint32_t collector)
{
    static const char *const names[] = {SCAVENGE, MAJOR, MINOR};

    return collector < ARRAY_SIZE(names) ? names[collector] : UNKNOWN;
}

/* v8::GCType has a bit for each kind. V8 10 (Node 18) put a new one second, moving the rest up. */
static const char *describe_type(const struct tracee *tracee, uint32_t type)
{
    static const char *const names[] = {SCAVENGE, MINOR, MAJOR, "GC incremental mark",
                                        "GC weak callbacks"};
    uint32_t v8_major = 0;

    script_read_constant(tracee, "_ZN2v88internal7Version6major_E", &v8_major, sizeof(v8_major));
    if (v8_major < 10 && type > 1)
        type <<= 1;
    for (size_t bit = 0; bit < ARRAY_SIZE(names); bit++) {
        if (type == 1U << bit)
            return names[bit];
    }
    return UNKNOWN;
}

static void node_decode_gc(struct tracee *tracee, const struct hit *hit,
                           const struct pause_sink *sink)
{
    int tag = hit->site->tag;
    bool by_probe = tag == PROBE_START || tag == PROBE_DONE;
    unsigned kind = by_probe ? hit->args[0] : 0;
    struct stage stage;

    if (tag == PROBE_START || tag == COLLECTOR_ENTRY) {
        stage_begin(tracee, hit, kind, hit->args[1]);
    } else if (stage_end(tracee, hit, kind, &stage)) {
        struct pause pause =
            pause_between(stage.start_ns, hit->time_ns,
                          by_probe ? describe_type(tracee, kind) : describe_collector(stage.value));

        sink->pause(sink->context, &pause);
    }
}

/* --use-largepages moves the code before V8 starts its first thread. */
static enum code_motion node_code_motion(const struct tracee *tracee)
{
    struct proc_stat stat;

    return process_stat(tracee->process, &stat) && stat.threads == 1 ? CODE_MAY_MOVE
                                                                     : CODE_MAY_MOVE_IN_EXEC;
}

static const char *node_explain_silence(struct tracee *tracee, enum activity activity)
{
    (void)tracee;
    if (activity == ACTIVITY_ALLOC)
        return "the program made too few objects meanwhile; trace for longer, or while it is busy";
    return "V8 collects only when a part of its heap fills; trace for longer, or while the program "
           "is busy";
}

const struct runtime runtime_node = {
    .name = "node",
    .detect = node_detect,
    .code_motion = node_code_motion,
    .plan_gc = node_plan_gc,
    .plan_alloc = node_plan_alloc,
    .new_estimator = node_new_estimator,
    .decode_gc = node_decode_gc,
    .explain_silence = node_explain_silence,
    .release = stages_release,
};
