/*
 * The input is the .eh_frame and the .note.stapsdt of a file that is otherwise sound, and a stack
 * as well. No entry may harm our reader, or libunwind behind it.
 */
#include <stdlib.h>

#include "tests/fuzz/elf_exercise.h"

#define NAMES "\0.eh_frame\0.note.stapsdt"
#define STACK_ADDRESS 0x7ffc00000000

enum {
    MAX_ENTRIES = 32,
};

struct image {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    Elf64_Shdr sections[4];
    char names[32];
    uint8_t input[];
};

static struct image *wrap(const uint8_t *data, size_t size)
{
    struct image *image = malloc(sizeof(*image) + size);
    Elf64_Shdr input = {.sh_addr = sizeof(*image), .sh_offset = sizeof(*image), .sh_size = size};

    *image = (struct image){
        .header = {.e_ident = ELFMAG "\2\1\1",
                   .e_machine = EM_X86_64,
                   .e_version = EV_CURRENT,
                   .e_phoff = offsetof(struct image, segment),
                   .e_shoff = offsetof(struct image, sections),
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_phnum = 1,
                   .e_shentsize = sizeof(Elf64_Shdr),
                   .e_shnum = 4,
                   .e_shstrndx = 1},
        .segment = {.p_type = PT_LOAD,
                    .p_flags = PF_X,
                    .p_filesz = sizeof(*image) + size,
                    .p_memsz = UINT32_MAX},
        .sections = {{0},
                     {.sh_offset = offsetof(struct image, names), .sh_size = sizeof(NAMES)},
                     input,
                     input},
        .names = NAMES,
    };
    image->sections[2].sh_name = 1;
    image->sections[3].sh_name = sizeof("\0.eh_frame");
    memcpy(image->input, data, size);
    return image;
}

static void step_from(struct elf_file *file, uint64_t address, const struct stack_copy *copy)
{
    struct registers frame = copy->registers;
    struct frame_entry entry;
    struct frame_rule rule;
    bool has_expressions;

    if (!eh_frame_find(file, address, &entry))
        return;
    if (address - entry.start >= entry.size)
        abort();
    if (!eh_frame_is_safe(file, &entry, &has_expressions))
        return;
    address += entry.size - 1;
    if (has_expressions)
        frame_step_slowly(file, &entry, address, copy, &frame);
    else if (frame_rule_learn(file, &entry, address, &rule) == STEP_TO_CALLER)
        frame_rule_apply(&rule, copy, &frame);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct stack_copy copy = {.bytes = data, .size = size};
    struct frame_entry entry;
    struct elf_file *file;

    if (elf_file_open_memory(wrap(data, size), sizeof(struct image) + size, "input", &file) ||
        !elf_exercise(file))
        abort();
    for (size_t i = 0; i < CPU_REGISTER_COUNT; i++)
        copy.registers.value[i] = STACK_ADDRESS;
    eh_frame_find(file, 0, &entry);
    for (size_t i = 0; i < file->frame_row_count && i < MAX_ENTRIES; i++)
        step_from(file, file->frame_base + file->own_frame_rows[i].start, &copy);
    elf_file_close(file);
    return 0;
}
