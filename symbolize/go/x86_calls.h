/* How a Go function is called: its stack check, and where its arguments and goroutine are. */
#pragma once

#include "probes/plan/plan.h"
#include "symbolize/x86/disassembly.h"

struct go_call {
    bool in_coroutine;
    bool stack_arguments;
    bool goroutine_in_r14; /* at every instruction */
    /* The branch that ends the stack check, or NULL; there, goroutine_register holds the goroutine.
     */
    const struct instruction *check;
    uint8_t goroutine_register;
};

extern const enum cpu_register go_call_arguments[6];

/* The routine has been entered at its start. in_coroutine is false for any other language. */
struct go_call go_call_of(struct elf_file *file, const struct disassembly *disassembly);
/* The first result, at one of the function's return instructions; absent if it cannot be found. */
struct operand go_call_result(struct elf_file *file, const struct disassembly *disassembly);
/* True for a stub that only converts between the two conventions, under its function's name. */
bool go_call_is_wrapper(struct elf_file *file, uint64_t address);
struct coroutine_layout go_call_layout(struct elf_file *file);
