/* The input is an ELF file: its headers, symbols, notes, relocations and MiniDebugInfo. */
#include <stdlib.h>

#include "symbolize/go/code_tables.h"
#include "tests/fuzz/elf_exercise.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *image = size ? malloc(size) : NULL;
    struct elf_file *file;

    if (!image || elf_file_open_memory(memcpy(image, data, size), size, "input", &file))
        return 0;
    elf_file_use_code_tables(file, &go_code_tables);
    if (!elf_exercise(file))
        abort();
    elf_file_close(file);
    return 0;
}
