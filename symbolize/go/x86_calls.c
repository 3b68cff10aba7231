#include "symbolize/go/x86_calls.h"

#include "symbolize/go/binary.h"

#define LONGEST_CHECK 12
#define MAX_STACK_WORDS 256

/* Where a goroutine keeps the limits for ordinary functions and for those on the system stack. */
#define STACK_GUARD 16
#define STACK_TOP 8
#define STATUS_DEAD 6
#define SYSTEM_STACK_GUARD 24

const enum cpu_register go_call_arguments[6] = {CPU_AX, CPU_BX, CPU_CX, CPU_DI, CPU_SI, CPU_R8};

/* The code after a failed check saves registers, calls morestack and starts the function anew. */
static bool leads_to_morestack(const struct disassembly *disassembly,
                               const struct instruction *branch)
{
    const struct instruction *end = disassembly->insns + disassembly->count;
    const struct instruction *insn = disassembly_at(disassembly, branch->x86.value);
    size_t calls = 0;

    for (; insn && insn < end; insn++) {
        const struct x86_instruction *instruction = &insn->x86;

        if (instruction->flow == X86_CALL)
            calls++;
        else if (instruction->flow != X86_NEXT)
            return calls == 1 && instruction->flow == X86_JUMP &&
                   (uint64_t)instruction->value == disassembly->start;
    }
    return false;
}

/* Large frames have several branches to morestack; the last is always a jbe. */
static void find_check(const struct disassembly *disassembly, struct go_call *call)
{
    uint8_t goroutine = X86_NO_REGISTER;

    for (size_t i = 0; i < disassembly->count && i < LONGEST_CHECK; i++) {
        const struct instruction *insn = &disassembly->insns[i];
        const struct x86_instruction *instruction = &insn->x86;
        const struct x86_memory *memory = &instruction->memory;

        if (insn->frame.sp != 0 || (i > 0 && insn->targeted))
            return;
        if (memory->present && memory->accessed && memory->base != CPU_SP &&
            (memory->offset == STACK_GUARD || memory->offset == SYSTEM_STACK_GUARD))
            goroutine = memory->base;
        if (goroutine != X86_NO_REGISTER && x86_writes(instruction, goroutine))
            goroutine = X86_NO_REGISTER;
        if (instruction->flow == X86_NEXT)
            continue;
        if (instruction->flow != X86_BRANCH || !leads_to_morestack(disassembly, insn))
            return;
        if (instruction->below_or_equal && goroutine != X86_NO_REGISTER) {
            call->check = insn;
            call->goroutine_register = goroutine;
            return;
        }
    }
}

static bool uses_caller_frame(const struct disassembly *disassembly)
{
    for (size_t i = 0; i < disassembly->count; i++) {
        if (instruction_stack_offset(&disassembly->insns[i]) >= X86_WORD)
            return true;
    }
    return false;
}

struct go_call go_call_of(struct elf_file *file, const struct disassembly *disassembly)
{
    const struct go_binary *go = go_binary_of(file);
    struct go_call call = {0};

    if (!go || !go_binary_contains(go, disassembly->start))
        return call;
    call.in_coroutine = true;
    find_check(disassembly, &call);

    /* A few assembly functions take registers, and those have no use for the caller's frame. */
    bool assembly = go_binary_origin(go, disassembly->start) == GO_ASSEMBLY;
    call.goroutine_in_r14 = go_binary_register_abi(go) && !assembly;
    call.stack_arguments =
        !go_binary_register_abi(go) || (assembly && uses_caller_frame(disassembly));
    return call;
}

/*
 * Results follow the arguments on the stack, and nothing records where one ends and the other
 * begins. But a function writes each result before it reads it, and reads an argument first.
 */
static struct operand find_stack_result(const struct disassembly *disassembly, uint32_t size)
{
    enum {
        UNUSED,
        READ,
        WRITTEN
    } first_use[MAX_STACK_WORDS] = {UNUSED};
    size_t words = (size + (size_t)X86_WORD - 1) / X86_WORD, first = words;

    if (words > MAX_STACK_WORDS)
        return (struct operand){0};
    for (size_t i = 0; i < disassembly->count; i++) {
        const struct x86_instruction *instruction = &disassembly->insns[i].x86;
        int32_t offset = instruction_stack_offset(&disassembly->insns[i]);

        if (offset < X86_WORD || !instruction->memory.accessed)
            continue;
        for (size_t word = offset / X86_WORD - 1;
             word < words && (word + 1) * X86_WORD < (size_t)offset + instruction->memory.size;
             word++) {
            if (first_use[word] == UNUSED)
                first_use[word] = instruction->memory.overwritten ? WRITTEN : READ;
        }
    }
    while (first > 0 && first_use[first - 1] == WRITTEN)
        first--;
    if (first == words)
        return (struct operand){0};

    /* A narrow result leaves the rest of its word as it was. */
    int32_t offset = (first + 1) * X86_WORD;
    uint8_t width = 1;
    for (size_t i = 0; i < disassembly->count; i++) {
        const struct x86_memory *memory = &disassembly->insns[i].x86.memory;

        if (instruction_stack_offset(&disassembly->insns[i]) == offset && memory->written &&
            memory->size > width)
            width = memory->size < X86_WORD ? memory->size : X86_WORD;
    }
    return operand_load(operand_register(CPU_SP), offset, width);
}

struct operand go_call_result(struct elf_file *file, const struct disassembly *disassembly)
{
    uint32_t size;

    if (!go_call_of(file, disassembly).stack_arguments)
        return operand_register(CPU_AX);
    if (go_binary_argument_size(go_binary_of(file), disassembly->start, &size) < 0)
        return (struct operand){0};
    return find_stack_result(disassembly, size);
}

bool go_call_is_wrapper(struct elf_file *file, uint64_t address)
{
    const struct go_binary *go = go_binary_of(file);
    const struct symbol *function = go ? go_binary_function_at(go, address) : NULL;

    if (!function || go_binary_origin(go, address) != GO_GENERATED)
        return false;

    const struct symbol *wrapped = go_binary_function(go, function->name);
    return wrapped && go_binary_origin(go, wrapped->address) != GO_GENERATED;
}

struct coroutine_layout go_call_layout(struct elf_file *file)
{
    const struct go_binary *go = go_binary_of(file);
    int id = go ? go_binary_goid_offset(go) : 0, status = go ? go_binary_status_offset(go) : 0;

    return (struct coroutine_layout){.id_offset = id > 0 ? id : 0,
                                     .stack_top_offset = STACK_TOP,
                                     .status_offset = status > 0 ? status : 0,
                                     .dead_status = STATUS_DEAD};
}
