/*
 * Where PHP's hybrid VM begins and ends a call. It keeps the current frame in r14.
 *
 * A call begins in the handlers of DO_UCALL, DO_FCALL and DO_FCALL_BY_NAME, or, for a callback or a
 * generator that resumes, in execute_ex() itself. It ends in the handler of RETURN, of a yield, or
 * of GENERATOR_CREATE. Exceptions and returns by reference share a helper function, and a generator
 * ends in zend_generator_close().
 */
#include "compat/util/array.h"
#include "compat/util/text.h"
#include "probes/plan/function.h"
#include "probes/runtime/common/x86_interpreter.h"
#include "probes/runtime/php/php.h"
#include "symbolize/php/release.h"

enum opcode {
    DO_FCALL = 60,
    RETURN = 62,
    RETURN_BY_REF = 111,
    DO_UCALL = 130,
    DO_FCALL_BY_NAME = 131,
    GENERATOR_CREATE = 139,
    HANDLE_EXCEPTION = 149,
    YIELD = 160,
    YIELD_FROM = 166,
    COMMON_OPCODES = 195, /* that every known release has */
};

/* Offsets, by the names in Zend/. */
enum {
    EX_CALL = 8,
    EX_FUNC = 24,
    EX_CALL_INFO = 40,
    FUNCTION_NAME = 8,
    FUNCTION_SCOPE = 16,
    CLASS_NAME = 8,
    STRING_TEXT = 24,
    CONTEXT_KIND = 8,
};

enum {
    ZEND_USER_FUNCTION = 2,
    MIN_HANDLERS = 2000,
    MAX_HELPER_DEPTH = 3,
};

struct finder {
    const struct module *module;
    struct plan *plan;
    struct code_body loop;
    uint64_t table;
    size_t table_count;
    uint32_t specs[COMMON_OPCODES]; /* the low half of each is the index of its first handler */
    uint64_t invalid;               /* the handler of operands that an opcode never has */
};

static bool find_specs(struct finder *finder)
{
    static const uint32_t FIRST[] = {0, 0x30001, 0x3001a};
    uint64_t address;
    size_t size;
    const uint8_t *data = elf_file_section(finder->module->file, ".rodata", &address, &size);
    const uint8_t *specs = data ? memmem(data, size, FIRST, sizeof(FIRST)) : NULL;

    if (!specs || (size_t)(data + size - specs) < sizeof(finder->specs))
        return false;
    memcpy(finder->specs, specs, sizeof(finder->specs));
    finder->invalid = code_handler(&finder->loop, finder->table, finder->table_count - 1);
    return true;
}

static uint64_t first_handler(const struct finder *finder, enum opcode opcode)
{
    return code_handler(&finder->loop, finder->table, (uint16_t)finder->specs[opcode]);
}

/* An opcode has a handler for each kind of operand. */
static bool each_handler(const struct finder *finder, enum opcode opcode,
                         bool (*add)(const struct finder *, uint64_t handler))
{
    size_t first = (uint16_t)finder->specs[opcode], end = finder->table_count, count = 0;

    for (size_t i = 0; i < COMMON_OPCODES; i++) {
        if ((uint16_t)finder->specs[i] > first && (uint16_t)finder->specs[i] < end)
            end = (uint16_t)finder->specs[i];
    }
    for (size_t i = first; i < end; i++) {
        uint64_t handler = code_handler(&finder->loop, finder->table, i);

        if (handler != finder->invalid && !add(finder, handler))
            return false;
        count += handler != finder->invalid;
    }
    return count;
}

static struct operand function_field(int offset, uint8_t size)
{
    struct operand field =
        operand_load(operand_load(operand_frame(), EX_FUNC, X86_WORD), offset, size);

    field.may_be_null = true;
    return field;
}

