#include "symbolize/x86/bytes.h"

#include <string.h>

#define IS_ONE_OF(byte, set) (memchr(set, byte, sizeof(set) - 1) != NULL)

#define LEGACY_PREFIXES "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"
#define ESCAPE 0x0f
#define VEX3 0xc4
#define VEX2 0xc5
#define EVEX 0x62

/* By the number that an encoding gives them. */
static const uint8_t registers[16] = {CPU_AX,  CPU_CX,  CPU_DX,  CPU_BX, CPU_SP,  CPU_BP,
                                      CPU_SI,  CPU_DI,  CPU_R8,  CPU_R9, CPU_R10, CPU_R11,
                                      CPU_R12, CPU_R13, CPU_R14, CPU_R15};

/* An instruction's bytes, padded with zeros so that decoding needs one bounds check, at its end. */
struct encoding {
    uint8_t bytes[32];
    size_t at;
    unsigned high_reg, high_index, high_base; /* 8 or 0 */
    unsigned reg, rm;
    bool rm_is_register;
};

static size_t count_prefixes(const uint8_t *bytes, size_t size)
{
    size_t count = 0;

    while (count < size && IS_ONE_OF(bytes[count], LEGACY_PREFIXES))
        count++;
    return count;
}

static bool is_rex(uint8_t byte)
{
    return (byte & 0xf0) == 0x40;
}

static void read_modrm(struct encoding *encoding, struct x86_memory *memory)
{
    uint8_t modrm = encoding->bytes[encoding->at++];
    unsigned mode = modrm >> 6, base = modrm & 7;
    bool has_sib = base == 4;

    encoding->reg = ((modrm >> 3) & 7) | encoding->high_reg;
    encoding->rm = base | encoding->high_base;
    encoding->rm_is_register = mode == 3;
    if (encoding->rm_is_register)
        return;

    *memory = (struct x86_memory){.present = true, .accessed = true, .index = X86_NO_REGISTER};
    if (has_sib) {
        uint8_t sib = encoding->bytes[encoding->at++];
        unsigned index = ((sib >> 3) & 7) | encoding->high_index;

        base = sib & 7;
        memory->scale = 1 << (sib >> 6);
        if (registers[index] != CPU_SP)
            memory->index = registers[index];
    }
    memory->base = registers[base | encoding->high_base];
    if (mode == 0 && base == 5) {
        memory->base = has_sib ? X86_NO_REGISTER : CPU_IP;
        mode = 2;
    }
    if (mode == 1) {
        memory->offset = (int64_t)(int8_t)encoding->bytes[encoding->at++];
    } else if (mode == 2) {
        int32_t offset;

        memcpy(&offset, encoding->bytes + encoding->at, sizeof(offset));
        encoding->at += sizeof(offset);
        memory->offset = offset;
    }
}

static bool vector_writes_register(unsigned map, uint8_t opcode)
{
    if (map == 2)
        return opcode >= 0xe0;
    if (map == 3)
        return IS_ONE_OF(opcode, "\x14\x15\x16\x17\x60\x61\x62\x63\xf0");
    return IS_ONE_OF(opcode, "\x2c\x2d\x50\x78\x79\x7e\x93\xc5\xd7");
}

/* Which of the three register fields are general registers that the instruction may write. */
static uint32_t vector_writes(const struct encoding *encoding, unsigned map, uint8_t opcode,
                              unsigned extra)
{
    uint32_t reg = 1U << registers[encoding->reg];

    if (!vector_writes_register(map, opcode))
        return 0;
    if (map == 3 && opcode >= 0x60 && opcode <= 0x63)
        return 1U << CPU_CX;
    if (opcode == 0x7e || (map == 3 && opcode <= 0x17))
        return encoding->rm_is_register ? 1U << registers[encoding->rm] : 0;
    if (map == 2 && opcode == 0xf3)
        return 1U << registers[extra];
    return map == 2 && opcode == 0xf6 ? reg | 1U << registers[extra] : reg;
}

static bool decode_vector(struct encoding *encoding, struct x86_instruction *out)
{
    const uint8_t *prefix = encoding->bytes + encoding->at;
    bool is_short = prefix[0] == VEX2;
    unsigned map = is_short ? 1 : prefix[1] & (prefix[0] == EVEX ? 0x0f : 0x1f);
    unsigned extra = (~prefix[is_short ? 1 : 2] >> 3) & 15;

    /* The other maps belong to APX, which adds general registers and changes the stack. */
    if (map == 0 || map == 4 || map > (prefix[0] == EVEX ? 6U : 3U))
        return false;
    encoding->high_reg = prefix[1] & 0x80 ? 0 : 8;
    encoding->high_index = is_short || prefix[1] & 0x40 ? 0 : 8;
    encoding->high_base = is_short || prefix[1] & 0x20 ? 0 : 8;
    encoding->at += is_short ? 2 : prefix[0] == VEX3 ? 3 : 4;

    uint8_t opcode = encoding->bytes[encoding->at++];
    out->effect = X86_PLAIN;
    if (map == 1 && opcode == 0x77) /* vzeroupper */
        return true;
    read_modrm(encoding, &out->memory);
    if (map == 3 || (map == 1 && IS_ONE_OF(opcode, "\x70\x71\x72\x73\xc2\xc4\xc5\xc6")))
        encoding->at++;
    out->writes = vector_writes(encoding, map, opcode, extra);
    if (out->memory.present || (map == 1 && opcode == 0xf7)) /* vmaskmovdqu stores through rdi */
        out->effect = X86_OTHER;
    return true;
}

