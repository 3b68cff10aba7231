/* CRuby, by the USDT probes of a build that was configured --enable-dtrace. */
#include <string.h>

#include "compat/util/array.h"
#include "compat/util/text.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"

enum {
    MARK_BEGIN,
    MARK_END,
    SWEEP_BEGIN,
    SWEEP_END,
};

enum {
    STAGE_MARK,
    STAGE_SWEEP,
    STAGE_INNER_SWEEP, /* all the sweeping inside one mark stage; its value is when that ended */
};

enum {
    RUBY_EVENT_CALL = 0x08,
    RUBY_EVENT_RETURN = 0x10,
    /* The probes give no size in bytes. Every object takes a heap slot of at least this many. */
    SLOT_BYTES = 40,
};

static const char PROVIDER[] = "ruby";
static const char BUILD_OPTION[] = "--enable-dtrace, such as Debian's or Fedora's";
static const char MARK_STAGE[] = "GC mark stage", SWEEP_STAGE[] = "GC sweep stage";
static const char NO_TRACEPOINT[] =
    "Ruby reports methods that are written in Ruby only while a TracePoint is enabled, and until "
    "then only C methods are seen; run `TracePoint.new(:call, :return) {}.enable` in the program";

/* The first passes its class's name; each of the others makes one built-in class. */
static const struct {
    const char *probe, *class_name;
} CREATORS[] = {
    {"object__create", NULL}, {"string__create", "String"}, {"array__create", "Array"},
    {"hash__create", "Hash"}, {"symbol__create", "Symbol"},
};

static bool ruby_detect(const struct module *module)
{
    return usdt_present(module, PROVIDER, "gc__mark__begin") ||
           elf_file_export(module->file, "ruby_init");
}

static int ruby_plan_gc(struct tracee *tracee, struct plan *plan)
{
    static const char *const probes[] = {
        [MARK_BEGIN] = "gc__mark__begin",
        [MARK_END] = "gc__mark__end",
        [SWEEP_BEGIN] = "gc__sweep__begin",
        [SWEEP_END] = "gc__sweep__end",
    };
    int err = script_require_probe(tracee, PROVIDER, probes[MARK_BEGIN], BUILD_OPTION);

    for (int tag = SWEEP_END; !err && tag >= MARK_BEGIN; tag--)
        err = script_plan_tagged(tracee, PROVIDER, probes[tag], 0, tag, plan);
    return err;
}

/*
 * Some releases sweep before they fire the end of marking. The rows then show the two stages apart,
 * and the pause that holds both counts once.
 */
static void end_mark(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink)
{
    struct stage mark, sweep;

    if (!stage_end(tracee, hit, STAGE_MARK, &mark))
        return;
    struct pause whole = pause_between(mark.start_ns, hit->time_ns, MARK_STAGE);
    if (stage_end(tracee, hit, STAGE_INNER_SWEEP, &sweep) && sweep.start_ns >= mark.start_ns) {
        struct pause rows[] = {pause_between(mark.start_ns, sweep.start_ns, MARK_STAGE),
                               pause_between(sweep.start_ns, sweep.value, SWEEP_STAGE)};

        for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
            rows[i].counted = false;
            sink->pause(sink->context, &rows[i]);
        }
        whole.shown = false;
    }
    sink->pause(sink->context, &whole);
}

static void ruby_decode_gc(struct tracee *tracee, const struct hit *hit,
                           const struct pause_sink *sink)
{
    struct stage *inner = stage_find(tracee, hit, STAGE_INNER_SWEEP), sweep;

    switch (hit->site->tag) {
    case MARK_BEGIN:
        stage_begin(tracee, hit, STAGE_MARK, 0);
        break;
    case MARK_END:
        end_mark(tracee, hit, sink);
        break;
    case SWEEP_BEGIN:
        if (!stage_find(tracee, hit, STAGE_MARK))
            stage_begin(tracee, hit, STAGE_SWEEP, 0);
        else if (!inner)
            stage_begin(tracee, hit, STAGE_INNER_SWEEP, hit->time_ns);
        break;
    default:
        if (inner) {
            inner->value = hit->time_ns;
        } else if (stage_end(tracee, hit, STAGE_SWEEP, &sweep)) {
            struct pause pause = pause_between(sweep.start_ns, hit->time_ns, SWEEP_STAGE);

            sink->pause(sink->context, &pause);
        }
    }
}

/* Since 2.5, the instructions that fire method probes exist only for the events being watched. */
static bool lacks_tracepoint(const struct tracee *tracee, uint32_t events)
{
    uint32_t version[2], watched;

    if (!script_read_constant(tracee, "ruby_api_version", version, sizeof(version)) ||
        version[0] * 100 + version[1] < 205)
        return false;
    return script_read_variable(tracee, "ruby_vm_event_flags", &watched, sizeof(watched)) &&
           (watched & events) != events;
}

