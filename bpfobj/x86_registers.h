/* x86-64 registers, numbered by their word in the struct pt_regs that a probe's program gets. */
#pragma once

enum cpu_register {
    CPU_R15,
    CPU_R14,
    CPU_R13,
    CPU_R12,
    CPU_BP,
    CPU_BX,
    CPU_R11,
    CPU_R10,
    CPU_R9,
    CPU_R8,
    CPU_AX,
    CPU_CX,
    CPU_DX,
    CPU_SI,
    CPU_DI,
    CPU_ORIG_AX,
    CPU_IP,
    CPU_CS,
    CPU_FLAGS,
    CPU_SP,
    CPU_SS,
    CPU_REGISTER_COUNT,
};

struct registers {
    unsigned long long value[CPU_REGISTER_COUNT];
};