/* The register forms of three groups: endbr64, rdssp, incssp, rdpkru, fences and their kin. */
static bool decode_system_group(struct encoding *encoding, struct x86_instruction *out)
{
    if (is_rex(encoding->bytes[encoding->at]))
        encoding->high_base = encoding->bytes[encoding->at++] & 1 ? 8 : 0;

    const uint8_t *opcode = encoding->bytes + encoding->at;
    if (opcode[0] != ESCAPE || !IS_ONE_OF(opcode[1], "\x01\x1e\xae") || opcode[2] < 0xc0)
        return false;
    encoding->at += 2;
    read_modrm(encoding, &out->memory);
    out->effect = opcode[1] == 0x1e && opcode[2] == 0xfa ? X86_NOTHING : X86_OTHER;
    if (opcode[1] == 0x01)
        out->writes = 1U << CPU_AX | 1U << CPU_CX | 1U << CPU_DX;
    else if (encoding->reg <= 1)
        out->writes = 1U << registers[encoding->rm];
    return true;
}

bool x86_bytes_decode(const uint8_t *bytes, size_t size, struct x86_instruction *out)
{
    const size_t longest = 15;
    struct encoding encoding = {0};
    struct x86_instruction decoded = *out;

    size = size < longest ? size : longest;
    memcpy(encoding.bytes, bytes, size);
    encoding.at = count_prefixes(bytes, size);

    uint8_t first = encoding.bytes[encoding.at];
    bool known = first == VEX2 || first == VEX3 || first == EVEX
                     ? decode_vector(&encoding, &decoded)
                     : decode_system_group(&encoding, &decoded);
    if (!known || encoding.at > size)
        return false;
    decoded.length = encoding.at;
    if (decoded.memory.present && decoded.memory.base == CPU_IP)
        decoded.memory.offset = (int64_t)(x86_next(&decoded) + decoded.memory.offset);
    *out = decoded;
    return true;
}

static bool is_string_operation(uint8_t opcode)
{
    return IS_ONE_OF(opcode, "\xa4\xa5\xa6\xa7\xaa\xab\xac\xad\xae\xaf");
}

/*
 * The kernel takes a VEX or EVEX opcode for the one-byte opcode of the same number, and so may
 * "emulate" a vector move as a jump. A step over pushf leaks the trap flag, one over a repeated
 * string operation comes back to the probe for each element, and one over a system call or a
 * transaction can end anywhere.
 */
static bool is_mishandled(const uint8_t *opcode, size_t length)
{
    if (opcode[0] == ESCAPE)
        return length < 2 || IS_ONE_OF(opcode[1], "\x01\x05\x07\x0b\x34\x35");
    if ((opcode[0] == 0xc6 || opcode[0] == 0xc7) && length > 1 && opcode[1] == 0xf8)
        return true;
    return IS_ONE_OF(opcode[0], "\x62\xc4\xc5\x8e\x8f\x9c\x9d\xe0\xe1\xe2\xe3") ||
           is_string_operation(opcode[0]);
}

/* Port I/O, interrupts and the privileged: the valid opcodes that the kernel's table leaves out. */
static bool is_refused(uint8_t opcode)
{
    return IS_ONE_OF(opcode, "\x6c\x6d\x6e\x6f\xcc\xcd\xce\xcf\xe4\xe5\xe6\xe7\xec\xed\xee\xef"
                             "\xf1\xf4\xfa\xfb");
}

static bool is_relative_branch(const uint8_t *opcode)
{
    if (opcode[0] == ESCAPE)
        return (opcode[1] & 0xf0) == 0x80;
    return (opcode[0] & 0xf0) == 0x70 || IS_ONE_OF(opcode[0], "\xe8\xe9\xeb");
}

enum x86_probing x86_bytes_probing(const uint8_t *bytes, size_t length)
{
    size_t prefixes = count_prefixes(bytes, length);
    bool has_rex = prefixes < length && is_rex(bytes[prefixes]);
    size_t at = prefixes + has_rex;
    const uint8_t *opcode = bytes + at;

    /* A prefix after REX is legal, and the decoders do not agree on what it means. */
    if (at >= length || is_rex(*opcode) || IS_ONE_OF(*opcode, LEGACY_PREFIXES))
        return X86_UNPROBEABLE;
    for (size_t i = 0; i < prefixes; i++) {
        if (IS_ONE_OF(bytes[i], "\x26\x2e\x36\x3e\xf0"))
            return X86_UNPROBEABLE;
    }
    if (is_refused(*opcode) || is_mishandled(opcode, length - at))
        return X86_UNPROBEABLE;
    /* With REX, 0x90 can be an exchange with r8, which the kernel would skip as a nop. */
    if (*opcode == 0x90 || is_relative_branch(opcode))
        return memchr(bytes, 0x66, prefixes) || (*opcode == 0x90 && has_rex) ? X86_UNPROBEABLE
                                                                             : X86_EMULATED;
    if ((*opcode & 0xf8) == 0x50 && (length == 1 || (length == 2 && bytes[0] == 0x41)))
        return X86_EMULATED_PUSH;
    return X86_STEPPED;
}
