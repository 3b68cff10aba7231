#include <stdlib.h>

#include "compat/util/array.h"
#include "symbolize/ruby/binary.h"
#include "symbolize/x86/disassembly.h"

#define FL_USER(n) (1ULL << (12 + (n)))

static const struct ruby_release RELEASES[] = {
    {207, 192, 24, 32, 152, 56, 120, 8, CLASS_IN_TABLE, 0, 0, FL_USER(0), 0},
    {300, 40, 32, 40, 152, 56, 120, 8, CLASS_IN_TABLE, 0, 0, FL_USER(0), 0},
    {301, 40, 32, 40, 144, 64, 120, 12, CLASS_IN_TABLE, 0, 0, FL_USER(0), 0},
    {302, 40, 32, 48, 152, 64, 112, 12, CLASS_IN_SHAPE, 0, 0, FL_USER(0), 144},
    {303, 40, 32, 48, 152, 56, 112, 12, CLASS_IN_FIELDS, 152, 128, FL_USER(0), 144},
    {304, 40, 32, 48, 144, 56, 112, 12, CLASS_IN_FIELDS, 152, 128, FL_USER(1), 0},
    {400, 40, 32, 48, 176, 56, 112, 12, CLASS_IN_FIELDS, 152, 136, FL_USER(1), 0},
};

/* vm_exec_core() has over 16 KiB in every build, and nothing else near vm_exec() has half that. */
enum {
    MIN_CORE_BYTES = 12 << 10
};

static bool disassemble(struct elf_file *file, const char *name, struct disassembly *code)
{
    const struct symbol *symbol = elf_file_export(file, name);

    return symbol && !disassembly_open(code, file, symbol->address);
}

/* The first variable that this exported function reads, or 0. */
static uint64_t first_variable(struct elf_file *file, const char *name)
{
    struct disassembly code;
    uint64_t address = 0;

    if (!disassemble(file, name, &code))
        return 0;
    for (size_t i = 0; i < code.count && !address; i++) {
        const struct x86_instruction *x86 = &code.insns[i].x86;

        if (x86->flow == X86_NEXT && x86->memory.present && x86->memory.base == CPU_IP)
            address = x86->memory.offset;
    }
    disassembly_close(&code);
    return address;
}

/* ruby_stack_length() reads the field, so a build that has moved it is noticed. */
static bool has_stack_start_at(struct elf_file *file, int offset)
{
    struct disassembly code;
    bool found = false;

    if (!disassemble(file, "ruby_stack_length", &code))
        return false;
    for (size_t i = 0; i < code.count; i++) {
        const struct x86_memory *memory = &code.insns[i].x86.memory;

        found |= memory->present && !memory->written && memory->offset == offset;
    }
    disassembly_close(&code);
    return found;
}

/* The function that an instruction calls or jumps to, or 0. */
static uint64_t callee(const struct disassembly *code, size_t index)
{
    const struct x86_instruction *x86 = &code->insns[index].x86;

    return (x86->flow == X86_CALL || x86->flow == X86_JUMP) && !x86->indirect &&
                   !disassembly_contains(code, x86->value)
               ? x86->value
               : 0;
}

/* vm_exec_core(), if this function calls it; or 0. */
static uint64_t find_core(struct elf_file *file, uint64_t function)
{
    struct disassembly code;
    uint64_t start, size, core = 0;

    if (!function || disassembly_open(&code, file, function))
        return 0;
    for (size_t i = 0; i < code.count && !core; i++) {
        uint64_t target = callee(&code, i);

        if (target && !elf_file_frame_range(file, target, &start, &size) && start == target &&
            size >= MIN_CORE_BYTES)
            core = target;
    }
    disassembly_close(&code);
    return core;
}

/* From 3.3 it is not exported. It lies between rb_iseq_eval() and vm_exec_core(). */
static uint64_t find_vm_exec(struct elf_file *file)
{
    const struct symbol *exported = elf_file_export(file, "rb_vm_exec");
    struct disassembly code;
    uint64_t address = 0;

    if (exported)
        return exported->address;
    if (!disassemble(file, "rb_iseq_eval", &code))
        return 0;
    for (size_t i = 0; i < code.count && !address; i++) {
        if (find_core(file, callee(&code, i)))
            address = callee(&code, i);
    }
    disassembly_close(&code);
    return address;
}

static const struct ruby_release *find_release(struct elf_file *file)
{
    const struct symbol *symbol = elf_file_export(file, "ruby_api_version");
    size_t size;
    const uint8_t *bytes = symbol ? elf_file_bytes(file, symbol->address, &size) : NULL;
    uint32_t version[2];

    if (!bytes || size < sizeof(version))
        return NULL;
    memcpy(version, bytes, sizeof(version));
    for (size_t i = 0; i < ARRAY_SIZE(RELEASES); i++) {
        if (RELEASES[i].version == version[0] * 100LL + version[1])
            return has_stack_start_at(file, RELEASES[i].ec_stack_start) ? &RELEASES[i] : NULL;
    }
    return NULL;
}

static void *open_binary(struct elf_file *file)
{
    const struct symbol *vm = elf_file_export(file, "ruby_current_vm_ptr");
    const struct ruby_release *release = find_release(file);
    struct ruby_binary *binary = release ? malloc(sizeof(*binary)) : NULL;

    if (!binary)
        return NULL;
    binary->release = release;
    binary->vm_pointer = vm ? vm->address : first_variable(file, "ruby_vm_at_exit");
    binary->symbols = first_variable(file, "rb_sym_immortal_count");
    binary->core = find_core(file, find_vm_exec(file));
    if (binary->vm_pointer && binary->symbols &&
        eval_loop_find(file, find_vm_exec(file), &binary->loop))
        return binary;
    free(binary);
    return NULL;
}

const struct ruby_binary *ruby_binary_of(struct elf_file *file)
{
    static const struct elf_data_type type = {open_binary, free};

    return elf_file_data(file, &type);
}
