/* Sites inside the Go runtime's functions, on instructions that the kernel emulates. */
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "probes/plan/function.h"
#include "probes/runtime/go/go.h"
#include "symbolize/x86/disassembly.h"

int go_find(const struct go_copy *go, const char *name, const struct symbol **function)
{
    *function = go_binary_function(go->binary, name);
    if (*function)
        return 0;
    return error_set(ENOENT,
                     "%s has no function %s; oldtrace knows the runtimes of Go 1.%d to 1.%d, "
                     "in builds that are not obfuscated",
                     go->module.path, name, GO_OLDEST_KNOWN, GO_NEWEST_KNOWN);
}

const struct symbol *go_find_inliner(const struct go_copy *go, const char *name,
                                     const struct symbol *previous)
{
    size_t count;
    const struct symbol *functions = go_binary_functions(go->binary, &count);

    /* Only large functions are asked about, and only profile-guided builds inline those. */
    if (!go_binary_profile_guided(go->binary))
        return NULL;
    for (size_t i = previous ? (size_t)(previous - functions) + 1 : 0; i < count; i++)
        if (go_binary_inlines(go->binary, functions[i].address, name))
            return &functions[i];
    return NULL;
}

int go_plan_entry(const struct go_copy *go, struct plan *plan, const char *name, unsigned needed,
                  struct site **site)
{
    const struct symbol *function;
    int error = go_find(go, name, &function);

    return error ? error : function_plan_entry(plan, &go->module, function, needed, site);
}

static int disassemble(const struct go_copy *go, const struct symbol *function,
                       struct disassembly *disassembly)
{
    int error = disassembly_open(disassembly, go->module.file, function->address);

    if (!error && disassembly->sound)
        return 0;
    if (!error)
        disassembly_close(disassembly);
    return error_set(ENOEXEC, "cannot decode %s in %s, so it is not safe to probe", function->name,
                     go->module.path);
}

/* The instruction lies between the function's prologue and its epilogue. */
static int add_site(const struct go_copy *go, struct plan *plan, const struct symbol *function,
                    const struct x86_instruction *instruction)
{
    struct site *site = plan_add(plan);
    uint32_t frame = 0;

    if (!site)
        return error_no_memory();
    go_binary_frame_size(go->binary, instruction->address, &frame);
    site->action = SITE_EMIT;
    site->at.kind = PROBE_USER;
    site->at.module = go->module;
    site->at.address = instruction->address;
    site->label = text_intern(function->name, strlen(function->name));
    site->at.single_steps = instruction->probing != X86_EMULATED;
    site->return_offset = (int32_t)frame;
    site->owns_frame = frame > 0;
    site->in_coroutine = true;
    return 0;
}

static bool calls(const struct go_copy *go, const struct x86_instruction *instruction,
                  const char *name)
{
    if (instruction->flow != X86_CALL || instruction->indirect)
        return false;

    const struct symbol *callee = go_binary_function_at(go->binary, instruction->value);
    return callee && strcmp(callee->name, name) == 0;
}

/* The instruction to probe for the one at this index, or NULL. */
typedef const struct x86_instruction *pick_fn(const struct go_copy *go, const char *callee,
                                              const struct disassembly *disassembly, size_t index);

static int plan_choice(const struct go_copy *go, struct plan *plan, const struct symbol *function,
                       pick_fn *pick, const char *callee)
{
    struct disassembly disassembly;
    int error = disassemble(go, function, &disassembly), added = 0;

    if (error)
        return error;
    for (size_t i = 0; i < disassembly.count && !error; i++) {
        const struct x86_instruction *instruction = pick(go, callee, &disassembly, i);

        if (instruction) {
            error = add_site(go, plan, function, instruction);
            added++;
        }
    }
    disassembly_close(&disassembly);
    if (!error && !added)
        error = error_set(ENOENT, "in %s, %s does not %s%s where it should", go->module.path,
                          function->name, callee ? "call " : "return", callee ? callee : "");
    return error ? error : added;
}

static const struct x86_instruction *pick_call(const struct go_copy *go, const char *callee,
                                               const struct disassembly *disassembly, size_t index)
{
    const struct x86_instruction *instruction = &disassembly->insns[index].x86;

    return calls(go, instruction, callee) ? instruction : NULL;
}

int go_plan_calls(const struct go_copy *go, struct plan *plan, const struct symbol *function,
                  const char *callee)
{
    return plan_choice(go, plan, function, pick_call, callee);
}

/* The last branch or call that every path to this return goes through, or the return itself. */
static const struct x86_instruction *pick_ending(const struct go_copy *go, const char *callee,
                                                 const struct disassembly *disassembly,
                                                 size_t index)
{
    (void)go;
    (void)callee;
    if (disassembly->insns[index].x86.flow != X86_RETURN)
        return NULL;
    for (size_t i = index; i > 0 && !disassembly->insns[i].targeted; i--) {
        const struct x86_instruction *before = &disassembly->insns[i - 1].x86;

        if (before->flow != X86_NEXT && before->probing == X86_EMULATED)
            return before;
    }
    return &disassembly->insns[index].x86;
}

int go_plan_endings(const struct go_copy *go, struct plan *plan, const struct symbol *function)
{
    return plan_choice(go, plan, function, pick_ending, NULL);
}

struct operand go_stack_argument(unsigned word)
{
    /* Above the saved frame pointer and the return address. */
    return operand_load(operand_register(CPU_BP), (int32_t)(2 + word) * X86_WORD, X86_WORD);
}
