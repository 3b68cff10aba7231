/*
 * Where CPython begins and ends a call. A generator's every resumption is a call.
 *
 * - Up to 3.10, the evaluation loop is itself called for each.
 * - From 3.11, each begins with a RESUME instruction, and a generator leaves by YIELD_VALUE. Only
 *   throw() and close() run no RESUME: they call the loop with an exception pending.
 * - In 3.11, every other way out tests the frame's is_entry flag.
 * - From 3.12, every other way out makes the caller current, and calls _PyEval_FrameClearAndPop().
 *
 * Where the callee's frame is gone by the leave, the key is the caller's frame, which has only one
 * callee at a time.
 */
#include "bpfobj/script.h"
#include "compat/util/array.h"
#include "compat/util/text.h"
#include "probes/plan/function.h"
#include "probes/runtime/python/python.h"

enum {
    OPCODES = 256,
    MAX_VARIANTS = 3,
    MIN_WAYS_OUT = 3, /* a return, the making of a generator, and an exception */
    EVAL_BREAKER_EVENTS = 0xff,
    FRAME_TO_EXCEPTION = 40, /* in the thread's state, from the frame to the pending exception */
};

/* Each list of opcodes has the plain one, then those that it is specialised or instrumented to. */
static const struct opcodes {
    int minor;
    int resume[MAX_VARIANTS], yield[MAX_VARIANTS], return_value;
    /* RESUME runs again once it has instrumented its code. It compares these two to find out. */
    int code_version, current_version;
} RELEASES[] = {
    {11, {151, 150}, {86}, 83, 0, 0},
    {12, {151, 240}, {150, 243}, 83, 160, 48},
    {13, {149, 207, 236}, {118, 241}, 36, 168, 24},
    {14, {128, 196, 245}, {120, 247}, 35, 168, 24},
};

struct finder {
    const struct module *module;
    struct plan *plan;
    struct python_build build;
    const struct opcodes *opcodes;
    struct code_body loop;
    uint64_t table;
};

static struct operand current_frame(const struct finder *finder, const struct site *site)
{
    const struct python_release *release = &finder->build.release;
    struct operand frame =
        operand_load(access_path_operand(&finder->build.thread, site->at.address),
                     release->thread.frame, X86_WORD);

    return release->thread.cframe_frame == SCRIPT_NONE
               ? frame
               : operand_load(frame, release->thread.cframe_frame, X86_WORD);
}

static struct operand code_field(const struct python_release *release, int offset)
{
    struct operand field = operand_load(
        operand_load(operand_frame(), release->frame.code, X86_WORD), offset, X86_WORD);

    field.untags = true;
    return field;
}

static void fill_enter(const struct finder *finder, struct site *site, struct operand frame)
{
    const struct python_release *release = &finder->build.release;

    *site = (struct site){.at = site->at, .action = SITE_CALL_ENTER};
    site->frame.address = frame;
    site->frame.key = release->minor == 11
                          ? operand_frame()
                          : operand_load(operand_frame(), release->frame.previous, X86_WORD);
    site->strings[0].pointer = code_field(release, release->code.file);
    site->strings[1].pointer = code_field(release, release->code.own_name);
    site->boxed = (struct boxed_strings){release->string.ascii, release->string.other};
}

static void fill_leave(const struct finder *finder, struct site *site)
{
    *site = (struct site){.at = site->at, .action = SITE_CALL_LEAVE};
    site->frame = (struct site_frame){current_frame(finder, site), operand_frame(),
                                      .is_popped = finder->build.release.minor != 11};
}

static bool add_leave(const struct finder *finder, const struct x86_instruction *instruction)
{
    struct site *site = code_plan_site(finder->plan, finder->module, instruction, SITE_CALL_LEAVE);

    if (site)
        fill_leave(finder, site);
    return site;
}

static const char *find_in_old_loop(const struct finder *finder, const struct symbol *loop)
{
    unsigned argument = finder->build.release.minor > 8;
    int count = function_plan_returns(finder->plan, finder->module, loop);
    struct site *entry;

    for (int i = 0; i < count; i++)
        fill_leave(finder, &finder->plan->sites[i]);
    if (count < 0 ||
        function_plan_entry(finder->plan, finder->module, loop, 1U << argument, &entry))
        return text_format("%s", error_text());
    fill_enter(finder, entry, entry->args[argument]);
    return NULL;
}

/* The context is the offset of the field. */
static bool reads_field(const struct code_body *body, const struct x86_instruction *at,
                        void *offset)
{
    (void)body;
    return at->memory.accessed && !at->memory.written && at->memory.base != CPU_SP &&
           at->memory.base != CPU_IP && at->memory.offset == *(const int *)offset;
}

static bool writes_field(const struct code_body *body, const struct x86_instruction *at,
                         void *offset)
{
    (void)body;
    return at->memory.overwritten && at->memory.base != CPU_SP && at->memory.size == X86_WORD &&
           at->memory.offset == *(const int *)offset;
}

static uint64_t handler_of(const struct finder *finder, int opcode)
{
    return code_handler(&finder->loop, finder->table, opcode);
}

static void skip_stale_code(const struct finder *finder, struct site *site)
{
    bool in_thread = finder->opcodes->minor > 12;
    const struct access_path *holder =
        in_thread ? &finder->build.thread : &finder->build.interpreter;
    struct operand current = operand_load(access_path_operand(holder, site->at.address),
                                          finder->opcodes->current_version, X86_WORD);

    current.mask = in_thread ? ~(uint64_t)EVAL_BREAKER_EVENTS : 0;
    site->filters[1] =
        filter_unless(code_field(&finder->build.release, finder->opcodes->code_version), current);
}

