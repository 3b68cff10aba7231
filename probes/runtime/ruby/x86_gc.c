/*
 * Ruby's collector in a build without USDT probes. It works in steps, and most are lazy sweeps, so
 * the function that starts a collection is not enough.
 *
 * Each step begins with gc_enter(), which is inlined into a few functions, and ends shortly before
 * such a function returns. gc_enter() is known by its check that no step is under way: a branch to
 * code that reports the bug "during_gc != 0".
 */
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/common/x86_interpreter.h"
#include "probes/runtime/ruby/ruby.h"

enum tag {
    STEP_BEGIN,
    STEP_END,
};

enum {
    ARG_COUNT, /* GC.count */
    ARG_MODE,
};

enum mode {
    MODE_NONE,
    MODE_MARKING,
    MODE_MASK = 3,
};

enum {
    MIN_ENTERS = 3,
    MAX_REPORT_BYTES = 16,
    BRANCH_BYTES = 6,
    DURING_GC = 0x20, /* in the byte that has the mode */
};

struct finder {
    const struct module *module;
    struct plan *plan;
    uint64_t message;
    int32_t flags_offset; /* in the object space */
    size_t enters;
    struct table holders;
};

/* Looks only at bytes, since it is asked about every branch in the file. */
static bool reports_bug(const struct finder *finder, uint64_t address)
{
    size_t size;
    const uint8_t *code = elf_file_bytes(finder->module->file, address, &size);
    int32_t displacement;

    for (size_t at = 0; code && at < MAX_REPORT_BYTES && at + sizeof(displacement) <= size; at++) {
        memcpy(&displacement, code + at, sizeof(displacement));
        if (address + at + sizeof(displacement) + displacement == finder->message)
            return true;
    }
    return false;
}

static int add_enter(struct finder *finder, uint64_t address)
{
    const struct x86_instruction *branch = NULL, *load = NULL;
    struct code_body body;
    int err = 0;

    code_body_open(&body, finder->module->file, address);
    for (const struct x86_instruction *at = NULL; !branch && (at = code_next(&body, at));) {
        branch = at->address == address ? at : NULL;
        load = branch ? load : at->flow != X86_NEXT ? NULL : at->memory.accessed ? at : load;
    }
    if (branch && load && load->memory.size == 1)
        finder->flags_offset = (int32_t)load->memory.offset;
    if (branch) {
        struct site *site = code_plan_site(finder->plan, finder->module, branch, SITE_EMIT);

        if (!site || !table_put(&finder->holders, &body.parts[0].start, sizeof(uint64_t), 0))
            err = error_no_memory();
        finder->enters++;
    }
    code_body_close(&body);
    return err;
}

/* test $DURING_GC, FLAGS; jne REPORT */
static int add_enters(struct finder *finder)
{
    static const uint8_t CHECK[] = {DURING_GC, 0x0f, 0x85};
    uint64_t start;
    size_t size;
    const uint8_t *text = elf_file_section(finder->module->file, ".text", &start, &size),
                  *at = text;
    int err = 0;

    while (!err && text && (at = memmem(at, text + size - at, CHECK, sizeof(CHECK))) &&
           ++at + BRANCH_BYTES <= text + size) {
        uint64_t branch = start + (at - text);
        int32_t displacement;

        memcpy(&displacement, at + BRANCH_BYTES - sizeof(displacement), sizeof(displacement));
        if (reports_bug(finder, branch + BRANCH_BYTES + displacement))
            err = add_enter(finder, branch);
    }
    return err;
}

static int add_returns(struct finder *finder)
{
    for (void *each = table_first(&finder->holders); each; each = table_next(each)) {
        const struct symbol holder = {"a step of Ruby's collector",
                                      *(const uint64_t *)table_key(each, NULL), .function = true};
        int count = function_plan_returns(finder->plan, finder->module, &holder);

        if (count < 0)
            return count;
        for (int i = 1; i <= count; i++)
            finder->plan->sites[finder->plan->count - i].tag = STEP_END;
    }
    return 0;
}

int ruby_plan_gc_steps(struct tracee *tracee, struct plan *plan)
{
    static const char MESSAGE[] = "during_gc != 0";
    struct elf_file *file = tracee->module.file;
    const struct symbol *getter = elf_file_export(file, "rb_gc_count");
    struct finder finder = {.module = &tracee->module, .plan = plan};
    struct access_path count = {0};
    size_t size, first = plan->count;
    const uint8_t *constants = elf_file_section(file, ".rodata", &finder.message, &size);
    const uint8_t *message = constants ? memmem(constants, size, MESSAGE, sizeof(MESSAGE)) : NULL;
    int err = 0;

    if (message && getter && access_path_of(file, getter->address, &count) && count.variable) {
        finder.message += message - constants;
        err = add_enters(&finder) ?: add_returns(&finder);
    }
    table_clear(&finder.holders);
    if (!err && (finder.enters < MIN_ENTERS || !finder.flags_offset))
        return error_set(ENOTSUP,
                         "%s has no USDT probes, and its collector is not like that of Ruby 3.1 to "
                         "4.0; `oldtrace profile --native` shows the collector's time",
                         tracee->module.path);
    for (struct site *site = plan->sites + first;
         !err && site < array_end(plan->sites, plan->count); site++) {
        struct operand *mode = &site->args[ARG_MODE];

        /* Both are fields of the object space. */
        *mode = site->args[ARG_COUNT] = access_path_operand(&count, site->at.address);
        mode->offsets[mode->loads - 1] = finder.flags_offset;
        mode->mask = MODE_MASK;
    }
    return err;
}

/* One function may take two steps in a row, so the start of a step also ends the last one. */
void ruby_decode_gc_step(struct tracee *tracee, const struct hit *hit,
                         const struct pause_sink *sink)
{
    uint64_t state = hit->args[ARG_COUNT] * (MODE_MASK + 1) + hit->args[ARG_MODE];
    struct stage step;

    if (stage_end(tracee, hit, 0, &step)) {
        bool starts_collection = step.value / (MODE_MASK + 1) != hit->args[ARG_COUNT];
        enum mode mode = step.value & MODE_MASK;
        struct pause pause =
            pause_between(step.start_ns, hit->time_ns,
                          starts_collection      ? hit->args[ARG_MODE] == MODE_NONE
                                                       ? "GC mark stage, and all of the sweep stage"
                                                       : "GC mark stage"
                          : mode == MODE_MARKING ? "GC incremental marking"
                                                 : "GC sweep stage");

        if (starts_collection || mode != MODE_NONE)
            sink->pause(sink->context, &pause);
    }
    if (hit->site->tag == STEP_BEGIN)
        stage_begin(tracee, hit, 0, state);
}
