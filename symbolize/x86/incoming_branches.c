#include "symbolize/x86/incoming_branches.h"

#include <limits.h>

#include "compat/util/array.h"

/*
 * Decoding a whole library would take seconds. Instead, every byte that could start a jump or call
 * with a 32-bit distance is taken for one, which finds all that are real and few that are not.
 */
struct far_targets {
    struct elf_file *file;
    uint64_t start, size;
    uint8_t *bits;
};

static struct far_targets cache[4];
static size_t cache_next;

static void scan_far(struct far_targets *targets, const uint8_t *bytes)
{
    for (uint64_t at = 1; at + 1 + sizeof(int32_t) <= targets->size; at++) {
        int32_t distance;

        if ((bytes[at] & 0xfe) != 0xe8 && (bytes[at - 1] != 0x0f || (bytes[at] & 0xf0) != 0x80))
            continue;
        memcpy(&distance, bytes + at + 1, sizeof(distance));

        uint64_t target = at + 1 + sizeof(distance) + distance;
        if (target < targets->size)
            targets->bits[target / CHAR_BIT] |= 1 << (target % CHAR_BIT);
    }
}

/* The code that surrounds an address: .text, or else from the first function in its segment. */
static const uint8_t *find_code(struct elf_file *file, uint64_t address, uint64_t *start,
                                size_t *size)
{
    const uint8_t *bytes = elf_file_section(file, ".text", start, size);
    size_t count;

    if (bytes && address - *start < *size)
        return bytes;

    const struct symbol *functions = elf_file_functions(file, &count);
    for (size_t i = 0; i < count && functions[i].address <= address; i++) {
        *start = functions[i].address;
        bytes = elf_file_bytes(file, *start, size);
        if (bytes && address - *start < *size)
            return bytes;
    }
    return NULL;
}

static const struct far_targets *far_targets_of(struct elf_file *file, uint64_t address)
{
    for (size_t i = 0; i < ARRAY_SIZE(cache); i++) {
        if (cache[i].file == file && address - cache[i].start < cache[i].size)
            return &cache[i];
    }

    uint64_t start;
    size_t size;
    const uint8_t *bytes = find_code(file, address, &start, &size);
    uint8_t *bits = bytes ? calloc(size / CHAR_BIT + 1, 1) : NULL;
    if (!bits)
        return NULL;

    struct far_targets *targets = &cache[cache_next++ % ARRAY_SIZE(cache)];
    if (targets->file)
        elf_file_close(targets->file);
    free(targets->bits);
    *targets = (struct far_targets){elf_file_hold(file), start, size, bits};
    scan_far(targets, bytes);
    return targets;
}

/* Whether the byte at an address starts an instruction, as far as decoding up to it can tell. */
static bool may_be_jump(struct elf_file *file, uint64_t address)
{
    struct x86_instruction instruction;
    uint64_t at, end;
    size_t available;

    if (!disassembly_bounds(file, address, &at, &end))
        return true;
    for (;; at = x86_next(&instruction)) {
        const uint8_t *bytes = elf_file_bytes(file, at, &available);

        if (!bytes || !x86_decode(bytes, available, at, &instruction))
            return true;
        if (x86_next(&instruction) > address)
            return x86_jumps_directly(&instruction) && x86_next(&instruction) == address + 2;
    }
}

static bool short_jump_possible(struct elf_file *file, const struct disassembly *disassembly,
                                uint64_t address)
{
    for (int distance = INT8_MIN; distance <= INT8_MAX; distance++) {
        uint64_t from = address - distance - 2;
        size_t available;
        const uint8_t *bytes =
            disassembly_contains(disassembly, from) ? NULL : elf_file_bytes(file, from, &available);

        if (!bytes || available < 2 || bytes[1] != (uint8_t)distance)
            continue;

        bool jump = (bytes[0] & 0xf0) == 0x70 || (bytes[0] & 0xfc) == 0xe0 || bytes[0] == 0xeb;
        if (jump && may_be_jump(file, from))
            return true;
    }
    return false;
}

bool incoming_branch_possible(struct elf_file *file, const struct disassembly *disassembly,
                              uint64_t address)
{
    const struct far_targets *targets = far_targets_of(file, address);
    const struct symbol *symbol = elf_file_function_at(file, address);

    if (!targets || (symbol && symbol->address == address))
        return true;

    uint64_t offset = address - targets->start;
    return (targets->bits[offset / CHAR_BIT] & (1 << (offset % CHAR_BIT))) ||
           short_jump_possible(file, disassembly, address);
}
