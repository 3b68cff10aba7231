/*
 * Stops of the world. Every one, for whatever reason, goes through stopTheWorldWithSema and
 * startTheWorldWithSema. Since Go 1.21 the first gets the reason as a number. Before that,
 * stopTheWorld gets it as a string, and the collector's own stops are told by what they run.
 */
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "probes/plan/function.h"
#include "probes/runtime/go/go.h"
#include "symbolize/go/pclntab.h"

#define STOP "runtime.stopTheWorldWithSema"
#define START "runtime.startTheWorldWithSema"
#define SWEEP_TERMINATION "GC sweep termination"
#define MARK_TERMINATION "GC mark termination"
#define REASON_MAX_LENGTH 80
#define GO_STRING_SIZE 16

enum tag {
    TAG_REASON,
    TAG_STOPPING,
    TAG_STOPPED,
    TAG_SWEEP_TERMINATION,
    TAG_MARK_TERMINATION,
    TAG_STARTED,
};

/* From the file, since a constant that the program never reads may not be in its memory. */
static const char *read_text(struct elf_file *file, uint64_t address, uint64_t length)
{
    size_t available;
    const uint8_t *bytes = elf_file_bytes(file, address, &available);

    if (!bytes || !length || length > REASON_MAX_LENGTH || length > available)
        return NULL;
    return text_intern((const char *)bytes, length);
}

/* The nth string of an array at this address. */
static const char *read_string(struct elf_file *file, uint64_t array, size_t n)
{
    uint64_t address = array + n * GO_STRING_SIZE;

    return read_text(file, go_read_pointer(file, address), go_read_pointer(file, address + 8));
}

static bool is_text(const char *text, const char *wanted)
{
    return text && strcmp(text, wanted) == 0;
}

/*
 * Finds the runtime's own array of reasons, whose second and third are the collector's. One would
 * not identify it: the reasons for which a goroutine waits include mark termination too.
 */
static bool read_reasons(struct go_state *go)
{
    struct elf_file *file = go->module->file;
    uint64_t address, length;
    size_t size;
    const uint8_t *data = elf_file_section(file, ".data", &address, &size);

    for (size_t at = 0; data && at + 2 * GO_STRING_SIZE <= size; at += 8) {
        memcpy(&length, data + at + GO_STRING_SIZE + 8, sizeof(length));
        if (length != strlen(MARK_TERMINATION) ||
            !is_text(read_string(file, address + at, 1), MARK_TERMINATION) ||
            !is_text(read_string(file, address + at, 2), SWEEP_TERMINATION))
            continue;
        for (size_t i = 0; i < GO_MAX_REASONS; i++)
            go->reasons[i] = read_string(file, address + at, i);
        return true;
    }
    return false;
}

/* Tags the sites that were just added, and drops the operands that nothing reads. */
static int tag_sites(struct plan *plan, int added, enum tag tag)
{
    for (int i = 1; i <= added; i++) {
        struct site *site = &plan->sites[plan->count - i];

        site->tag = tag;
        memset(site->args, 0, sizeof(site->args));
    }
    return added < 0 ? added : 0;
}

static int plan_marker(const struct go_state *go, struct plan *plan, const char *name, enum tag tag)
{
    struct site *site;
    int error = go_plan_entry(go, plan, name, 0, &site);

    return error ? error : tag_sites(plan, 1, tag);
}

static int plan_old_reasons(const struct go_state *go, struct plan *plan)
{
    const struct symbol *function = go_binary_function(go->binary, "runtime.stopTheWorld");
    int error = plan_marker(go, plan, "runtime.finishsweep_m", TAG_SWEEP_TERMINATION);

    /* A collection that is not concurrent does both in one pause. */
    if (!error && go_binary_version(go->binary) < 12)
        error = plan_marker(go, plan, "runtime.gcMarkTermination", TAG_MARK_TERMINATION);
    /* The linker drops it from a program that stops the world only to collect. */
    if (error || !function)
        return error;

    /* At its entry a caller may still have to wait its turn; by this call it has the semaphore. */
    int added = go_plan_calls(go, plan, function, NULL, "runtime.systemstack");
    error = tag_sites(plan, added, TAG_REASON);
    for (int i = 1; i <= added; i++)
        for (unsigned word = 0; word < 2; word++)
            plan->sites[plan->count - i].args[word] = go_argument_slot(0, word);
    return error;
}

