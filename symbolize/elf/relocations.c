/* The relocations that are applied at run time. */
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "symbolize/elf/elf_internal.h"

enum {
    MAX_RELOCATIONS = 1 << 23
};

static bool add_section(struct elf_file *file, const Elf64_Shdr *header, size_t *budget)
{
    const struct section *linked =
        header->sh_link < file->section_count ? &file->sections[header->sh_link] : NULL;
    struct symbol_table symbols = elf_symbol_table(file, linked);
    Elf64_Rela entry;
    Elf64_Sym symbol;

    for (size_t i = 0; i < header->sh_size / sizeof(entry); i++) {
        if (!*budget)
            return false;
        --*budget;
        memcpy(&entry, file->bytes + header->sh_offset + i * sizeof(entry), sizeof(entry));
        if (ELF64_R_TYPE(entry.r_info) == R_X86_64_NONE)
            continue;
        struct relocation *added = array_push(file->relocations, file->relocation_count);
        if (!added)
            return false;
        size_t index = ELF64_R_SYM(entry.r_info);
        *added = (struct relocation){
            .address = entry.r_offset,
            .type = ELF64_R_TYPE(entry.r_info),
            .name = index ? elf_symbol_read(&symbols, index, &symbol) : "",
            .addend = entry.r_addend,
        };
    }
    return true;
}

static int compare_relocations(const void *left, const void *right)
{
    const struct relocation *a = left, *b = right;

    return (a->address > b->address) - (a->address < b->address);
}

static void load_relocations(struct elf_file *file)
{
    size_t budget = MAX_RELOCATIONS;

    for (size_t i = 0; i < file->section_count; i++) {
        const Elf64_Shdr *header = &file->sections[i].header;

        if (header->sh_type == SHT_RELA && (header->sh_flags & SHF_ALLOC) &&
            !add_section(file, header, &budget)) {
            log_warning("%s has too many relocations to read them all", file->path);
            break;
        }
    }
    if (file->relocation_count)
        qsort(file->relocations, file->relocation_count, sizeof(*file->relocations),
              compare_relocations);
}

const struct relocation *elf_file_relocations(struct elf_file *file, size_t *count)
{
    if (!file->have_relocations)
        load_relocations(file);
    file->have_relocations = true;
    *count = file->relocation_count;
    return file->relocations;
}

const struct relocation *elf_file_relocation_at(struct elf_file *file, uint64_t address)
{
    size_t count;
    const struct relocation *all = elf_file_relocations(file, &count),
                            wanted = {.address = address};

    return count ? bsearch(&wanted, all, count, sizeof(*all), compare_relocations) : NULL;
}

uint64_t elf_file_pointer(struct elf_file *file, uint64_t address)
{
    size_t available;
    const uint8_t *bytes = elf_file_bytes(file, address, &available);
    uint64_t value;

    if (!bytes || available < sizeof(value))
        return 0;
    memcpy(&value, bytes, sizeof(value));
    if (value)
        return value == UINT64_MAX ? 0 : value;

    /* Some linkers leave a position-independent file's pointers to the loader alone. */
    const struct relocation *found = elf_file_relocation_at(file, address);
    if (found && found->type == R_X86_64_RELATIVE)
        return found->addend;

    bool is_named = found && (found->type == R_X86_64_64 || found->type == R_X86_64_GLOB_DAT);
    const struct symbol *target = is_named ? elf_file_export(file, found->name) : NULL;
    return target ? target->address + found->addend : 0;
}
