#include "symbolize/x86/disassembly.h"

#include "compat/util/array.h"
#include "compat/util/error.h"

/* Bounds come from an untrusted file, and each instruction takes 64 bytes here. */
#define MAX_FUNCTION_BYTES (2 << 20)

bool symbol_is_cold_part(const char *name)
{
    const char *suffix = strstr(name, ".cold");

    if (!suffix)
        return false;
    suffix += strlen(".cold");
    return suffix[strspn(suffix, ".0123456789")] == '\0' && (*suffix == '\0' || *suffix == '.');
}

bool disassembly_bounds(struct elf_file *file, uint64_t address, uint64_t *start, uint64_t *end)
{
    const struct symbol *symbol = elf_file_function_at(file, address);
    uint64_t size;

    if (symbol && address - symbol->address < symbol->size) {
        *start = symbol->address;
        size = symbol->size;
    } else if (elf_file_frame_range(file, address, start, &size) < 0) {
        return false;
    }
    *end = *start + size;
    return address >= *start && address < *end;
}

struct instruction *disassembly_at(const struct disassembly *disassembly, uint64_t address)
{
    size_t low = 0, high = disassembly->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        struct instruction *insn = &disassembly->insns[middle];

        if (insn->x86.address == address)
            return insn;
        if (insn->x86.address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

static int decode_all(struct disassembly *disassembly, const uint8_t *bytes, size_t size)
{
    struct x86_instruction instruction;
    size_t at = 0;

    while (at < size && x86_decode(bytes + at, size - at, disassembly->start + at, &instruction)) {
        struct instruction *insn = array_push(disassembly->insns, disassembly->count);

        if (!insn)
            return error_no_memory();
        insn->x86 = instruction;
        insn->offsets = (struct stack_offsets){OFFSET_UNKNOWN, OFFSET_UNKNOWN};
        disassembly->jumps_indirectly |= x86_jumps_indirectly(&instruction);
        at += instruction.length;
    }
    disassembly->sound = disassembly->start + at == disassembly->end;
    return 0;
}

/* Old C libraries jump over a lock prefix while they have only one thread. */
static bool skips_lock(const struct disassembly *disassembly, const uint8_t *bytes, uint64_t target)
{
    return disassembly_at(disassembly, target - 1) &&
           bytes[target - 1 - disassembly->start] == 0xf0;
}

/* An address inside the function can be a label only if some jump could go to it. */
static bool refers_to_data(const struct disassembly *disassembly, const struct x86_memory *memory)
{
    if (!memory->present || memory->thread_local ||
        !disassembly_contains(disassembly, memory->offset) ||
        (memory->base != CPU_IP && memory->base != X86_NO_REGISTER))
        return false;
    if (memory->accessed)
        return true;
    return memory->base == CPU_IP && (uint64_t)memory->offset != disassembly->start &&
           !disassembly->jumps_indirectly;
}

static void mark_targets(struct disassembly *disassembly, const uint8_t *bytes)
{
    for (size_t i = 0; i < disassembly->count; i++) {
        const struct x86_instruction *instruction = &disassembly->insns[i].x86;
        const struct x86_memory *memory = &instruction->memory;
        uint64_t target = instruction->value;
        bool calls_inward =
            instruction->flow == X86_CALL && !instruction->indirect && target != disassembly->start;
        bool may_be_label = instruction->effect == X86_CONSTANT && target != disassembly->start;
        bool names_itself = memory->present && memory->base == CPU_IP &&
                            disassembly_contains(disassembly, memory->offset);

        if (instruction->effect == X86_STRANGE || refers_to_data(disassembly, memory))
            disassembly->sound = false;
        if (names_itself && (uint64_t)memory->offset != disassembly->start)
            target = memory->offset;
        else if (!x86_jumps_directly(instruction) && !calls_inward && !may_be_label)
            continue;
        if (!disassembly_contains(disassembly, target))
            continue;

        struct instruction *insn = disassembly_at(disassembly, target);
        if (insn)
            insn->targeted = true;
        else if (!may_be_label && !skips_lock(disassembly, bytes, target))
            disassembly->sound = false;
    }
}

int disassembly_open(struct disassembly *disassembly, struct elf_file *file, uint64_t address)
{
    size_t available;

    *disassembly = (struct disassembly){0};
    if (!disassembly_bounds(file, address, &disassembly->start, &disassembly->end))
        return -ENOENT;

    const uint8_t *bytes = elf_file_bytes(file, disassembly->start, &available);
    uint64_t size = disassembly->end - disassembly->start;
    if (!bytes || size > available || size > MAX_FUNCTION_BYTES)
        return -ENOENT;

    int err = decode_all(disassembly, bytes, size);
    if (!err) {
        mark_targets(disassembly, bytes);
        err = disassembly_read_tables(disassembly, file);
    }
    if (err)
        disassembly_close(disassembly);
    return err;
}

void disassembly_close(struct disassembly *disassembly)
{
    free(disassembly->insns);
    free(disassembly->cold_cases);
    *disassembly = (struct disassembly){0};
}

static int32_t moved(int32_t offset, int64_t distance)
{
    const int64_t largest_frame = 1 << 30;

    if (offset == OFFSET_UNKNOWN || distance < -largest_frame || distance > largest_frame ||
        llabs(offset + distance) > largest_frame)
        return OFFSET_UNKNOWN;
    return offset + distance;
}

static int32_t register_offset(struct stack_offsets offsets, uint8_t which)
{
    return which == CPU_SP ? offsets.sp : which == CPU_BP ? offsets.bp : OFFSET_UNKNOWN;
}

int32_t instruction_stack_offset(const struct instruction *insn)
{
    const struct x86_memory *memory = &insn->x86.memory;

    if (!memory->present || memory->thread_local || memory->index != X86_NO_REGISTER)
        return OFFSET_UNKNOWN;
    return moved(register_offset(insn->offsets, memory->base), memory->offset);
}

struct stack_offsets instruction_offsets_after(const struct instruction *insn)
{
    const struct x86_instruction *instruction = &insn->x86;
    struct stack_offsets offsets = insn->offsets;
    int32_t result = OFFSET_UNKNOWN;

    if (instruction->effect == X86_LEAVE)
        return (struct stack_offsets){moved(offsets.bp, X86_WORD), OFFSET_UNKNOWN};
    if (instruction->effect == X86_PUSH || instruction->effect == X86_POP)
        offsets.sp = moved(offsets.sp, instruction->effect == X86_PUSH ? -X86_WORD : X86_WORD);
    if (instruction->effect == X86_COPY)
        result = moved(register_offset(offsets, instruction->source), instruction->value);
    if (x86_writes(instruction, CPU_SP))
        offsets.sp = result;
    if (x86_writes(instruction, CPU_BP))
        offsets.bp = result;
    return offsets;
}

/*
 * The instructions whose successors are still to be visited. What follows a call waits for all
 * else, since the callee may never return and the next instruction may belong to another path.
 */
struct flood {
    struct disassembly *disassembly;
    struct instruction **pending, **calls;
    size_t pending_count, call_count;
    bool tables_entered;
};

static void reach(struct flood *flood, struct instruction *insn, struct stack_offsets offsets)
{
    if (!insn || insn->reached)
        return;
    insn->reached = true;
    insn->offsets = offsets;
    flood->pending[flood->pending_count++] = insn;
}

static void visit(struct flood *flood, struct instruction *insn)
{
    struct disassembly *disassembly = flood->disassembly;
    const struct x86_instruction *instruction = &insn->x86;
    struct stack_offsets after = instruction_offsets_after(insn);

    if (x86_jumps_directly(instruction))
        reach(flood, disassembly_at(disassembly, instruction->value), after);
    if (insn->switches && !flood->tables_entered) {
        flood->tables_entered = true;
        for (size_t i = 0; i < disassembly->count; i++) {
            if (disassembly->insns[i].in_table)
                reach(flood, &disassembly->insns[i], after);
        }
    }
    if (insn + 1 == disassembly->insns + disassembly->count)
        return;
    if (instruction->flow == X86_CALL)
        flood->calls[flood->call_count++] = insn;
    else if (instruction->flow == X86_NEXT || instruction->flow == X86_BRANCH)
        reach(flood, insn + 1, after);
}

int disassembly_enter(struct disassembly *disassembly, uint64_t address,
                      struct stack_offsets offsets)
{
    struct flood flood = {.disassembly = disassembly};

    flood.pending = calloc(2 * disassembly->count + 1, sizeof(struct instruction *));
    if (!flood.pending)
        return error_no_memory();
    flood.calls = flood.pending + disassembly->count;

    reach(&flood, disassembly_at(disassembly, address), offsets);
    for (size_t call = 0; flood.pending_count || call < flood.call_count;) {
        if (flood.pending_count) {
            visit(&flood, flood.pending[--flood.pending_count]);
        } else {
            reach(&flood, flood.calls[call] + 1, flood.calls[call]->offsets);
            call++;
        }
    }
    free(flood.pending);
    return 0;
}

const struct instruction *disassembly_open_end(const struct disassembly *disassembly)
{
    for (size_t i = disassembly->count; i-- > 0;) {
        const struct x86_instruction *instruction = &disassembly->insns[i].x86;

        if (instruction->effect == X86_NOTHING)
            continue;
        /* A function that ends in a call or a system call expects no return from it. */
        bool runs_on = instruction->flow == X86_BRANCH ||
                       (instruction->flow == X86_NEXT && instruction->effect != X86_SYSCALL);
        return runs_on ? &disassembly->insns[i] : NULL;
    }
    return NULL;
}
