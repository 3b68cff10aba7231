/* BPF instructions that fetch an operand. */
#pragma once

#include <linux/bpf.h>
#include <stddef.h>

#include "probes/plan/operand.h"

#define OPERAND_MAX_INSTRUCTIONS 112
#define INSN_LOAD_WIDE (BPF_LD | BPF_DW | BPF_IMM)
#define INSN_CALL (BPF_JMP | BPF_CALL)

/*
 * The code behaves like a helper: it gets the context in R1, leaves its result in R0, and may
 * spoil R1 to R5. Both return the number of instructions written.
 */
size_t operand_code(const struct operand *operand, struct bpf_insn *code);
size_t operand_faults_code(struct bpf_insn *code);
/* What a program that fetches operands must start with. */
size_t operand_prologue(struct bpf_insn *code);
