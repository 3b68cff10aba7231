/*
 * Where CRuby begins and ends a call.
 *
 * An instruction that sends a message calls a function, which returns Qundef if it has pushed a
 * frame for the interpreter to run. A method that is called from C starts in vm_exec() instead.
 *
 * A call ends when its control frame is popped, by `leave` or by an exception. Control frames are
 * an array, so after a pop the frame that has ended is the one just past the current one.
 *
 * Methods that are written in C have no such places, and are seen only through USDT probes.
 */
#include "compat/util/array.h"
#include "probes/plan/function.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/common/x86_interpreter.h"
#include "probes/runtime/ruby/ruby.h"
#include "symbolize/ruby/binary.h"

/* By the names in vm_core.h and method.h. */
enum {
    VM_MAIN_RACTOR = 32,
    EC_CFP = 16,
    CFP_EP = 32,
    ENV_METHOD_ENTRY = -16,
    ENTRY_DEFINITION = 16,
    ENTRY_OWNER = 32,
    DEFINITION_ORIGINAL_ID = 32,
    VM_FRAME_MAGIC_MASK = 0x7fff0001,
    VM_FRAME_MAGIC_METHOD = 0x11110001,
};

enum {
    MIN_HANDLERS = 180,
    MIN_RUNNING_EC_OFFSET = 128,
};

struct finder {
    const struct module *module;
    struct plan *plan;
    const struct ruby_binary *binary;
    struct access_path context; /* the execution context that holds the GVL */
    struct code_body core;
    uint64_t table;
    size_t table_count;
    bool failed;
};

/* Where a thread has no context of its own, these take the main Ractor's running one. */
static bool find_running_context(struct finder *finder)
{
    struct elf_file *file = finder->module->file;
    const struct symbol *variable = elf_file_export(file, "ruby_current_execution_context_ptr");
    const struct symbol *user = elf_file_export(file, "rb_postponed_job_trigger")
                                    ?: elf_file_export(file, "rb_postponed_job_register_one");
    struct access_path path;
    struct code_body body;

    if (variable) {
        finder->context = (struct access_path){variable->address, 1, {0}};
        return true;
    }
    code_body_open(&body, file, user ? user->address : 0);
    for (const struct x86_instruction *at = NULL; (at = code_next(&body, at));) {
        if (access_path_of(file, code_callee(&body, at), &path) && !path.variable &&
            path.count == 2 && path.offsets[0] == VM_MAIN_RACTOR &&
            path.offsets[1] >= MIN_RUNNING_EC_OFFSET)
            finder->context = (struct access_path){
                finder->binary->vm_pointer, 3, {0, VM_MAIN_RACTOR, path.offsets[1]}};
    }
    code_body_close(&body);
    return finder->context.count;
}

/* With is_above, the frame is the one that is about to be pushed, or has just been popped. */
static void set_frame(const struct finder *finder, struct site *site, enum site_action action,
                      bool is_above)
{
    struct operand context = access_path_operand(&finder->context, site->at.address);

    site->action = action;
    site->label = NULL;
    site->frame = (struct site_frame){operand_load(context, EC_CFP, X86_WORD), operand_frame(),
                                      .is_popped = is_above};
    site->frame.address.addend = is_above ? -finder->binary->release->control_frame_bytes : 0;
    /* Each fiber has its own context. */
    if (action == SITE_CALL_ENTER)
        site->coroutine = context;
    memset(site->args, 0, sizeof(site->args));
}

static void fill_enter(const struct finder *finder, struct site *site)
{
    struct operand environment = operand_load(operand_frame(), CFP_EP, X86_WORD);
    struct operand entry = operand_load(environment, ENV_METHOD_ENTRY, X86_WORD);
    struct operand kind = operand_load(environment, 0, X86_WORD);

    set_frame(finder, site, SITE_CALL_ENTER, false);
    kind.mask = VM_FRAME_MAGIC_MASK;
    site->filters[1] = filter_unless(kind, operand_constant(VM_FRAME_MAGIC_METHOD));
    site->frame.named_later = true;
    site->args[0] = operand_load(entry, ENTRY_OWNER, X86_WORD);
    site->args[1] = operand_load(operand_load(entry, ENTRY_DEFINITION, X86_WORD),
                                 DEFINITION_ORIGINAL_ID, X86_WORD);
}