static void fill_enter(struct site *site, struct operand frame)
{
    *site = (struct site){
        .at = site->at, .action = SITE_CALL_ENTER, .frame = {frame, .key = operand_frame()}};
    site->strings[0].pointer =
        operand_load(function_field(FUNCTION_SCOPE, X86_WORD), CLASS_NAME, X86_WORD);
    site->strings[1].pointer = function_field(FUNCTION_NAME, X86_WORD);
    site->strings[0].pointer.addend = site->strings[1].pointer.addend = STRING_TEXT;
}

static void fill_leave(struct site *site, struct operand frame)
{
    *site = (struct site){
        .at = site->at, .action = SITE_CALL_LEAVE, .frame = {frame, .key = operand_frame()}};
}

/* The handler overwrites EX(call) at once, so the callee is taken from a register that has it. */
static bool add_enter(const struct finder *finder, uint64_t handler)
{
    const struct x86_instruction *end = code_handler_site(&finder->loop, handler);
    const struct symbol *hook = elf_file_export(finder->module->file, "zend_execute_ex");
    uint32_t holders = 0;

    for (const struct x86_instruction *at = code_at(&finder->loop, handler); at != end;
         at = code_next(&finder->loop, at)) {
        bool loads = at->memory.accessed && !at->memory.written && at->memory.base == CPU_R14 &&
                     at->memory.offset == EX_CALL && at->memory.size == X86_WORD && !holders;
        bool copies = at->effect == X86_COPY && !at->value && holders >> at->source & 1;

        holders = (holders & ~at->writes) | (loads || copies ? at->writes : 0);
    }

    /* The variants for extensions that observe calls do all their work in a function. */
    bool is_untouched = end && end->address == handler && end->flow == X86_CALL;
    struct site *site = (holders || is_untouched) && hook
                            ? code_plan_site(finder->plan, finder->module, end, SITE_CALL_ENTER)
                            : NULL;
    if (!end || !site)
        return false;
    fill_enter(site, holders ? operand_register(__builtin_ctz(holders))
                             : operand_load(operand_register(CPU_R14), EX_CALL, X86_WORD));
    /* If an extension has hooked the VM, every call goes on to execute_ex(), and counts there. */
    site->filters[0] = filter_unless(operand_global(end->address, hook->address, X86_WORD),
                                     operand_address(end->address, finder->loop.parts[0].start));
    site->filters[1] = filter_unless(function_field(0, 1), operand_constant(ZEND_USER_FUNCTION));
    return true;
}

static bool add_leave(const struct finder *finder, uint64_t handler)
{
    const struct x86_instruction *end = code_handler_site(&finder->loop, handler);
    const struct x86_instruction *at = code_at(&finder->loop, handler);

    while (at != end && !x86_writes(at, CPU_R14))
        at = code_next(&finder->loop, at);

    struct site *site = code_plan_site(finder->plan, finder->module, at, SITE_CALL_LEAVE);
    if (site)
        fill_leave(site, operand_register(CPU_R14));
    return site;
}

/* The leave helper looks at EX_CALL_INFO() before any other part of the frame. */
static bool is_leave_helper(const struct code_body *body)
{
    const struct x86_instruction *at = code_next(body, NULL);

    while (at && at->flow == X86_NEXT &&
           !(at->memory.accessed && !at->memory.written && at->memory.base == CPU_R14))
        at = code_next(body, at);
    return at && at->memory.base == CPU_R14 && at->memory.offset - EX_CALL_INFO >= 0 &&
           at->memory.offset - EX_CALL_INFO < (int)sizeof(uint32_t);
}

/* Searches the function that a handler calls, and then what that goes on to. 0 if it is not found.
 */
static uint64_t find_leave_helper(const struct finder *finder, enum opcode opcode)
{
    const struct x86_instruction *call = code_at(&finder->loop, first_handler(finder, opcode));
    uint64_t function = call ? code_callee(&finder->loop, call) : 0, helper = 0;
    struct table queue = {0};

    for (int *depth = table_put(&queue, &function, sizeof(function), sizeof(*depth));
         depth && !helper; depth = table_next(depth)) {
        struct code_body body;

        function = *(const uint64_t *)table_key(depth, NULL);
        if (code_body_open(&body, finder->module->file, function) && *depth &&
            is_leave_helper(&body))
            helper = function;
        for (const struct x86_instruction *at = NULL;
             *depth + 1 < MAX_HELPER_DEPTH && (at = code_next(&body, at));) {
            uint64_t callee = code_callee(&body, at);
            int *next = callee ? table_put(&queue, &callee, sizeof(callee), sizeof(*next)) : NULL;

            if (next && !*next)
                *next = *depth + 1;
        }
        code_body_close(&body);
    }
    table_clear(&queue);
    return helper;
}