static bool add_resumes(const struct finder *finder)
{
    int version = finder->opcodes->code_version;

    for (const int *opcode = finder->opcodes->resume;
         opcode < finder->opcodes->resume + MAX_VARIANTS && *opcode; opcode++) {
        uint64_t handler = handler_of(finder, *opcode);
        struct site *site =
            code_plan_site(finder->plan, finder->module, code_handler_site(&finder->loop, handler),
                           SITE_CALL_ENTER);

        if (!site || (version && !code_search(&finder->loop, handler, reads_field, &version)))
            return false;
        fill_enter(finder, site, current_frame(finder, site));
        if (version)
            skip_stale_code(finder, site);
    }
    return true;
}

/* The loop starts by linking the frame to its caller's, in the block that makes it current. */
static bool add_throw(const struct finder *finder, const struct symbol *loop)
{
    const struct python_release *release = &finder->build.release;
    int previous = release->frame.previous;
    const struct x86_instruction *link =
        code_search(&finder->loop, loop->address, writes_field, &previous);
    struct site *site = code_plan_site(finder->plan, finder->module,
                                       code_block_end(&finder->loop, link), SITE_CALL_ENTER);

    if (!site)
        return false;
    fill_enter(finder, site, current_frame(finder, site));

    struct operand thread = access_path_operand(&finder->build.thread, site->at.address);
    site->filters[0] = filter_range(
        operand_load(thread, release->thread.frame + FRAME_TO_EXCEPTION, X86_WORD), 0, 0);
    return true;
}

static bool tests_entry_flag(const struct code_body *body, const struct x86_instruction *at,
                             void *offset)
{
    return at->memory.size == 1 && reads_field(body, at, offset);
}

static bool add_leaves_by_flag(const struct finder *finder)
{
    const struct code_body *loop = &finder->loop;
    int flag = finder->build.release.frame.detail, count = 0;

    for (const struct x86_instruction *at = NULL; (at = code_next(loop, at));) {
        if (!tests_entry_flag(loop, at, &flag))
            continue;
        if (!add_leave(finder, code_block_end(loop, at)))
            return false;
        count++;
    }
    return count >= MIN_WAYS_OUT &&
           code_search(loop, handler_of(finder, finder->opcodes->return_value), tests_entry_flag,
                       &flag) &&
           add_leave(finder,
                     code_handler_site(loop, handler_of(finder, finder->opcodes->yield[0])));
}

static bool is_call(const struct code_body *body, const struct x86_instruction *at, void *context)
{
    (void)context;
    return at->flow == X86_CALL && code_callee(body, at);
}

/* Before 3.13 it is not exported. It is the first function that RETURN_VALUE calls. */
static uint64_t find_pop(const struct finder *finder)
{
    const struct symbol *exported =
        elf_file_export(finder->module->file, "_PyEval_FrameClearAndPop");
    const struct code_body *loop = &finder->loop;
    const struct x86_instruction *call =
        code_search(loop, handler_of(finder, finder->opcodes->return_value), is_call, NULL);
    uint64_t pop = exported ? exported->address : call ? (uint64_t)call->value : 0;
    int callers = 0;

    /* With too few, it has been inlined somewhere. */
    for (const struct x86_instruction *at = NULL; (at = code_next(loop, at));)
        callers += pop && code_callee(loop, at) == pop;
    return callers >= MIN_WAYS_OUT ? pop : 0;
}

/* A yield clears the link to the caller's frame, in the block in which it makes that current. */
static bool add_leaves_by_pop(const struct finder *finder)
{
    const struct symbol pop = {"_PyEval_FrameClearAndPop", find_pop(finder), .function = true};
    int previous = finder->build.release.frame.previous;
    struct site *site;

    if (!pop.address || function_plan_entry(finder->plan, finder->module, &pop, 0, &site))
        return false;
    fill_leave(finder, site);
    for (const int *opcode = finder->opcodes->yield; *opcode; opcode++) {
        const struct x86_instruction *unlink =
            code_search(&finder->loop, handler_of(finder, *opcode), writes_field, &previous);

        if (!add_leave(finder, code_block_end(&finder->loop, unlink)))
            return false;
    }
    return true;
}

static const char *find_in_handlers(struct finder *finder, const struct symbol *loop)
{
    size_t count;

    for (size_t i = 0; i < ARRAY_SIZE(RELEASES); i++) {
        if (RELEASES[i].minor == finder->build.release.minor)
            finder->opcodes = &RELEASES[i];
    }
    if (!finder->opcodes || !code_body_open(&finder->loop, finder->module->file, loop->address) ||
        !(finder->table = code_find_table(&finder->loop, OPCODES, &count)))
        return "its interpreter has no table of handlers, as in a tail-calling build";
    if (!add_resumes(finder))
        return "the handlers of RESUME are not as expected";
    if (!add_throw(finder, loop))
        return "the start of its interpreter is not as expected";
    if (!(finder->opcodes->minor == 11 ? add_leaves_by_flag(finder) : add_leaves_by_pop(finder)))
        return "the code that ends a call is not as expected";
    return NULL;
}

const char *python_find_call_sites(const struct module *module, struct plan *plan)
{
    const struct symbol *loop = elf_file_export(module->file, "_PyEval_EvalFrameDefault");
    struct finder finder = {.module = module, .plan = plan};

    if (python_build_of(module->file, &finder.build))
        return text_format("%s", error_text());
    if (!loop)
        return "it has no _PyEval_EvalFrameDefault";

    const char *missing = finder.build.release.minor < 11 ? find_in_old_loop(&finder, loop)
                                                          : find_in_handlers(&finder, loop);
    code_body_close(&finder.loop);
    return missing;
}
