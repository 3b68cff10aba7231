/* Asks an ELF file everything that can be asked. False if an answer breaks a promise. */
#pragma once

#include "symbolize/elf/elf_internal.h"
#include "symbolize/unwind/frame_info.h"

static inline bool elf_exercise_functions(struct elf_file *file)
{
    size_t count;
    const struct symbol *functions = elf_file_functions(file, &count);

    for (size_t i = 0; i < count; i++) {
        if ((i && functions[i - 1].address > functions[i].address) || !functions[i].name[0] ||
            !elf_file_function_at(file, functions[i].address))
            return false;
        if (i % (1 + count / 16))
            continue;
        elf_file_symbol(file, functions[i].name);
        if (!frame_info_at(file, functions[i].address + functions[i].size / 2)->depth)
            return false;
    }
    return true;
}

static inline bool elf_exercise(struct elf_file *file)
{
    uint8_t id[BUILD_ID_MAX];
    size_t count, length = 0;
    const struct usdt_note *notes = elf_file_usdt_notes(file, &count);

    for (size_t i = 0; i < count; i++) {
        length += strlen(notes[i].provider) + strlen(notes[i].name) + strlen(notes[i].arguments);
        if (!elf_file_is_code(file, notes[i].address) || length > file->size)
            return false;
    }
    const struct relocation *relocations = elf_file_relocations(file, &count);
    for (size_t i = 0; i < count; i++)
        if ((i && relocations[i - 1].address > relocations[i].address) ||
            strlen(relocations[i].name) > file->size)
            return false;
    const char *needed = elf_dynamic_string(file, DT_NEEDED);
    elf_file_imports(file, "malloc");
    elf_file_export(file, "spot");
    return (!needed || strlen(needed) <= file->size) && elf_build_id(file, id) <= BUILD_ID_MAX &&
           elf_exercise_functions(file);
}
