/* The input is an ELF file. Whatever it holds, functions are sorted, apart and inside the file. */
#include <stdlib.h>
#include <string.h>

#include "compat/util/array.h"
#include "symbolize/go/binary.h"
#include "symbolize/go/code_tables.h"
#include "symbolize/go/variables.h"
#include "tests/fuzz/elf_exercise.h"

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void query(const struct go_binary *go, const struct symbol *function, uint64_t address)
{
    struct code_position positions[8];
    size_t count = go_binary_positions(go, address, positions, ARRAY_SIZE(positions));
    uint32_t size;

    require(go_binary_function_at(go, address) == function && count <= ARRAY_SIZE(positions));
    require(count && strcmp(positions[count - 1].function, function->name) == 0);
    if (count > 1)
        require(go_binary_inlines(go, address, positions[0].function));
    go_binary_frame_size(go, address, &size);
    go_binary_argument_size(go, address, &size);
    go_binary_origin(go, address);
}

static void examine(struct elf_file *file, const struct go_binary *go)
{
    size_t count, available;
    const struct symbol *functions = go_binary_functions(go, &count);

    require(go_binary_version_known(go) == (go_binary_goid_offset(go) > 0));
    go_binary_profile_guided(go);
    go_find_sampling_rate(file);
    go_find_sweeper(file);
    go_find_goroutines(file);
    go_find_mark_times(file);
    go_string_in_array(file, go_find_strings(file, "go1.10.1", "go1.10.1"), 0);
    for (size_t i = 0; i < count; i++) {
        const struct symbol *function = &functions[i];

        require(!i || function[-1].address + function[-1].size <= function->address);
        require(elf_file_bytes(file, function->address, &available) && function->size <= available);
        require(go_binary_function(go, function->name) != NULL);
        for (uint64_t offset = 0; offset < function->size; offset += 1 + offset / 4)
            query(go, function, function->address + offset);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *image = size ? malloc(size) : NULL;
    struct elf_file *file;

    if (!image || elf_file_open_memory(memcpy(image, data, size), size, "input", &file))
        return 0;

    elf_file_use_code_tables(file, &go_code_tables);
    const struct go_binary *go = go_binary_of(file);
    if (go)
        examine(file, go);
    require(elf_exercise_functions(file));
    elf_file_close(file);
    return 0;
}