static int ruby_plan_calls(struct tracee *tracee, bool timed, struct plan *plan)
{
    static const struct method_probes in_ruby = {PROVIDER, "method__entry", "method__return", 0, 1};
    static const struct method_probes in_c = {PROVIDER, "cmethod__entry", "cmethod__return", 0, 1};
    int err = script_require_probe(tracee, PROVIDER, in_ruby.enter, BUILD_OPTION);

    if (!err)
        err = script_plan_methods(tracee, &in_ruby, timed, plan);
    if (!err)
        err = script_plan_methods(tracee, &in_c, timed, plan);
    if (!err && lacks_tracepoint(tracee, RUBY_EVENT_CALL | (timed ? RUBY_EVENT_RETURN : 0)))
        script_warn_once(NO_TRACEPOINT);
    return err;
}

/*
 * The allocator behind String.new, Array.new or Hash.new runs after object__create has fired for
 * the same object. Its site is the one that passes a literal int 0 as the length.
 */
static bool repeats_object_create(const struct site *site)
{
    const struct operand *length = &site->args[0];

    return length->present && !length->has_base && !length->loads && length->constant == 0 &&
           length->size == 4;
}

static int plan_creator(const struct tracee *tracee, int creator, struct plan *plan)
{
    bool passes_class = !CREATORS[creator].class_name;
    size_t first = plan->count, kept = first;
    int err =
        script_plan_tagged(tracee, PROVIDER, CREATORS[creator].probe, passes_class, creator, plan);

    for (size_t i = first; i < plan->count; i++) {
        struct site site = plan->sites[i];

        if (repeats_object_create(&site))
            continue;
        struct operand line = site.args[2];
        site.action = SITE_ALLOC;
        if (passes_class)
            site.strings[0].pointer = site.args[0];
        site.strings[1].pointer = site.args[1];
        memset(site.args, 0, sizeof(site.args));
        site.args[ALLOC_KIND] = line;
        site.args[ALLOC_SIZE] = operand_constant(SLOT_BYTES);
        plan->sites[kept++] = site;
    }
    plan->count = kept;
    return err;
}

static int ruby_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                           struct alloc_method *method, struct plan *plan)
{
    int err = script_require_probe(tracee, PROVIDER, CREATORS[0].probe, BUILD_OPTION);

    (void)request;
    for (size_t i = 0; !err && i < ARRAY_SIZE(CREATORS); i++) {
        if (usdt_present(&tracee->module, PROVIDER, CREATORS[i].probe))
            err = plan_creator(tracee, i, plan);
    }
    /* The interpreter's own stack says nothing about the program, so next to none is copied. */
    *method = (struct alloc_method){.sample_bytes = true,
                                    .needs_hits = true,
                                    .stack_bytes = sizeof(uint64_t),
                                    .how = "at Ruby's creation probes, as 40 bytes an object"};
    return err;
}

static int name_allocation(struct estimator *estimator, struct allocation *allocation,
                           const struct allocation_sink *sink)
{
    const char *class_name = CREATORS[allocation->site->tag].class_name;
    const char *file = allocation->hit->strings[1];

    (void)estimator;
    if (class_name)
        allocation->class_name = text_intern(class_name, strlen(class_name));
    stack_clear(allocation->stack);
    stack_push_name(allocation->stack, FRAME_SCRIPT,
                    text_format("%s:%d", *file ? file : "[ruby]", (int)allocation->kind));
    return sink->take(sink->context, allocation);
}

static void free_estimator(struct estimator *estimator)
{
    free(estimator);
}

static struct estimator *ruby_new_estimator(struct tracee *tracee)
{
    struct estimator *estimator = malloc(sizeof(*estimator));

    (void)tracee;
    if (estimator)
        *estimator = (struct estimator){.add = name_allocation, .free = free_estimator};
    return estimator;
}

static const char *ruby_explain_silence(struct tracee *tracee, enum activity activity)
{
    if (activity == ACTIVITY_GC)
        return "Ruby collects only when its heap fills, and never after GC.disable; trace for "
               "longer, or while the program is busy";
    if (activity == ACTIVITY_CALLS && lacks_tracepoint(tracee, RUBY_EVENT_CALL))
        return NO_TRACEPOINT;
    return "no Ruby code ran; trace while the program is busy";
}

const struct runtime runtime_ruby = {
    .name = "ruby",
    .detect = ruby_detect,
    .plan_gc = ruby_plan_gc,
    .plan_calls = ruby_plan_calls,
    .plan_alloc = ruby_plan_alloc,
    .decode_gc = ruby_decode_gc,
    .new_estimator = ruby_new_estimator,
    .explain_silence = ruby_explain_silence,
    .release = stages_release,
};