static struct site *add_entry(const struct finder *finder, const struct symbol *function,
                              unsigned needed)
{
    struct site *site;

    return function && !function_plan_entry(finder->plan, finder->module, function, needed, &site)
               ? site
               : NULL;
}

static bool add_functions(const struct finder *finder, const struct php_release *release)
{
    struct elf_file *file = finder->module->file;
    const struct symbol helper = {"zend_leave_helper", find_leave_helper(finder, HANDLE_EXCEPTION),
                                  .function = true};
    struct site *site;

    if (!helper.address || helper.address != find_leave_helper(finder, RETURN_BY_REF) ||
        !(site = add_entry(finder, &helper, 0)))
        return false;
    fill_leave(site, operand_register(CPU_R14));
    if (!(site = add_entry(finder, elf_file_export(file, "zend_generator_close"), 1)))
        return false;
    fill_leave(site, operand_load(site->args[0], release->generator.execute_data, X86_WORD));
    if (!(site = add_entry(finder, elf_file_export(file, "execute_ex"), 1)))
        return false;
    fill_enter(site, site->args[0]);
    return true;
}

/* Calls nest within a fiber. The main one, whose context has no kind, goes by its thread. */
static bool add_fibers(const struct finder *finder)
{
    const struct symbol *function =
        elf_file_export(finder->module->file, "zend_fiber_switch_context");
    struct site *site = add_entry(finder, function, 1);

    if (!site || !plan_add(finder->plan))
        return !function;
    site = &finder->plan->sites[finder->plan->count - 2];

    struct operand context = operand_load(site->args[0], 0, X86_WORD);
    struct operand kind = operand_load(context, CONTEXT_KIND, X86_WORD);
    site[0] = site[1] = (struct site){.at = site->at, .action = SITE_COROUTINE};
    site[0].args[0] = context;
    site[0].filters[0] = filter_range(kind, 0, 0);
    site[1].at.shares_trap = true;
    site[1].filters[0] = filter_unless(kind, operand_constant(0));
    return true;
}

static const char *find_sites(struct finder *finder)
{
    static const enum opcode calls[] = {DO_UCALL, DO_FCALL, DO_FCALL_BY_NAME};
    static const enum opcode returns[] = {RETURN, YIELD, YIELD_FROM, GENERATOR_CREATE};
    const struct php_release *release = php_release_of(finder->module->file);
    const struct symbol *loop = elf_file_export(finder->module->file, "execute_ex");

    if (!release)
        return "it is not a release build of PHP 7.4 to 8.5, or it is thread-safe (ZTS)";
    if (!loop || !code_body_open(&finder->loop, finder->module->file, loop->address) ||
        !(finder->table = code_find_table(&finder->loop, MIN_HANDLERS, &finder->table_count)) ||
        !find_specs(finder))
        return "its VM is not the hybrid one that GCC builds";
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
        if (!each_handler(finder, calls[i], add_enter))
            return "the handlers that call a function are not as expected";
    }
    for (size_t i = 0; i < ARRAY_SIZE(returns); i++) {
        if (!each_handler(finder, returns[i], add_leave))
            return "the handlers that return are not as expected";
    }
    return add_functions(finder, release) && add_fibers(finder)
               ? NULL
               : "the code that ends a call with an exception is not as expected";
}

const char *php_find_call_sites(const struct module *module, struct plan *plan)
{
    struct finder finder = {.module = module, .plan = plan};
    const char *missing = find_sites(&finder);

    code_body_close(&finder.loop);
    return missing;
}