static uint8_t qundef(const struct finder *finder)
{
    return finder->binary->release->version >= 302 ? 0x24 : 0x34;
}

/* cmp $Qundef, REGISTER; returns the register, or X86_NO_REGISTER. */
static uint8_t compared_with_qundef(const struct finder *finder, const struct x86_instruction *at)
{
    size_t size;
    const uint8_t *code = elf_file_bytes(finder->module->file, at->address, &size);

    return at->length == 4 && (code[0] & 0xfe) == 0x48 && code[1] == 0x83 && code[2] >= 0xf8 &&
                   code[3] == qundef(finder)
               ? at->destination
               : X86_NO_REGISTER;
}

/* Stops at a call whose result is compared with Qundef, and probes the branch that follows. */
static bool add_enter_after(const struct code_body *core, const struct x86_instruction *call,
                            void *context)
{
    struct finder *finder = context;
    const struct x86_instruction *at =
        call->flow == X86_CALL ? code_at(core, x86_next(call)) : NULL;
    uint32_t holders = 1U << CPU_AX;
    bool compared = false;

    /* Calls with several paths to them jump to one comparison. */
    for (int jumps = 0;
         at && (at->flow == X86_NEXT || (at->flow == X86_JUMP && !at->indirect && jumps++ < 2));
         at = code_at(core, at->flow == X86_NEXT ? x86_next(at) : (uint64_t)at->value)) {
        bool copies = at->effect == X86_COPY && !at->value && holders >> at->source & 1;

        compared |= holders >> compared_with_qundef(finder, at) & 1;
        holders = (holders & ~at->writes) | (copies ? at->writes : 0);
    }
    if (!compared || !holders || !at || at->flow != X86_BRANCH)
        return false;

    struct site *site = code_plan_site(finder->plan, finder->module, at, SITE_CALL_ENTER);
    finder->failed |= !site;
    if (site) {
        fill_enter(finder, site);
        site->filters[0] = filter_unless(operand_register(__builtin_ctz(holders)),
                                         operand_constant(qundef(finder)));
    }
    return true;
}

/* The names of the instructions are in the order of their numbers. Returns 0 if there is none such.
 */
static uint64_t handler_named(const struct finder *finder, const char *wanted)
{
    static const char FIRST[] = "nop\0getlocal\0setlocal";
    uint64_t address;
    size_t size;
    const char *data =
        (const char *)elf_file_section(finder->module->file, ".rodata", &address, &size);
    const char *name = data ? memmem(data, size, FIRST, sizeof(FIRST)) : NULL, *end;

    for (size_t i = 0;
         name && i < finder->table_count && (end = memchr(name, 0, data + size - name));
         i++, name = end + 1) {
        if (strcmp(name, wanted) == 0)
            return code_handler(&finder->core, finder->table, i);
    }
    return 0;
}

static bool add_enters(struct finder *finder)
{
    static const struct {
        const char *name;
        bool is_in_all_releases;
    } senders[] = {{"opt_send_without_block", true},
                   {"send", true},
                   {"invokesuper", true},
                   {"invokeblock", true},
                   {"sendforward", false},
                   {"invokesuperforward", false}};
    const struct symbol exec = {"vm_exec", finder->binary->loop.parts[0].start, .function = true};
    struct site *site;

    for (size_t i = 0; i < ARRAY_SIZE(senders); i++) {
        uint64_t handler = handler_named(finder, senders[i].name);

        if (handler ? !code_search(&finder->core, handler, add_enter_after, finder)
                    : senders[i].is_in_all_releases)
            return false;
    }
    if (finder->failed || function_plan_entry(finder->plan, finder->module, &exec, 0, &site))
        return false;
    fill_enter(finder, site);
    return true;
}

