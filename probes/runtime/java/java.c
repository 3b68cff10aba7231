/* HotSpot: by its USDT probes where a build has them, otherwise by libjvm's own functions. */
#include "probes/runtime/java/java.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "probes/plan/function.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"
#include "symbolize/java/hotspot.h"

struct java_state *java_state_of(struct tracee *tracee)
{
    if (!tracee->state)
        tracee->state = calloc(1, sizeof(struct java_state));
    if (!tracee->state)
        script_warn_once("out of memory: some of the JVM's events are not shown");
    return tracee->state;
}

const struct symbol *java_find_function(const struct module *libjvm, const char *prefix)
{
    size_t count, length = strlen(prefix);
    const struct symbol *functions = elf_file_functions(libjvm->file, &count);

    for (size_t i = 0; i < count; i++) {
        /* A dot marks a piece or a clone, which may take other arguments. */
        if (strncmp(functions[i].name, prefix, length) == 0 && !strchr(functions[i].name, '.'))
            return &functions[i];
    }
    return NULL;
}

int java_plan_entry(struct plan *plan, const struct module *libjvm, const char *prefix,
                    unsigned needed, enum java_tag tag, struct site **site)
{
    const struct symbol *function = java_find_function(libjvm, prefix);
    struct site *entry;

    if (!function)
        return error_set(ENOENT,
                         "%s has no symbol %s*; it is stripped, or no OpenJDK from 8 on: install "
                         "its debug symbols, or name their folder with --debug-dir",
                         libjvm->path, prefix);
    int err = function_plan_entry(plan, libjvm, function, needed, &entry);
    if (err < 0)
        return err;
    entry->tag = tag;
    if (site)
        *site = entry;
    return 0;
}

/* Arguments can also come from a file, which is not followed: such a JVM may have any flag. */
static bool may_be_given(struct process *process, const char *text)
{
    static const char *const variables[] = {"JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS",
                                            "_JAVA_OPTIONS", NULL};
    char *words;
    size_t size;

    for (const char *const *name = variables; *name; name++) {
        const char *value = process_getenv(process, *name);

        if (value && strstr(value, text))
            return true;
    }
    if (process_read_file(process, "cmdline", &words, &size))
        return true;
    bool found = false;
    for (const char *word = words; word < words + size && !found; word += strlen(word) + 1)
        found = strstr(word, text) || word[0] == '@' || strstr(word, "File=");
    free(words);
    return found;
}

static bool has_flag(const struct tracee *tracee, const char *flag)
{
    struct hotspot *jvm = java_hotspot(tracee);
    uint64_t value, extended = 0;

    if (!jvm || !tracee->process)
        return true;
    if (!hotspot_started(jvm) || !hotspot_flag(jvm, flag, 1, &value))
        return may_be_given(tracee->process, flag) ||
               may_be_given(tracee->process, "ExtendedDTraceProbes");
    hotspot_flag(jvm, "ExtendedDTraceProbes", 1, &extended);
    return value || extended;
}

static const char *java_explain_disabled_probe(struct tracee *tracee, const char *probe)
{
    static const struct {
        const char *pattern, *flag, *command;
    } FLAGS[] = {
        {"hotspot:monitor__*", "DTraceMonitorProbes", "profile --wall"},
        {"hotspot:method__entry", "DTraceMethodProbes", "profile"},
        {"hotspot:method__return", "DTraceMethodProbes", "profile"},
        {"hotspot:object__alloc", "DTraceAllocProbes", "alloc"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(FLAGS); i++) {
        if (fnmatch(FLAGS[i].pattern, probe, 0) == 0 && !has_flag(tracee, FLAGS[i].flag))
            return text_format("%s fires only in a JVM that was started with -XX:+%s, and this one "
                               "was not; `oldtrace %s %d` needs no flag",
                               probe, FLAGS[i].flag, FLAGS[i].command,
                               process_pid(tracee->process));
    }
    return NULL;
}

int java_require_probe(struct tracee *tracee, const char *probe)
{
    const char *reason = java_explain_disabled_probe(tracee, probe);

    return reason ? error_set(ENOTSUP, "%s", reason) : 0;
}

static bool java_detect(const struct module *module)
{
    return elf_file_export(module->file, "gHotSpotVMStructs");
}

/* The arguments are the thread, then the class, method and signature, each with its length. */
static int plan_method_probe(const struct module *libjvm, const char *name, enum site_action action,
                             struct plan *plan)
{
    size_t first = plan->count;
    int count = usdt_plan(plan, libjvm, "hotspot", name, 0x1e);

    for (size_t i = first; i < plan->count; i++) {
        struct site *site = &plan->sites[i];

        site->action = action;
        site->strings[0] = (struct site_string){site->args[1], site->args[2]};
        site->strings[1] = (struct site_string){site->args[3], site->args[4]};
        memset(site->args, 0, sizeof(site->args));
    }
    return count < 0 ? count : 0;
}

static int java_plan_calls(struct tracee *tracee, bool timed, struct plan *plan)
{
    const struct module *libjvm = &tracee->module;
    int err = java_require_probe(tracee, "hotspot:method__entry")
                  ?: script_require_probe(tracee, "hotspot", "method__entry",
                                          "--enable-dtrace, such as Debian's or Temurin");

    /* Leaves first: a method that is seen to begin is then always seen to end. */
    if (!err && timed)
        err = plan_method_probe(libjvm, "method__return", SITE_METHOD_LEAVE, plan);
    if (!err)
        err = plan_method_probe(libjvm, "method__entry", timed ? SITE_METHOD_ENTER : SITE_COUNT,
                                plan);
    return err;
}

static const char *java_explain_silence(struct tracee *tracee, enum activity activity)
{
    (void)tracee;
    if (activity == ACTIVITY_GC)
        return "the JVM collects only when a part of its heap fills; trace for longer, or while "
               "the program is busy";
    return activity == ACTIVITY_CALLS ? NULL
                                      : "the JVM allocated nothing meanwhile; trace for longer, or "
                                        "while the program is busy";
}

static void java_release(struct tracee *tracee)
{
    struct java_state *state = tracee->state;

    if (!state)
        return;
    table_clear(&state->usages);
    table_clear(&state->surveys);
    free(state);
    tracee->state = NULL;
}

const struct runtime runtime_java = {
    .name = "java",
    .detect = java_detect,
    .launcher_library = "libjli.so",
    .plan_gc = java_plan_gc,
    .plan_calls = java_plan_calls,
    .plan_alloc = java_plan_alloc,
    .decode_gc = java_decode_gc,
    .gc_cpu_time = java_gc_cpu_time,
    .new_estimator = java_new_estimator,
    .explain_disabled_probe = java_explain_disabled_probe,
    .explain_silence = java_explain_silence,
    .release = java_release,
};
