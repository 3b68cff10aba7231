/* Sites inside the Go runtime's functions, on instructions that the kernel emulates. */
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "probes/plan/function.h"
#include "probes/runtime/go/go.h"
#include "symbolize/x86/disassembly.h"

int go_find(const struct go_state *go, const char *name, const struct symbol **function)
{
    *function = go_binary_function(go->binary, name);
    if (*function)
        return 0;
    return error_set(ENOENT,
                     "%s has no function %s; oldtrace knows the runtimes of Go 1.%d to 1.%d, "
                     "in builds that are not obfuscated",
                     go->module->path, name, GO_OLDEST_KNOWN, GO_NEWEST_KNOWN);
}

const struct symbol *go_find_inliner(const struct go_state *go, const char *name,
                                     const struct symbol *previous)
{
    size_t count;
    const struct symbol *functions = go_binary_functions(go->binary, &count);

    /* What is sought here is large, so only profile-guided builds inline it. */
    if (!go_binary_profile_guided(go->binary))
        return NULL;
    for (size_t i = previous ? (size_t)(previous - functions) + 1 : 0; i < count; i++)
        if (go_binary_inlines(go->binary, functions[i].address, name))
            return &functions[i];
    return NULL;
}

const struct symbol *go_find_holder(const struct go_state *go, const char *name,
                                    const struct symbol *previous)
{
    if (previous && strcmp(previous->name, name) == 0)
        return NULL;

    const struct symbol *inliner = go_find_inliner(go, name, previous);
    return inliner ? inliner : go_binary_function(go->binary, name);
}

int go_plan_entry(const struct go_state *go, struct plan *plan, const char *name, unsigned needed,
                  struct site **site)
{
    const struct symbol *function;
    int error = go_find(go, name, &function);

    return error ? error : function_plan_entry(plan, go->module, function, needed, site);
}

static int open_routine(const struct go_state *go, const struct symbol *function,
                        struct disassembly *disassembly)
{
    int error = disassembly_open(disassembly, go->module->file, function->address);

    if (!error && disassembly->sound)
        return 0;
    if (!error)
        disassembly_close(disassembly);
    return error_set(ENOEXEC, "cannot decode %s in %s, so it is not safe to probe", function->name,
                     go->module->path);
}

/* The instruction lies between the function's prologue and its epilogue. */
static int add_site(const struct go_state *go, struct plan *plan, const struct symbol *function,
                    const struct x86_instruction *instruction)
{
    bool in_registers = go_binary_register_abi(go->binary);
    struct operand stack = operand_register(CPU_SP);
    struct site *site = plan_add(plan);
    uint32_t frame = 0;

    if (!site)
        return error_no_memory();
    go_binary_frame_size(go->binary, instruction->address, &frame);
    site->action = SITE_EMIT;
    site->at.kind = PROBE_USER;
    site->at.module = *go->module;
    site->at.address = instruction->address;
    site->label = text_intern(function->name, strlen(function->name));
    site->at.single_steps = instruction->probing != X86_EMULATED;
    site->return_offset = (int32_t)frame;
    site->owns_frame = frame > 0;
    site->in_coroutine = true;
    site->args[0] = in_registers ? operand_register(CPU_AX) : operand_load(stack, 0, 8);
    site->args[1] = in_registers ? operand_register(CPU_BX) : operand_load(stack, 8, 8);
    return 0;
}

static bool calls(const struct go_state *go, const struct x86_instruction *instruction,
                  const char *name)
{
    if (instruction->flow != X86_CALL || instruction->indirect)
        return false;

    const struct symbol *callee = go_binary_function_at(go->binary, instruction->value);
    return callee && strcmp(callee->name, name) == 0;
}

/* True if the only way to this step is from a call of the named function, with no call between. */
static bool follows_call(const struct go_state *go, const struct disassembly *disassembly,
                         size_t index, const char *name)
{
    while (index > 0 && !disassembly->insns[index].targeted) {
        const struct x86_instruction *before = &disassembly->insns[--index].x86;

        if (before->flow != X86_NEXT && before->flow != X86_BRANCH)
            return calls(go, before, name);
    }
    return false;
}

/* Which instructions of a function get a site. */
struct choice {
    /* The instruction to probe for the step at this index, or NULL. */
    const struct x86_instruction *(*pick)(const struct go_state *go, const struct choice *choice,
                                          const struct disassembly *disassembly, size_t index);
    const char *after, *callee;
};

static int plan_choice(const struct go_state *go, struct plan *plan, const struct symbol *function,
                       const struct choice *choice)
{
    struct disassembly disassembly;
    int error = open_routine(go, function, &disassembly), added = 0;

    if (error)
        return error;
    for (size_t i = 0; i < disassembly.count && !error; i++) {
        const struct x86_instruction *instruction = choice->pick(go, choice, &disassembly, i);

        if (instruction) {
            error = add_site(go, plan, function, instruction);
            added++;
        }
    }
    disassembly_close(&disassembly);
    if (!error && !added)
        error = error_set(ENOENT, "in %s, %s does not %s%s where it should", go->module->path,
                          function->name, choice->callee ? "call " : "return",
                          choice->callee ? choice->callee : "");
    return error ? error : added;
}

