/* Plans for allocations: all of them at object__alloc, or an estimate where TLABs run out. */
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/java/java.h"
#include "symbolize/java/hotspot.h"

/* A server's stacks are deep, and refills are rare enough to pay for them. */
#define TLAB_STACK_BYTES 32768

/* The flight recorder's hooks, which are called even when it is off. The class comes first. */
static const struct hook {
    const char *function, *java8_function;
    enum java_tag tag;
    int size_argument, thread_argument;
} HOOKS[] = {
    {"_ZN11AllocTracer27send_allocation_in_new_tlabEP5Klass",
     "_ZN11AllocTracer33send_allocation_in_new_tlab_eventE11KlassHandleP8HeapWord", JAVA_NEW_TLAB,
     3, 4},
    {"_ZN11AllocTracer28send_allocation_outside_tlabEP5Klass",
     "_ZN11AllocTracer34send_allocation_outside_tlab_eventE11KlassHandleP8HeapWord",
     JAVA_OUTSIDE_TLAB, 2, 3},
};

/* Each is -1 if this JVM does not tell. */
struct offsets {
    int32_t class_name, name_length, name_text;
    struct java_thread_offsets thread;
};

static int find_offsets(const struct tracee *tracee, struct offsets *offsets)
{
    struct hotspot *jvm;
    int err = hotspot_open(tracee->process, &tracee->module, &jvm);

    if (err)
        return err;

    int32_t tlab = hotspot_field_offset(jvm, "Thread", "_tlab");
    int32_t start = hotspot_field_offset(jvm, "ThreadLocalAllocBuffer", "_start");
    int32_t top = hotspot_field_offset(jvm, "ThreadLocalAllocBuffer", "_top");
    int32_t end = hotspot_field_offset(jvm, "ThreadLocalAllocBuffer", "_end");
    *offsets = (struct offsets){
        .class_name = hotspot_field_offset(jvm, "Klass", "_name"),
        .name_length = hotspot_field_offset(jvm, "Symbol", "_length"),
        .name_text = hotspot_field_offset(jvm, "Symbol", "_body"),
        .thread = {hotspot_field_offset(jvm, "Thread", "_allocated_bytes"), tlab + start,
                   tlab + top, tlab + end},
    };
    hotspot_close(jvm);
    if (offsets->thread.retired <= 0 || tlab <= 0 || start < 0 || top <= 0 || end <= 0)
        return error_set(ENOTSUP,
                         "%s does not describe its threads' allocation counters, which an estimate "
                         "needs; -s works on a JVM that runs with -XX:+DTraceAllocProbes",
                         tracee->module.path);
    return 0;
}

/* The probe reads the name itself, so it is there even if the JVM exits at once. */
static void plan_class_name(struct site *site, struct operand klass, const struct offsets *at)
{
    if (at->class_name <= 0 || at->name_text <= 0 || at->name_length < 0)
        return;
    struct operand symbol = operand_load(klass, at->class_name, 8);

    site->strings[0] = (struct site_string){symbol, operand_load(symbol, at->name_length, 2)};
    site->strings[0].pointer.addend = at->name_text;
}

static void plan_thread_counts(struct site *site, struct operand thread, const struct offsets *at)
{
    site->args[JAVA_ARG_RETIRED] = operand_load(thread, at->thread.retired, 8);
    site->args[JAVA_ARG_TLAB_START] = operand_load(thread, at->thread.start, 8);
    site->args[JAVA_ARG_TLAB_TOP] = operand_load(thread, at->thread.top, 8);
    site->args[JAVA_ARG_THREAD] = thread;
}

/* A thread's last buffer never runs out, so its bytes are counted when the thread ends. */
static int plan_thread_exit(const struct module *libjvm, const struct offsets *offsets,
                            struct plan *plan)
{
    struct site *site;
    int err = java_plan_entry(plan, libjvm, "_ZN10JavaThread4exitEb", 1, JAVA_THREAD_EXIT, &site);

    if (err)
        return err;
    struct operand thread = site->args[0];
    memset(site->args, 0, sizeof(site->args));
    site->action = SITE_ALLOC;
    plan_thread_counts(site, thread, offsets);
    return 0;
}

static int plan_hook(const struct module *libjvm, const struct hook *hook,
                     const struct offsets *offsets, struct plan *plan)
{
    bool is_java8 = java_find_function(libjvm, hook->java8_function);
    struct site *site;
    int err = java_plan_entry(plan, libjvm, is_java8 ? hook->java8_function : hook->function,
                              (2U << hook->thread_argument) - 1, hook->tag, &site);

    if (err)
        return err;
    struct site entry = *site;
    memset(site->args, 0, sizeof(site->args));
    site->action = SITE_ALLOC;
    site->args[ALLOC_SIZE] = entry.args[hook->size_argument];
    site->args[ALLOC_KIND] = entry.args[0];
    plan_class_name(site, entry.args[0], offsets);
    plan_thread_counts(site, entry.args[hook->thread_argument], offsets);
    /* Java 8 calls the hook before it has given the new buffer to the thread. */
    if (hook->tag == JAVA_NEW_TLAB) {
        site->args[ALLOC_EXTRA] = entry.args[2];
        site->args[JAVA_ARG_TLAB_START] = entry.args[1];
        site->args[JAVA_ARG_TLAB_TOP] = (struct operand){0};
    }
    return 0;
}