static int plan_stop(const struct go_state *go, struct plan *plan, bool numbered)
{
    const struct symbol *function;
    struct site *site;
    int error = go_find(go, STOP, &function);

    if (!error)
        error = function_plan_entry(plan, go->module, function, numbered ? 1 : 0, &site);
    if (error)
        return error;

    struct operand reason = site->args[0];
    tag_sites(plan, 1, TAG_STOPPING);
    if (numbered)
        site->args[0] = reason;
    /* A single step on the return would take longer than many a whole pause. */
    return tag_sites(plan, go_plan_endings(go, plan, function), TAG_STOPPED);
}

static int plan_start(const struct go_state *go, struct plan *plan)
{
    const struct symbol *function;
    int added = go_find(go, START, &function);

    if (added)
        return added;
    /* The runtime's own clock stops just before this call, which Go 1.15 made unconditional. */
    if (go_binary_version(go->binary) >= 15)
        added = go_plan_calls(go, plan, function, NULL, "runtime.wakep");
    if (added <= 0)
        added = function_plan_returns(plan, go->module, function);
    return tag_sites(plan, added, TAG_STARTED);
}

int go_plan_gc(struct tracee *tracee, struct plan *plan)
{
    struct go_state *go;
    int error = go_state_get(tracee, &go);

    if (error)
        return error;

    if (go_find_inliner(go, STOP, NULL) || go_find_inliner(go, START, NULL))
        return error_set(ENOTSUP,
                         "%s has the runtime's stops of the world inlined, so some would be "
                         "missed; build it with -pgo=off",
                         tracee->module.path);

    bool numbered = go_binary_version(go->binary) >= 20 && read_reasons(go);
    if (!numbered && go_binary_version(go->binary) > 20)
        return error_set(ENOEXEC,
                         "cannot find the runtime's reasons for stopping the world in %s; "
                         "oldtrace knows Go 1.%d to 1.%d, in builds that are not obfuscated",
                         tracee->module.path, GO_OLDEST_KNOWN, GO_NEWEST_KNOWN);
    error = numbered ? 0 : plan_old_reasons(go, plan);
    if (!error)
        error = plan_stop(go, plan, numbered);
    return error ? error : plan_start(go, plan);
}

/* With --all-pauses, a collector's pause has two rows: only the first tells the time to stop. */
static void report(const struct go_stop *stop, uint64_t end_ns, const struct pause_sink *sink)
{
    const char *phase = is_text(stop->reason, SWEEP_TERMINATION)  ? "GC pause: sweep termination"
                        : is_text(stop->reason, MARK_TERMINATION) ? "GC pause: mark termination"
                                                                  : NULL;
    struct pause pause = {
        .kind = phase ? PAUSE_GC : PAUSE_OTHER,
        .start_ns = stop->start_ns,
        .duration_ns = end_ns - stop->start_ns,
        .description = stop->reason,
        .shown = true,
        .counted = !phase,
        .all_pauses_only = true,
        .reason = stop->reason,
        .to_stop_ns = stop->stopped_ns - stop->start_ns,
    };

    sink->pause(sink->context, &pause);
    if (!phase)
        return;
    pause.description = phase;
    pause.counted = true;
    pause.all_pauses_only = false;
    sink->pause(sink->context, &pause);
}

static const char *reason_for(struct go_state *go, const struct hit *hit)
{
    const char *reason = go->next_reason;
    uint8_t number = hit->args[0];

    go->next_reason = NULL;
    /* With no sign of anything else, it is a mark termination, maybe one that finds more work. */
    if (!hit->site->args[0].present)
        return reason ? reason : MARK_TERMINATION;
    return number < GO_MAX_REASONS && go->reasons[number] ? go->reasons[number] : "unknown";
}

void go_decode_gc(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink)
{
    struct go_state *go = tracee->state;
    const struct module *module = &tracee->module;

    switch ((enum tag)hit->site->tag) {
    case TAG_REASON:
        go->next_reason = read_text(module->file, hit->args[0] - module->bias, hit->args[1]);
        if (!go->next_reason)
            go->next_reason = "unknown";
        break;
    case TAG_STOPPING:
        go->stop = (struct go_stop){.start_ns = hit->time_ns, .reason = reason_for(go, hit)};
        break;
    case TAG_STOPPED:
        go->stop.stopped_ns = hit->time_ns;
        break;
    case TAG_SWEEP_TERMINATION:
        go->stop.reason = SWEEP_TERMINATION;
        break;
    case TAG_MARK_TERMINATION:
        go->stop.reason = MARK_TERMINATION;
        break;
    case TAG_STARTED:
        /* A pause that began before tracing did has no known length. */
        if (go->stop.start_ns && go->stop.stopped_ns)
            report(&go->stop, hit->time_ns, sink);
        go->stop = (struct go_stop){0};
        break;
    }
}
