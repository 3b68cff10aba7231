/* One x86-64 instruction: where it goes next, what it changes, and how a uprobe would run it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bpfobj/x86_registers.h"

#define X86_NO_REGISTER CPU_REGISTER_COUNT
#define X86_WORD 8

enum x86_flow {
    X86_NEXT,
    X86_BRANCH, /* to the target or to the next instruction */
    X86_JUMP,
    X86_CALL,
    X86_RETURN,
    X86_STOP, /* ud2, hlt, int3 */
};

/* Up to X86_LEAVE, writes and memory tell all that an instruction does to registers and memory. */
enum x86_effect {
    X86_NOTHING,
    X86_PLAIN,
    X86_COPY,     /* destination = source + value, in 64 bits */
    X86_CONSTANT, /* destination = value */
    X86_SUM,      /* destination = the sum of two registers */
    X86_PUSH,     /* of source, if that is a register */
    X86_POP,
    X86_LEAVE,
    X86_SYSCALL,
    X86_OTHER,   /* writes holds the registers that it names, and may lack implied ones */
    X86_STRANGE, /* no compiler emits this: probably data */
};

enum x86_probing {
    X86_STEPPED,
    X86_EMULATED,
    X86_EMULATED_PUSH, /* stepped before Linux 4.16 */
    X86_UNPROBEABLE,   /* some kernel refuses it or runs it wrongly */
};

struct x86_memory {
    int64_t offset;      /* with CPU_IP as the base, the link-time address itself */
    uint8_t base, index; /* enum cpu_register, or X86_NO_REGISTER */
    uint8_t scale, size;
    bool present;
    bool accessed; /* false for lea */
    bool written, thread_local;
    bool overwritten; /* written without being read */
};

struct x86_instruction {
    uint64_t address;
    int64_t value; /* also the target of a direct branch, jump or call */
    struct x86_memory memory;
    uint32_t writes; /* a bit for each enum cpu_register */
    enum x86_flow flow : 8;
    enum x86_effect effect : 8;
    enum x86_probing probing : 8;
    uint8_t length;
    uint8_t destination, source; /* whole or partial registers, or X86_NO_REGISTER */
    bool indirect;               /* goes where source or memory says */
    bool below_or_equal;         /* jbe */
};

/* False if the bytes are no instruction that is known here. */
bool x86_decode(const uint8_t *bytes, size_t size, uint64_t address, struct x86_instruction *out);

static inline uint64_t x86_next(const struct x86_instruction *instruction)
{
    return instruction->address + instruction->length;
}

static inline bool x86_writes(const struct x86_instruction *instruction, enum cpu_register which)
{
    return instruction->writes & (1U << which);
}

/* A branch or jump whose target is in value. */
static inline bool x86_jumps_directly(const struct x86_instruction *instruction)
{
    return (instruction->flow == X86_BRANCH || instruction->flow == X86_JUMP) &&
           !instruction->indirect;
}

static inline bool x86_jumps_indirectly(const struct x86_instruction *instruction)
{
    return instruction->flow == X86_JUMP && instruction->indirect;
}
