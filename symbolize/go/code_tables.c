#include "symbolize/go/code_tables.h"

#include <string.h>

#include "compat/util/array.h"
#include "symbolize/go/binary.h"

/* These functions end a stack or break the usual rules, and the pclntab does not say so. */
static const struct {
    const char *name;
    struct code_frame frame;
} special_functions[] = {
    {"runtime.goexit", {.outermost = true}},
    {"runtime.mstart", {.outermost = true}},
    {"runtime.rt0_go", {.outermost = true}},
    {"runtime.mcall", {.outermost = true}},
    {"runtime.systemstack", {.other_stack = true}},
    {"runtime.morestack", {.outermost = true}},
    {"runtime.clone", {.outermost = true}},
    {"runtime.asmcgocall", {.other_stack = true, .passed_caller = "runtime.cgocall"}},
    {"runtime.cgocallback", {.other_stack = true}},
    {"runtime.cgocallback_gofunc", {.other_stack = true}},
    /* These call the vDSO on the thread's own stack. */
    {"runtime.nanotime1", {.other_stack = true}},
    {"runtime.walltime", {.other_stack = true}},
    {"runtime.walltime1", {.other_stack = true}},
    {"runtime.vgetrandom1", {.other_stack = true}},
    {"time.now", {.other_stack = true}},
    {"runtime.sigpanic", {.interrupts = true}},
    {"runtime.asyncPreempt", {.interrupts = true}},
};

static const struct symbol *functions(struct elf_file *file, size_t *count)
{
    const struct go_binary *go = go_binary_of(file);

    *count = 0;
    return go ? go_binary_functions(go, count) : NULL;
}

static bool covers(struct elf_file *file, uint64_t address)
{
    const struct go_binary *go = go_binary_of(file);

    return go && go_binary_contains(go, address);
}

static const struct symbol *function_at(struct elf_file *file, uint64_t address)
{
    return covers(file, address) ? go_binary_function_at(go_binary_of(file), address) : NULL;
}

static bool frame_at(struct elf_file *file, uint64_t address, struct code_frame *frame)
{
    const struct symbol *function = function_at(file, address);

    *frame = (struct code_frame){0};
    for (size_t i = 0; function && i < ARRAY_SIZE(special_functions); i++) {
        if (strcmp(function->name, special_functions[i].name) == 0)
            *frame = special_functions[i].frame;
    }
    return covers(file, address) &&
           go_binary_frame_size(go_binary_of(file), address, &frame->size) == 0;
}

static size_t positions_at(struct elf_file *file, uint64_t address, struct code_position *positions,
                           size_t capacity)
{
    const struct go_binary *go = go_binary_of(file);

    return go ? go_binary_positions(go, address, positions, capacity) : 0;
}

const struct code_tables go_code_tables = {functions, covers, frame_at, positions_at};
