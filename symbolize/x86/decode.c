#include "symbolize/x86/decode.h"

#include <capstone/capstone.h>

#include "compat/util/array.h"
#include "symbolize/x86/bytes.h"

/*
 * Capstone's table of architectures names each of them, which would link in 6 MB of other
 * decoders. With these definitions the linker has no reason to look for the real ones.
 */
#define OMIT_ARCHITECTURE(name)                                                                    \
    cs_err name##_global_init(void *handle __attribute__((unused)))                                \
    {                                                                                              \
        return CS_ERR_ARCH;                                                                        \
    }                                                                                              \
    cs_err name##_option(void *handle, cs_opt_type type __attribute__((unused)),                   \
                         size_t value __attribute__((unused)))                                     \
    {                                                                                              \
        return name##_global_init(handle);                                                         \
    }

OMIT_ARCHITECTURE(AArch64)
OMIT_ARCHITECTURE(ARM)
OMIT_ARCHITECTURE(EVM)
OMIT_ARCHITECTURE(M680X)
OMIT_ARCHITECTURE(M68K)
OMIT_ARCHITECTURE(Mips)
OMIT_ARCHITECTURE(PPC)
OMIT_ARCHITECTURE(Sparc)
OMIT_ARCHITECTURE(SystemZ)
OMIT_ARCHITECTURE(TMS320C64x)
OMIT_ARCHITECTURE(XCore)

