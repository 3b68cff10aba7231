/*
 * How functions are called. Most follow the System V ABI. A language that has conventions of its
 * own describes them with a struct abi, and symbolize/space/languages.c lists it.
 */
#pragma once

#include "symbolize/x86/disassembly.h"

#define ABI_ARGUMENTS 6

/* The registers of the first integer arguments in C, and in the kernel. */
static const enum cpu_register abi_c_arguments[ABI_ARGUMENTS] = {CPU_DI, CPU_SI, CPU_DX,
                                                                 CPU_CX, CPU_R8, CPU_R9};

/* How one function is called. */
struct calling_convention {
    /* NULL if the arguments are on the stack, above the return address. */
    const enum cpu_register *arguments;
    /* The function runs in a coroutine, whose stack can move and which can change threads. */
    bool in_coroutine;
    /* Holds the coroutine at every instruction, or is X86_NO_REGISTER. */
    uint8_t coroutine_register;
    /*
     * The jbe that ends the prologue's stack check, or NULL. If it is taken, the stack grows and
     * the function starts again. At that branch, check_register holds the coroutine.
     */
    const struct instruction *stack_check;
    uint8_t check_register;
};

/* Where a coroutine's own structure keeps these values. An offset of 0 is not known. */
struct coroutine_layout {
    uint16_t id_offset, stack_top_offset, status_offset;
    uint8_t dead_status;
};

/* Each operation finds nothing in a file that has no code in the language. */
struct abi {
    /* The disassembly has been entered at its start. False for a function that follows C. */
    bool (*convention)(struct elf_file *file, const struct disassembly *function,
                       struct calling_convention *convention);
    /* Where a function with stack arguments leaves its first result, from the return address. */
    bool (*stack_result)(struct elf_file *file, const struct disassembly *function, int32_t *offset,
                         uint8_t *size);
    /* True for a stub that the toolchain made, and that only calls a function of the same name. */
    bool (*is_wrapper)(struct elf_file *file, const struct symbol *function);
    /* The function that starts to run a coroutine, its first argument, on this thread; or NULL. */
    const struct symbol *(*scheduler)(struct elf_file *file);
    struct coroutine_layout (*coroutine_layout)(struct elf_file *file);
};
