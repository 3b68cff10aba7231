/*
 * The input is the .eh_frame, .debug_frame and .note.stapsdt of a file that is otherwise sound, and
 * a stack as well. No entry may harm our reader, or libunwind behind it.
 */
#include <stdlib.h>

#include "symbolize/unwind/debug_frame.h"
#include "tests/fuzz/elf_exercise.h"

#define NAMES "\0.eh_frame\0.note.stapsdt\0.debug_frame"
#define STACK_ADDRESS 0x7ffc00000000

enum {
    MAX_ENTRIES = 32,
};

struct image {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    Elf64_Shdr sections[5];
    char names[48];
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
                   .e_shnum = 5,
                   .e_shstrndx = 1},
        .segment = {.p_type = PT_LOAD,
                    .p_flags = PF_X,
                    .p_filesz = sizeof(*image) + size,
                    .p_memsz = UINT32_MAX},
        .sections = {{0},
                     {.sh_offset = offsetof(struct image, names), .sh_size = sizeof(NAMES)},
                     input,
                     input,
                     input},
        .names = NAMES,
    };
    image->sections[2].sh_name = 1;
    image->sections[3].sh_name = sizeof("\0.eh_frame");
    image->sections[4].sh_name = sizeof("\0.eh_frame\0.note.stapsdt");
    image->sections[4].sh_flags = size && data[0] == ELFCOMPRESS_ZLIB ? SHF_COMPRESSED : 0;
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
    if (!eh_frame_is_safe(&entry, &has_expressions))
        return;
    address += entry.size - 1;
    if (has_expressions)
        frame_step_slowly(&entry, address, copy, &frame);
    else if (frame_rule_learn(&entry, address, &rule) == STEP_TO_CALLER)
        frame_rule_apply(&rule, copy, &frame);
}

static void step_from_entries(struct elf_file *file, struct elf_file *source,
                              const struct stack_copy *copy)
{
    struct frame_entry entry;

    eh_frame_find(source, 0, &entry);
    for (size_t i = 0; i < source->frame_row_count && i < MAX_ENTRIES; i++)
        step_from(file, source->frame_base + source->own_frame_rows[i].start, copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct stack_copy copy = {.bytes = data, .size = size};
    struct elf_file *file;

    if (elf_file_open_memory(wrap(data, size), sizeof(struct image) + size, "input", &file) ||
        !elf_exercise(file))
        abort();
    for (size_t i = 0; i < CPU_REGISTER_COUNT; i++)
        copy.registers.value[i] = STACK_ADDRESS;
    step_from_entries(file, file, &copy);
    if (debug_frame_image(file))
        step_from_entries(file, debug_frame_image(file), &copy);
    elf_file_close(file);
    return 0;
}
