/*
 * Jump tables. A compiler may load a table's address long before the jump, so no attempt is made to
 * tie one to the other: each address that the function names is read as a table for as long as its
 * entries land on the function's instructions. That can only find too many targets, which is safe.
 */
#include "symbolize/x86/disassembly.h"

#include "compat/util/array.h"
#include "compat/util/error.h"

#define MAX_TABLE 4096
#define LOOK_BACK 12

struct tables {
    struct disassembly *disassembly;
    struct elf_file *file;
    uint64_t *bases; /* sorted */
    size_t count;
};

static int compare_addresses(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

    return (left > right) - (left < right);
}

static int collect_bases(struct tables *tables)
{
    for (size_t i = 0; i < tables->disassembly->count; i++) {
        const struct x86_instruction *instruction = &tables->disassembly->insns[i].x86;
        const struct x86_memory *memory = &instruction->memory;
        bool relative = memory->base == CPU_IP && !memory->accessed;
        bool absolute = memory->base == X86_NO_REGISTER && memory->scale == X86_WORD;

        if (memory->present ? !relative && !absolute : instruction->effect != X86_CONSTANT)
            continue;

        uint64_t *base = array_push(tables->bases, tables->count);
        if (!base)
            return error_no_memory();
        *base = memory->present ? memory->offset : instruction->value;
    }
    if (tables->count)
        qsort(tables->bases, tables->count, sizeof(*tables->bases), compare_addresses);
    return 0;
}

/* An entry is either an address or, in 4 bytes, a distance from the table. 0 if there is none. */
static uint64_t read_entry(struct elf_file *file, uint64_t base, uint64_t address, size_t width)
{
    size_t available;
    const uint8_t *bytes = elf_file_bytes(file, address, &available);
    uint64_t target;
    int32_t distance;

    if (!bytes || available < width)
        return 0;
    if (width == sizeof(distance)) {
        memcpy(&distance, bytes, sizeof(distance));
        return base + distance;
    }
    memcpy(&target, bytes, sizeof(target));
    if (target)
        return target;

    const struct relocation *found = elf_file_relocation_at(file, address);
    return found && !found->name[0] ? (uint64_t)found->addend : 0;
}

static bool may_be_cold(struct elf_file *file, uint64_t address)
{
    const struct symbol *symbol = elf_file_function_at(file, address);
    uint64_t start, end;

    return symbol ? symbol_is_cold_part(symbol->name)
                  : disassembly_bounds(file, address, &start, &end);
}

/* Returns 1 if this is a table of the function's, 0 if it is not, or an error. */
static int read_table(const struct tables *tables, uint64_t base, uint64_t limit, size_t width)
{
    struct disassembly *disassembly = tables->disassembly;
    size_t earlier_cold_cases = disassembly->cold_case_count;
    bool has_inner = false, has_first = false;

    for (size_t i = 0; i < MAX_TABLE && base + i * width < limit; i++) {
        uint64_t target = read_entry(tables->file, base, base + i * width, width);
        struct instruction *insn = disassembly_at(disassembly, target);

        if (insn == disassembly->insns) {
            has_first = true;
        } else if (insn) {
            has_inner = insn->targeted = insn->in_table = true;
        } else if (!disassembly_contains(disassembly, target) &&
                   may_be_cold(tables->file, target)) {
            uint64_t *cold = array_push(disassembly->cold_cases, disassembly->cold_case_count);

            if (!cold)
                return error_no_memory();
            *cold = target;
        } else if (target != disassembly->end) { /* where a case that cannot happen is put */
            break;
        }
    }
    /* Otherwise this is a table of functions, which may well include this one. */
    if (has_inner && has_first)
        disassembly->insns[0].targeted = disassembly->insns[0].in_table = true;
    if (!has_inner)
        disassembly->cold_case_count = earlier_cold_cases;
    return has_inner;
}

/* The instruction that last set the register that a jump goes through, if it is close by. */
static const struct x86_instruction *find_definition(const struct disassembly *disassembly,
                                                     size_t jump)
{
    uint8_t which = disassembly->insns[jump].x86.source;

    for (size_t i = jump; i-- > 0 && jump - i <= LOOK_BACK;) {
        const struct x86_instruction *instruction = &disassembly->insns[i].x86;

        if (instruction->flow != X86_NEXT && instruction->flow != X86_BRANCH)
            break;
        if (x86_writes(instruction, which))
            return instruction;
    }
    return NULL;
}

static bool is_switch(const struct disassembly *disassembly, size_t index, bool has_address_table)
{
    const struct x86_instruction *origin = &disassembly->insns[index].x86;

    if (!origin->memory.present)
        origin = find_definition(disassembly, index);
    if (!origin)
        return false;
    /* No pointer to a function is the sum of two registers. */
    return origin->effect == X86_SUM ||
           (has_address_table && origin->memory.present && origin->memory.scale == X86_WORD);
}

int disassembly_read_tables(struct disassembly *disassembly, struct elf_file *file)
{
    struct tables tables = {.disassembly = disassembly, .file = file};
    bool has_address_table = false;

    if (!disassembly->jumps_indirectly)
        return 0;

    int result = collect_bases(&tables);
    for (size_t i = 0; result >= 0 && i < tables.count; i++) {
        uint64_t limit = i + 1 < tables.count ? tables.bases[i + 1] : UINT64_MAX;

        result = read_table(&tables, tables.bases[i], limit, sizeof(uint64_t));
        has_address_table |= result > 0;
        if (result == 0)
            result = read_table(&tables, tables.bases[i], limit, sizeof(int32_t));
    }
    free(tables.bases);

    for (size_t i = 0; i < disassembly->count; i++) {
        if (x86_jumps_indirectly(&disassembly->insns[i].x86))
            disassembly->insns[i].switches = is_switch(disassembly, i, has_address_table);
    }
    return result < 0 ? result : 0;
}
