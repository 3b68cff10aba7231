#include "symbolize/go/x86_abi.h"

#include <stdlib.h>
#include <string.h>

#include "symbolize/elf/demangle.h"
#include "symbolize/go/binary.h"

#define MAX_CHECK 12
#define MAX_STACK_WORDS 256

/* Where a goroutine keeps the limits for ordinary functions and for those on the system stack. */
#define STACK_GUARD 16
#define SYSTEM_STACK_GUARD 24

#define STACK_TOP 8
#define STATUS_DEAD 6

static const enum cpu_register argument_registers[ABI_ARGUMENTS] = {CPU_AX, CPU_BX, CPU_CX,
                                                                    CPU_DI, CPU_SI, CPU_R8};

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
static void find_check(const struct disassembly *disassembly, struct calling_convention *convention)
{
    uint8_t goroutine = X86_NO_REGISTER;

    for (size_t i = 0; i < disassembly->count && i < MAX_CHECK; i++) {
        const struct instruction *insn = &disassembly->insns[i];
        const struct x86_instruction *instruction = &insn->x86;
        const struct x86_memory *memory = &instruction->memory;

        if (insn->offsets.sp != 0 || (i > 0 && insn->targeted))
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
            convention->stack_check = insn;
            convention->check_register = goroutine;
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

static bool find_convention(struct elf_file *file, const struct disassembly *disassembly,
                            struct calling_convention *convention)
{
    const struct go_binary *go = go_binary_of(file);

    if (!go || !go_binary_contains(go, disassembly->start))
        return false;

    /* A few assembly functions take registers, and those never touch the caller's frame. */
    bool assembly = go_binary_origin(go, disassembly->start) == GO_ASSEMBLY;
    bool on_stack = !go_binary_register_abi(go) || (assembly && uses_caller_frame(disassembly));
    *convention = (struct calling_convention){
        .arguments = on_stack ? NULL : argument_registers,
        .in_coroutine = true,
        .coroutine_register = go_binary_register_abi(go) && !assembly ? CPU_R14 : X86_NO_REGISTER,
    };
    find_check(disassembly, convention);
    return true;
}

/*
 * Results follow the arguments on the stack, and nothing records where one ends and the other
 * begins. But a function writes each result before it reads it, and reads an argument first.
 */
static bool find_stack_result(struct elf_file *file, const struct disassembly *disassembly,
                              int32_t *result, uint8_t *width)
{
    enum {
        UNUSED,
        READ,
        WRITTEN
    } first_use[MAX_STACK_WORDS] = {UNUSED};
    uint32_t size;

    if (go_binary_argument_size(go_binary_of(file), disassembly->start, &size) < 0)
        return false;

    size_t words = (size + (size_t)X86_WORD - 1) / X86_WORD, first = words;
    if (words > MAX_STACK_WORDS)
        return false;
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
        return false;

    /* A narrow result leaves the rest of its word as it was. */
    *result = (first + 1) * X86_WORD;
    *width = 1;
    for (size_t i = 0; i < disassembly->count; i++) {
        const struct x86_memory *memory = &disassembly->insns[i].x86.memory;

        if (instruction_stack_offset(&disassembly->insns[i]) == *result && memory->written &&
            memory->size > *width)
            *width = memory->size < X86_WORD ? memory->size : X86_WORD;
    }
    return true;
}

/*
 * Generic code is compiled once for each shape of its type arguments, as in F[go.shape.int]. F[int]
 * is a stub that passes a dictionary to that. Some releases name both F[...].
 */
static bool wraps_generic(struct elf_file *file, const struct symbol *function)
{
    struct disassembly stub;
    bool found = false;

    if (!strchr(function->name, '[') || strstr(function->name, "go.shape.") ||
        disassembly_open(&stub, file, function->address) < 0)
        return false;

    char *own_name = demangle_source_name(function->name);
    for (size_t i = 0; own_name && !found && i < stub.count; i++) {
        const struct x86_instruction *call = &stub.insns[i].x86;

        if (call->flow != X86_CALL || call->indirect || disassembly_contains(&stub, call->value))
            continue;

        const struct symbol *callee = elf_file_function_at(file, call->value);
        char *name = callee ? demangle_source_name(callee->name) : NULL;
        found = name && strcmp(name, own_name) == 0;
        free(name);
    }
    free(own_name);
    disassembly_close(&stub);
    return found;
}

static bool is_wrapper(struct elf_file *file, const struct symbol *symbol)
{
    const struct go_binary *go = go_binary_of(file);
    const struct symbol *function = go ? go_binary_function_at(go, symbol->address) : NULL;

    if (!function)
        return false;
    if (wraps_generic(file, symbol))
        return true;
    if (go_binary_origin(go, symbol->address) != GO_GENERATED)
        return false;

    /* It converts between the stack and the register convention. */
    const struct symbol *wrapped = go_binary_function(go, function->name);
    return wrapped && go_binary_origin(go, wrapped->address) != GO_GENERATED;
}

static const struct symbol *find_scheduler(struct elf_file *file)
{
    const struct go_binary *go = go_binary_of(file);

    return go ? go_binary_function(go, "runtime.execute") : NULL;
}

static struct coroutine_layout goroutine_layout(struct elf_file *file)
{
    const struct go_binary *go = go_binary_of(file);
    int id = go ? go_binary_goid_offset(go) : 0, status = go ? go_binary_status_offset(go) : 0;

    return (struct coroutine_layout){.id_offset = id > 0 ? id : 0,
                                     .stack_top_offset = STACK_TOP,
                                     .status_offset = status > 0 ? status : 0,
                                     .dead_status = STATUS_DEAD};
}

const struct abi go_abi = {find_convention, find_stack_result, is_wrapper, find_scheduler,
                           goroutine_layout};