static const struct x86_instruction *pick_call(const struct go_state *go,
                                               const struct choice *choice,
                                               const struct disassembly *disassembly, size_t index)
{
    const struct x86_instruction *instruction = &disassembly->insns[index].x86;
    bool wanted = calls(go, instruction, choice->callee) &&
                  (!choice->after || follows_call(go, disassembly, index, choice->after));

    return wanted ? instruction : NULL;
}

int go_plan_calls(const struct go_state *go, struct plan *plan, const struct symbol *function,
                  const char *after, const char *callee)
{
    return plan_choice(go, plan, function, &(struct choice){pick_call, after, callee});
}

/* The branch that tests a call's result, or else the instruction that the call returns to. */
static const struct x86_instruction *pick_result(const struct go_state *go,
                                                 const struct choice *choice,
                                                 const struct disassembly *disassembly,
                                                 size_t index)
{
    const struct instruction *next = &disassembly->insns[index + 1],
                             *end = disassembly->insns + disassembly->count;

    if (!calls(go, &disassembly->insns[index].x86, choice->callee) || next == end || next->targeted)
        return NULL;
    for (const struct instruction *insn = next; insn < end && !insn->targeted; insn++) {
        if (insn->x86.flow == X86_BRANCH)
            return &insn->x86;
        if (insn->x86.flow != X86_NEXT || insn->x86.effect > X86_COPY ||
            x86_writes(&insn->x86, CPU_AX))
            break;
    }
    return &next->x86;
}

int go_plan_results(const struct go_state *go, struct plan *plan, const struct symbol *function,
                    const char *callee)
{
    return plan_choice(go, plan, function, &(struct choice){pick_result, NULL, callee});
}

/* The last branch or call that every path to this return goes through, or the return itself. */
static const struct x86_instruction *pick_ending(const struct go_state *go,
                                                 const struct choice *choice,
                                                 const struct disassembly *disassembly,
                                                 size_t index)
{
    (void)go;
    (void)choice;
    if (disassembly->insns[index].x86.flow != X86_RETURN)
        return NULL;
    for (size_t i = index; i > 0 && !disassembly->insns[i].targeted; i--) {
        const struct x86_instruction *before = &disassembly->insns[i - 1].x86;

        if (before->flow != X86_NEXT && before->probing == X86_EMULATED)
            return before;
    }
    return &disassembly->insns[index].x86;
}

int go_plan_endings(const struct go_state *go, struct plan *plan, const struct symbol *function)
{
    return plan_choice(go, plan, function, &(struct choice){.pick = pick_ending});
}

bool go_keeps_first_argument(const struct go_state *go, const struct symbol *function)
{
    struct disassembly disassembly;
    bool kept = !go_binary_register_abi(go->binary);

    if (kept || open_routine(go, function, &disassembly))
        return kept;
    for (size_t i = 0; i < disassembly.count && !kept; i++) {
        const struct x86_instruction *instruction = &disassembly.insns[i].x86;
        const struct x86_memory *memory = &instruction->memory;
        uint32_t frame = 0;

        /* A store with no frame does not count: it only happens when the stack has to grow. */
        if (memory->written && memory->base == CPU_SP && memory->size == X86_WORD)
            go_binary_frame_size(go->binary, instruction->address, &frame);
        kept = frame > 0 && memory->offset == frame + X86_WORD;
    }
    disassembly_close(&disassembly);
    return kept;
}

struct operand go_argument_slot(unsigned depth, unsigned word)
{
    struct operand frame = operand_register(CPU_BP);

    while (depth--)
        frame = operand_load(frame, 0, X86_WORD);
    /* Above the saved frame pointer and the return address. */
    return operand_load(frame, (int32_t)(2 + word) * X86_WORD, X86_WORD);
}

bool go_find_argument_copy(const struct go_state *go, const struct symbol *function,
                           struct operand *copy)
{
    struct disassembly disassembly;
    uint8_t holder = X86_NO_REGISTER;
    bool found = false;

    if (open_routine(go, function, &disassembly))
        return false;
    for (size_t i = 0; i < disassembly.count && !found; i++) {
        const struct x86_instruction *instruction = &disassembly.insns[i].x86;
        const struct x86_memory *memory = &instruction->memory;
        bool on_stack = memory->accessed && memory->base == CPU_SP && memory->size == X86_WORD;
        uint32_t frame = 0;

        if (holder != X86_NO_REGISTER &&
            (instruction->flow == X86_CALL || x86_writes(instruction, holder)))
            holder = X86_NO_REGISTER;
        if (!on_stack || go_binary_frame_size(go->binary, instruction->address, &frame))
            continue;
        if (!memory->written && memory->offset == frame + X86_WORD)
            holder = instruction->destination;
        /* A store at offset 0 passes the argument on to another function. */
        found = holder != X86_NO_REGISTER && memory->overwritten && instruction->source == holder &&
                memory->offset > 0;
        if (found)
            *copy = operand_load(operand_load(operand_register(CPU_BP), 0, X86_WORD),
                                 (int32_t)(memory->offset - frame + X86_WORD), X86_WORD);
    }
    disassembly_close(&disassembly);
    return found;
}