#define CLASSIC(name, low, high)                                                                   \
    [CPU_##name] = {X86_REG_R##name, X86_REG_E##name, X86_REG_##name, X86_REG_##low, X86_REG_##high}
#define NUMBERED(name)                                                                             \
    [CPU_##name] = {X86_REG_##name, X86_REG_##name##D, X86_REG_##name##W, X86_REG_##name##B}

static const uint8_t register_parts[CPU_REGISTER_COUNT][5] = {
    CLASSIC(AX, AL, AH),
    CLASSIC(BX, BL, BH),
    CLASSIC(CX, CL, CH),
    CLASSIC(DX, DL, DH),
    CLASSIC(SI, SIL, SIL),
    CLASSIC(DI, DIL, DIL),
    CLASSIC(BP, BPL, BPL),
    CLASSIC(SP, SPL, SPL),
    NUMBERED(R8),
    NUMBERED(R9),
    NUMBERED(R10),
    NUMBERED(R11),
    NUMBERED(R12),
    NUMBERED(R13),
    NUMBERED(R14),
    NUMBERED(R15),
    [CPU_IP] = {X86_REG_RIP},
};

/* These change nothing but the flags and their first operand. */
static const uint16_t plain_instructions[] = {
    X86_INS_MOV,    X86_INS_MOVABS, X86_INS_MOVZX,  X86_INS_MOVSX,  X86_INS_MOVSXD, X86_INS_LEA,
    X86_INS_ADD,    X86_INS_SUB,    X86_INS_AND,    X86_INS_OR,     X86_INS_XOR,    X86_INS_NOT,
    X86_INS_NEG,    X86_INS_INC,    X86_INS_DEC,    X86_INS_SHL,    X86_INS_SHR,    X86_INS_SAR,
    X86_INS_ROL,    X86_INS_ROR,    X86_INS_CMP,    X86_INS_TEST,   X86_INS_BSWAP,  X86_INS_MOVD,
    X86_INS_MOVQ,   X86_INS_MOVAPS, X86_INS_MOVUPS, X86_INS_MOVAPD, X86_INS_MOVDQA, X86_INS_MOVDQU,
    X86_INS_XORPS,  X86_INS_XORPD,  X86_INS_PXOR,   X86_INS_SETE,   X86_INS_SETNE,  X86_INS_CMOVE,
    X86_INS_CMOVNE,
};

static const uint16_t strange_instructions[] = {
    X86_INS_IN,    X86_INS_INSB,  X86_INS_INSW,  X86_INS_INSD,  X86_INS_OUT,
    X86_INS_OUTSB, X86_INS_OUTSW, X86_INS_OUTSD, X86_INS_CLI,   X86_INS_STI,
    X86_INS_RETF,  X86_INS_RETFQ, X86_INS_IRET,  X86_INS_IRETD, X86_INS_IRETQ,
    X86_INS_LJMP,  X86_INS_LCALL, X86_INS_ENTER, X86_INS_INT1,  X86_INS_XLATB,
};

static struct {
    csh handle;
    cs_insn *instruction;
    uint8_t registers[X86_REG_ENDING];
    uint8_t effects[X86_INS_ENDING];
} decoder;

static bool decoder_open(void)
{
    if (decoder.instruction)
        return true;
    if (!decoder.handle && cs_open(CS_ARCH_X86, CS_MODE_64, &decoder.handle) != CS_ERR_OK)
        return false;
    cs_option(decoder.handle, CS_OPT_DETAIL, CS_OPT_ON);

    for (size_t whole = 0; whole < ARRAY_SIZE(register_parts); whole++) {
        for (size_t i = 0; i < ARRAY_SIZE(register_parts[0]); i++)
            decoder.registers[register_parts[whole][i]] = whole + 1;
    }
    decoder.registers[X86_REG_INVALID] = 0;
    memset(decoder.effects, X86_OTHER, sizeof(decoder.effects));
    for (size_t i = 0; i < ARRAY_SIZE(plain_instructions); i++)
        decoder.effects[plain_instructions[i]] = X86_PLAIN;
    for (size_t i = 0; i < ARRAY_SIZE(strange_instructions); i++)
        decoder.effects[strange_instructions[i]] = X86_STRANGE;
    decoder.effects[X86_INS_NOP] = decoder.effects[X86_INS_PAUSE] = X86_NOTHING;
    decoder.effects[X86_INS_PUSH] = decoder.effects[X86_INS_PUSHFQ] = X86_PUSH;
    decoder.effects[X86_INS_POP] = decoder.effects[X86_INS_POPFQ] = X86_POP;
    decoder.effects[X86_INS_LEAVE] = X86_LEAVE;
    decoder.effects[X86_INS_SYSCALL] = decoder.effects[X86_INS_INT] = X86_SYSCALL;

    decoder.instruction = cs_malloc(decoder.handle);
    return decoder.instruction != NULL;
}

static uint8_t whole_register(unsigned part)
{
    return part < X86_REG_ENDING && decoder.registers[part] ? decoder.registers[part] - 1
                                                            : X86_NO_REGISTER;
}

static uint8_t operand_whole_register(const cs_x86 *x86, unsigned index)
{
    return index < x86->op_count && x86->operands[index].type == X86_OP_REG
               ? whole_register(x86->operands[index].reg)
               : X86_NO_REGISTER;
}

static uint32_t register_bit(uint8_t which)
{
    return which == X86_NO_REGISTER ? 0 : 1U << which;
}

static enum x86_flow flow_of(const cs_insn *in)
{
    switch (in->id) {
    case X86_INS_JMP:
        return X86_JUMP;
    case X86_INS_CALL:
        return X86_CALL;
    case X86_INS_RET:
        return X86_RETURN;
    case X86_INS_UD2:
    case X86_INS_UD2B:
    case X86_INS_HLT:
    case X86_INS_INT3:
        return X86_STOP;
    case X86_INS_LOOP:
    case X86_INS_LOOPE:
    case X86_INS_LOOPNE:
    case X86_INS_XBEGIN:
        return X86_BRANCH;
    default:
        return in->id != X86_INS_LJMP && cs_insn_group(decoder.handle, in, X86_GRP_JUMP)
                   ? X86_BRANCH
                   : X86_NEXT;
    }
}

/* Capstone's own record of which operands are written has gaps, so the first one is presumed. */
static bool writes_first_operand(const cs_insn *in, const struct x86_instruction *out)
{
    return out->flow == X86_NEXT && out->effect != X86_PUSH && in->id != X86_INS_CMP &&
           in->id != X86_INS_TEST && in->id != X86_INS_BT;
}

static void read_memory(const cs_insn *in, struct x86_instruction *out)
{
    const cs_x86 *x86 = &in->detail->x86;

    for (unsigned i = 0; i < x86->op_count && !out->memory.present; i++) {
        const cs_x86_op *operand = &x86->operands[i];

        if (operand->type != X86_OP_MEM)
            continue;
        out->memory = (struct x86_memory){
            .present = true,
            .accessed = in->id != X86_INS_LEA,
            .written = i == 0 && writes_first_operand(in, out),
            .thread_local = operand->mem.segment == X86_REG_FS,
            .base = whole_register(operand->mem.base),
            .index = whole_register(operand->mem.index),
            .scale = operand->mem.scale,
            .size = operand->size,
            .offset = operand->mem.disp,
        };
        out->memory.overwritten = out->memory.written && (strncmp(in->mnemonic, "mov", 3) == 0 ||
                                                          strncmp(in->mnemonic, "set", 3) == 0);
        if (out->memory.base == CPU_IP)
            out->memory.offset = (int64_t)(x86_next(out) + operand->mem.disp);
    }
}

static void read_writes(const cs_insn *in, struct x86_instruction *out)
{
    if (writes_first_operand(in, out))
        out->writes = register_bit(out->destination);
    if (in->id == X86_INS_XCHG || in->id == X86_INS_XADD)
        out->writes |= register_bit(out->source);
    if (out->effect != X86_OTHER || out->flow != X86_NEXT)
        return;
    for (unsigned i = 0; i < in->detail->regs_write_count; i++)
        out->writes |= register_bit(whole_register(in->detail->regs_write[i]));
}

static void set_copy(struct x86_instruction *out, uint8_t source, int64_t value)
{
    out->effect = X86_COPY;
    out->source = source;
    out->value = value;
}

/* Picks out the plain instructions whose result can be followed. */
static void refine_plain(const cs_insn *in, struct x86_instruction *out)
{
    const cs_x86 *x86 = &in->detail->x86;
    const cs_x86_op *second = &x86->operands[1];
    const struct x86_memory *memory = &out->memory;

    if (x86->op_count != 2 || out->destination == X86_NO_REGISTER || x86->operands[0].size < 4)
        return;
    if ((in->id == X86_INS_MOV && second->type == X86_OP_IMM) ||
        (in->id == X86_INS_XOR && out->source == out->destination)) {
        out->effect = X86_CONSTANT;
        out->value = in->id == X86_INS_MOV ? second->imm : 0;
        return;
    }
    if (x86->operands[0].size != X86_WORD || x86->addr_size != X86_WORD)
        return;

    bool simple_address = in->id == X86_INS_LEA && memory->base != X86_NO_REGISTER;
    if (in->id == X86_INS_MOV && out->source != X86_NO_REGISTER)
        set_copy(out, out->source, 0);
    else if ((in->id == X86_INS_ADD || in->id == X86_INS_SUB) && second->type == X86_OP_IMM)
        set_copy(out, out->destination, in->id == X86_INS_ADD ? second->imm : -second->imm);
    else if ((in->id == X86_INS_ADD && out->source != X86_NO_REGISTER) ||
             (simple_address && memory->index != X86_NO_REGISTER))
        out->effect = X86_SUM;
    else if (simple_address && memory->base != CPU_IP)
        set_copy(out, memory->base, memory->offset);
}

static void translate(const cs_insn *in, struct x86_instruction *out)
{
    const cs_x86 *x86 = &in->detail->x86;

    out->length = in->size;
    out->flow = flow_of(in);
    out->effect = in->id < X86_INS_ENDING ? decoder.effects[in->id] : X86_STRANGE;
    out->below_or_equal = in->id == X86_INS_JBE;
    if (out->effect == X86_NOTHING)
        return;

    out->destination = operand_whole_register(x86, 0);
    out->source = operand_whole_register(x86, 1);
    read_memory(in, out);
    read_writes(in, out);
    if (out->effect == X86_PLAIN)
        refine_plain(in, out);
    if (out->effect == X86_PUSH || out->flow != X86_NEXT) {
        out->source = out->destination;
        out->destination = X86_NO_REGISTER;
    }
    if (out->flow == X86_BRANCH || out->flow == X86_JUMP || out->flow == X86_CALL) {
        out->indirect = x86->op_count != 1 || x86->operands[0].type != X86_OP_IMM;
        out->value = out->indirect ? 0 : x86->operands[0].imm;
    }

    bool short_stack_word = (out->effect == X86_PUSH || out->effect == X86_POP) && x86->prefix[2];
    bool zeros = in->size == 2 && in->bytes[0] == 0 && in->bytes[1] == 0;
    if (short_stack_word || zeros)
        out->effect = X86_STRANGE;
}

bool x86_decode(const uint8_t *bytes, size_t size, uint64_t address, struct x86_instruction *out)
{
    *out = (struct x86_instruction){
        .address = address, .destination = X86_NO_REGISTER, .source = X86_NO_REGISTER};
    if (!x86_bytes_decode(bytes, size, out)) {
        const uint8_t *cursor = bytes;

        if (!decoder_open() ||
            !cs_disasm_iter(decoder.handle, &cursor, &size, &address, decoder.instruction))
            return false;
        translate(decoder.instruction, out);
    }
    out->probing =
        out->effect == X86_STRANGE ? X86_UNPROBEABLE : x86_bytes_probing(bytes, out->length);
    return true;
}
