#include "probes/bpf/operand_code.h"

#include "bpfobj/params.h"

struct writer {
    struct bpf_insn *code;
    size_t count;
};

static void put(struct writer *out, int code, int to, int from, int offset, int32_t immediate)
{
    out->code[out->count++] = (struct bpf_insn){
        .code = code, .dst_reg = to, .src_reg = from, .off = offset, .imm = immediate};
}

static void put_immediate(struct writer *out, int operation, int to, int32_t immediate)
{
    put(out, BPF_ALU64 | operation | BPF_K, to, 0, 0, immediate);
}

static void put_between(struct writer *out, int operation, int to, int from)
{
    put(out, BPF_ALU64 | operation | BPF_X, to, from, 0, 0);
}

static void put_load(struct writer *out, int to, int base, int offset)
{
    put(out, BPF_LDX | BPF_MEM | BPF_DW, to, base, offset, 0);
}

static void put_zero(struct writer *out, int stack_offset)
{
    put(out, BPF_ST | BPF_MEM | BPF_DW, BPF_REG_10, 0, stack_offset, 0);
}

/* R0 = R0 (operation) value, for a value of any width. */
static void put_wide(struct writer *out, int operation, uint64_t value)
{
    put(out, INSN_LOAD_WIDE, BPF_REG_2, 0, 0, (int32_t)value);
    put(out, 0, 0, 0, 0, (int32_t)(value >> 32));
    put_between(out, operation, BPF_REG_0, BPF_REG_2);
}

static void put_address(struct writer *out, const struct operand *operand)
{
    if (operand->from_frame)
        put_load(out, BPF_REG_0, BPF_REG_10, OPERAND_FRAME_OFFSET);
    else if (operand->has_base)
        put_load(out, BPF_REG_0, BPF_REG_1, (int)(operand->base * sizeof(uint64_t)));
    else
        put_immediate(out, BPF_MOV, BPF_REG_0, 0);
    if (operand->scale) {
        put_load(out, BPF_REG_2, BPF_REG_1, (int)(operand->index * sizeof(uint64_t)));
        put_immediate(out, BPF_MUL, BPF_REG_2, operand->scale);
        put_between(out, BPF_ADD, BPF_REG_0, BPF_REG_2);
    }
    if (operand->constant)
        put_wide(out, BPF_ADD, operand->constant);
}

/* R0 = the size bytes at R0 + offset, or 0 with the fault noted. */
static void put_read(struct writer *out, int32_t offset, int size)
{
    put_between(out, BPF_MOV, BPF_REG_3, BPF_REG_0);
    put_immediate(out, BPF_ADD, BPF_REG_3, offset);
    put_zero(out, OPERAND_SCRATCH_OFFSET);
    put_between(out, BPF_MOV, BPF_REG_1, BPF_REG_10);
    put_immediate(out, BPF_ADD, BPF_REG_1, OPERAND_SCRATCH_OFFSET);
    put_immediate(out, BPF_MOV, BPF_REG_2, size);
    put(out, INSN_CALL, 0, 0, 0, BPF_FUNC_probe_read);
    put_load(out, BPF_REG_1, BPF_REG_10, OPERAND_FAULT_OFFSET);
    put_between(out, BPF_OR, BPF_REG_1, BPF_REG_0);
    put(out, BPF_STX | BPF_MEM | BPF_DW, BPF_REG_10, BPF_REG_1, OPERAND_FAULT_OFFSET, 0);
    put_load(out, BPF_REG_0, BPF_REG_10, OPERAND_SCRATCH_OFFSET);
}

size_t operand_code(const struct operand *operand, struct bpf_insn *code)
{
    struct writer out = {.code = code};

    if (!operand->present) {
        put_immediate(&out, BPF_MOV, BPF_REG_0, 0);
        return out.count;
    }
    int size = operand->size ? operand->size : (int)sizeof(uint64_t);
    int spare_bits = 64 - size * 8;
    size_t null_checks[OPERAND_MAX_LOADS], check_count = 0;

    put_address(&out, operand);
    for (int i = 0; i < operand->loads && i < OPERAND_MAX_LOADS; i++) {
        if (i && operand->untags)
            put_immediate(&out, BPF_AND, BPF_REG_0, ~7);
        put_read(&out, operand->offsets[i], i + 1 == operand->loads ? size : 8);
        if (operand->may_be_null) {
            null_checks[check_count++] = out.count;
            put(&out, BPF_JMP | BPF_JEQ | BPF_K, BPF_REG_0, 0, 0, 0);
        }
    }
    if (operand->shift)
        put_immediate(&out, BPF_RSH, BPF_REG_0, operand->shift);
    if (spare_bits) {
        put_immediate(&out, BPF_LSH, BPF_REG_0, spare_bits);
        put_immediate(&out, operand->is_signed ? BPF_ARSH : BPF_RSH, BPF_REG_0, spare_bits);
    }
    if (operand->mask)
        put_wide(&out, BPF_AND, operand->mask);
    if (operand->addend)
        put_immediate(&out, BPF_ADD, BPF_REG_0, operand->addend);
    for (size_t i = 0; i < check_count; i++)
        code[null_checks[i]].off = (int16_t)(out.count - null_checks[i] - 1);
    if (operand->is_frame)
        put(&out, BPF_STX | BPF_MEM | BPF_DW, BPF_REG_10, BPF_REG_0, OPERAND_FRAME_OFFSET, 0);
    return out.count;
}

size_t operand_faults_code(struct bpf_insn *code)
{
    struct writer out = {.code = code};

    put_load(&out, BPF_REG_0, BPF_REG_10, OPERAND_FAULT_OFFSET);
    return out.count;
}

size_t operand_prologue(struct bpf_insn *code)
{
    struct writer out = {.code = code};

    put_zero(&out, OPERAND_FAULT_OFFSET);
    return out.count;
}