/* ec->cfp = cfp + 1. Returns the end of the block in which this instruction begins that; or NULL.
 */
static const struct x86_instruction *pop_from(const struct finder *finder,
                                              const struct code_body *body,
                                              const struct x86_instruction *sum)
{
    if (sum->effect != X86_COPY || sum->value != finder->binary->release->control_frame_bytes ||
        sum->source == CPU_SP)
        return NULL;
    for (const struct x86_instruction *at = code_at(body, x86_next(sum));
         at && at->flow == X86_NEXT && !x86_writes(at, sum->destination);
         at = code_at(body, x86_next(at))) {
        if (at->memory.overwritten && at->memory.offset == EC_CFP && at->memory.base != CPU_SP &&
            at->source == sum->destination)
            return code_block_end(body, at);
    }
    return NULL;
}

static size_t add_pops(struct finder *finder, const struct code_body *body)
{
    size_t count = 0;

    for (const struct x86_instruction *at = NULL; (at = code_next(body, at));) {
        const struct x86_instruction *end = pop_from(finder, body, at);
        struct site *site =
            end ? code_plan_site(finder->plan, finder->module, end, SITE_CALL_LEAVE) : NULL;

        if (site)
            set_frame(finder, site, SITE_CALL_LEAVE, true);
        finder->failed |= end && !site;
        count += site != NULL;
    }
    return count;
}

/* vm_exec() unwinds after an exception, itself or through a function that it calls. */
static size_t add_unwinding(struct finder *finder, const struct code_body *exec)
{
    size_t count = add_pops(finder, exec);

    for (const struct x86_instruction *at = NULL; (at = code_next(exec, at));) {
        uint64_t callee = code_callee(exec, at);
        struct code_body body = {0};

        if (callee != finder->core.parts[0].start && code_body_open(&body, exec->file, callee))
            count += add_pops(finder, &body);
        code_body_close(&body);
    }
    return count;
}

/* The probes come just before a C method's frame is pushed, and just after it is popped. */
static bool add_c_methods(const struct finder *finder, const char *probe, enum site_action action)
{
    struct plan *plan = finder->plan;
    int count = usdt_present(finder->module, RUBY_PROVIDER, probe)
                    ? usdt_plan(plan, finder->module, RUBY_PROVIDER, probe, 3)
                    : 0;

    for (int i = 1; i <= count; i++) {
        struct site *site = &plan->sites[plan->count - i];

        if (action == SITE_CALL_ENTER) {
            site->strings[0].pointer = site->args[0];
            site->strings[1].pointer = site->args[1];
        }
        set_frame(finder, site, action, true);
    }
    return count >= 0;
}

static const char *find_sites(struct finder *finder, struct code_body *exec)
{
    struct elf_file *file = finder->module->file;

    if (!finder->binary)
        return "it is not a release build of Ruby 2.7 to 4.0";
    if (!find_running_context(finder))
        return "the running thread cannot be found";
    if (!code_body_open(&finder->core, file, finder->binary->core) ||
        !code_body_open(exec, file, finder->binary->loop.parts[0].start) ||
        !(finder->table = code_find_table(&finder->core, MIN_HANDLERS, &finder->table_count)))
        return "its interpreter has no table of handlers";
    if (!add_enters(finder) || !add_c_methods(finder, "cmethod__entry", SITE_CALL_ENTER))
        return "the handlers that call a method are not as expected";
    if (!add_pops(finder, &finder->core) || !add_unwinding(finder, exec) || finder->failed ||
        !add_c_methods(finder, "cmethod__return", SITE_CALL_LEAVE))
        return "the code that ends a call is not as expected";
    return NULL;
}

const char *ruby_find_call_sites(const struct module *module, struct plan *plan)
{
    struct finder finder = {.module = module, .plan = plan, .binary = ruby_binary_of(module->file)};
    struct code_body exec = {0};
    const char *missing = find_sites(&finder, &exec);

    code_body_close(&exec);
    code_body_close(&finder.core);
    return missing;
}
