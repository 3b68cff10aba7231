#include "probes/plan/go_calls.h"

#include "symbolize/go/binary.h"

#define LONGEST_CHECK 12
#define MOST_STACK_WORDS 256

/* Where a goroutine keeps the limits for ordinary functions and for those on the system stack. */
#define STACK_GUARD 16
#define SYSTEM_STACK_GUARD 24

const enum cpu_register go_call_arguments[6] = {CPU_AX, CPU_BX, CPU_CX, CPU_DI, CPU_SI, CPU_R8};

/* The code after a failed check saves registers, calls morestack and starts the function anew. */
static bool leads_to_morestack(const struct routine *routine, const struct step *branch)
{
    const struct step *end = routine->steps + routine->count;
    const struct step *step = routine_step(routine, branch->instruction.value);
    size_t calls = 0;

    for (; step && step < end; step++) {
        const struct x86_instruction *instruction = &step->instruction;

        if (instruction->flow == X86_CALL)
            calls++;
        else if (instruction->flow != X86_NEXT)
            return calls == 1 && instruction->flow == X86_JUMP &&
                   (uint64_t)instruction->value == routine->start;
    }
    return false;
}

/* Large frames have several branches to morestack; the last is always a jbe. */
static void find_check(const struct routine *routine, struct go_call *call)
{
    uint8_t goroutine = X86_NO_REGISTER;

    for (size_t i = 0; i < routine->count && i < LONGEST_CHECK; i++) {
        const struct step *step = &routine->steps[i];
        const struct x86_instruction *instruction = &step->instruction;
        const struct x86_memory *memory = &instruction->memory;

        if (step->frame.sp != 0 || (i > 0 && step->targeted))
            return;
        if (memory->present && memory->accessed && memory->base != CPU_SP &&
            (memory->offset == STACK_GUARD || memory->offset == SYSTEM_STACK_GUARD))
            goroutine = memory->base;
        if (goroutine != X86_NO_REGISTER && x86_writes(instruction, goroutine))
            goroutine = X86_NO_REGISTER;
        if (instruction->flow == X86_NEXT)
            continue;
        if (instruction->flow != X86_BRANCH || !leads_to_morestack(routine, step))
            return;
        if (instruction->below_or_equal && goroutine != X86_NO_REGISTER) {
            call->check = step;
            call->goroutine_register = goroutine;
            return;
        }
    }
}

static bool uses_caller_frame(const struct routine *routine)
{
    for (size_t i = 0; i < routine->count; i++) {
        if (step_stack_offset(&routine->steps[i]) >= X86_WORD)
            return true;
    }
    return false;
}

struct go_call go_call_of(struct elf_file *file, const struct routine *routine)
{
    const struct go_binary *go = elf_file_go(file);
    struct go_call call = {0};

    if (!go || !go_binary_contains(go, routine->start))
        return call;
    call.in_go = true;
    find_check(routine, &call);

    /* A few assembly functions take registers, and those have no use for the caller's frame. */
    bool assembly = go_binary_origin(go, routine->start) == GO_ASSEMBLY;
    call.goroutine_in_r14 = go_binary_register_abi(go) && !assembly;
    call.stack_arguments = !go_binary_register_abi(go) || (assembly && uses_caller_frame(routine));
    return call;
}

/*
 * Results follow the arguments on the stack, and nothing records where one ends and the other
 * begins. But a function writes each result before it reads it, and reads an argument first.
 */
static struct operand find_stack_result(const struct routine *routine, uint32_t size)
{
    enum {
        UNUSED,
        READ,
        WRITTEN
    } first_use[MOST_STACK_WORDS] = {UNUSED};
    size_t words = (size + (size_t)X86_WORD - 1) / X86_WORD, first = words;

    if (words > MOST_STACK_WORDS)
        return (struct operand){0};
    for (size_t i = 0; i < routine->count; i++) {
        const struct x86_instruction *instruction = &routine->steps[i].instruction;
        int32_t offset = step_stack_offset(&routine->steps[i]);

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
    for (size_t i = 0; i < routine->count; i++) {
        const struct x86_memory *memory = &routine->steps[i].instruction.memory;

        if (step_stack_offset(&routine->steps[i]) == offset && memory->written &&
            memory->size > width)
            width = memory->size < X86_WORD ? memory->size : X86_WORD;
    }
    return operand_load(operand_register(CPU_SP), offset, width);
}

struct operand go_call_result(struct elf_file *file, const struct routine *routine)
{
    uint32_t size;

    if (!go_call_of(file, routine).stack_arguments)
        return operand_register(CPU_AX);
    if (go_binary_argument_size(elf_file_go(file), routine->start, &size) < 0)
        return (struct operand){0};
    return find_stack_result(routine, size);
}

bool go_call_is_wrapper(struct elf_file *file, uint64_t address)
{
    const struct go_binary *go = elf_file_go(file);
    const struct symbol *function = go ? go_binary_function_at(go, address) : NULL;

    if (!function || go_binary_origin(go, address) != GO_GENERATED)
        return false;

    const struct symbol *wrapped = go_binary_function(go, function->name);
    return wrapped && go_binary_origin(go, wrapped->address) != GO_GENERATED;
}