/* With a contiguous eden, generated code can allocate there by itself, past the hooks. */
static void warn_of_bypasses(struct tracee *tracee)
{
    struct hotspot *jvm = java_hotspot(tracee);
    uint64_t uses_tlabs = true, uses_g1 = false;

    if (jvm) {
        hotspot_flag(jvm, "UseTLAB", 1, &uses_tlabs);
        hotspot_flag(jvm, "UseG1GC", 1, &uses_g1);
    }
    if (!uses_tlabs)
        script_warn_once("this JVM runs with -XX:-UseTLAB, so the probe is hit for every "
                         "allocation, or, with the serial and parallel collectors, may miss most");
    if (!uses_g1 && java_find_function(&tracee->module, HOOKS[0].java8_function))
        script_warn_once(
            "unless it runs with -XX:+UseG1GC, Java 8 does not report what methods "
            "allocate before C2 has compiled them, so such sites are missing or short");
}

static int plan_estimate(struct tracee *tracee, struct alloc_method *method, struct plan *plan)
{
    struct java_state *state = java_state_of(tracee);
    struct offsets offsets;
    int err = state ? find_offsets(tracee, &offsets) : error_no_memory();

    if (err)
        return err;
    state->thread = offsets.thread;
    err = plan_thread_exit(&tracee->module, &offsets, plan);
    for (size_t i = 0; !err && i < ARRAY_SIZE(HOOKS); i++)
        err = plan_hook(&tracee->module, &HOOKS[i], &offsets, plan);
    if (!err)
        warn_of_bypasses(tracee);
    *method = (struct alloc_method){.estimated = true,
                                    .needs_hits = true,
                                    .stack_bytes = TLAB_STACK_BYTES,
                                    .how = "at TLAB refills and allocations outside TLABs"};
    return err;
}

/*
 * Up to Java 17, generated code passes no size to the function that holds the probe, which then
 * reports whatever was in the register. The object is known only at that function's entry.
 */
static int plan_by_header(const struct module *libjvm, const struct symbol *function,
                          struct plan *plan)
{
    int object_argument = strstr(function->name, "Thread") ? 1 : 0;
    struct site *site;
    int err = function_plan_entry(plan, libjvm, function, 3U << object_argument, &site);

    if (err < 0)
        return err;
    struct operand object = site->args[object_argument], words = site->args[object_argument + 1];
    memset(site->args, 0, sizeof(site->args));
    site->action = SITE_ALLOC;
    site->tag = JAVA_OBJECT_HEADER;
    site->args[ALLOC_EXTRA] = words;
    site->args[ALLOC_EXTRA].size = 4;
    for (int i = 0; i < HOTSPOT_HEADER_WORDS; i++)
        site->args[JAVA_ARG_HEADER + i] = operand_load(object, i * JAVA_HEAP_WORD, 8);
    return 0;
}

/* The probe's arguments are the thread, the class's name and its length, and the size. */
static int plan_object_probe(const struct module *libjvm, const struct site *probe,
                             struct plan *plan)
{
    const struct symbol *function = elf_file_function_at(libjvm->file, probe->at.address);

    if (function && strstr(function->name, "P7oopDesci"))
        return plan_by_header(libjvm, function, plan);
    if (!function)
        script_warn_once("libjvm is stripped, so sizes are those that object__alloc reports, and "
                         "up to Java 17 many are wrong; install its debug symbols for --bytes");

    struct site *site = plan_add(plan);
    if (!site)
        return error_no_memory();
    *site = *probe;
    memset(site->args, 0, sizeof(site->args));
    site->action = SITE_ALLOC;
    site->tag = JAVA_OBJECT;
    site->strings[0] = (struct site_string){probe->args[1], probe->args[2]};
    site->args[ALLOC_SIZE] = probe->args[3];
    return 0;
}

static int plan_exact(struct tracee *tracee, struct alloc_method *method, struct plan *plan)
{
    const struct module *libjvm = &tracee->module;
    struct plan probes = {0};

    if (!usdt_present(libjvm, "hotspot", "object__alloc"))
        return error_set(ENOENT,
                         "%s was built without USDT probes, and -s needs hotspot:object__alloc; "
                         "leave out -s for an estimate, which works on this JVM as it is",
                         libjvm->path);
    int err = usdt_plan(&probes, libjvm, "hotspot", "object__alloc", 0xe);
    for (size_t i = 0; err >= 0 && i < probes.count; i++)
        err = plan_object_probe(libjvm, &probes.sites[i], plan);
    plan_clear(&probes);
    if (err < 0)
        return err;
    *method = (struct alloc_method){.needs_hits = true, .how = "at object__alloc"};
    return java_require_probe(tracee, "hotspot:object__alloc");
}

int java_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                    struct alloc_method *method, struct plan *plan)
{
    if (request->live)
        return runtime_refuse_live(tracee, "the JVM");

    struct hotspot *jvm = java_hotspot(tracee);
    int err =
        request->exact ? plan_exact(tracee, method, plan) : plan_estimate(tracee, method, plan);

    if (!err && jvm)
        hotspot_preload_names(jvm);
    return err;
}
