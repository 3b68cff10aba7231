#include "symbolize/go/variables.h"

#include "compat/util/array.h"
#include "compat/util/text.h"
#include "symbolize/go/binary.h"
#include "symbolize/go/pclntab.h"
#include "symbolize/x86/decode.h"

enum {
    MAX_REFERENCES = 512,
    MAX_INLINED = 16,
    MAX_STRING_LENGTH = 80,
    STRING_SIZE = 16,
    SLICE_WORDS = 3,
};

/* The 64-bit variables that a function reads, writes or takes the address of, in code order. */
struct references {
    struct x86_memory items[MAX_REFERENCES];
    size_t count;
};

static bool is_part_of(const struct go_binary *go, uint64_t address, const char *name)
{
    struct code_position positions[MAX_INLINED];
    size_t count = go_binary_positions(go, address, positions, ARRAY_SIZE(positions));

    for (size_t i = 0; i < count; i++)
        if (strcmp(positions[i].function, name) == 0)
            return true;
    return false;
}

static void add_references(struct elf_file *file, const struct symbol *holder, const char *name,
                           struct references *found)
{
    size_t available;
    const uint8_t *code = elf_file_bytes(file, holder->address, &available);
    struct x86_instruction instruction;

    for (uint64_t at = 0;
         at < holder->size && found->count < MAX_REFERENCES &&
         x86_decode(code + at, holder->size - at, holder->address + at, &instruction);
         at += instruction.length) {
        const struct x86_memory *memory = &instruction.memory;

        if (memory->present && memory->base == CPU_IP &&
            (!memory->accessed || memory->size == X86_WORD) &&
            is_part_of(go_binary_of(file), instruction.address, name))
            found->items[found->count++] = *memory;
    }
}

/* The linker drops a function that is inlined everywhere, so its inlined copies count too. */
static void find_references(struct elf_file *file, const char *name, struct references *found)
{
    const struct go_binary *go = go_binary_of(file);
    const struct symbol *own = go_binary_function(go, name);
    size_t count;
    const struct symbol *functions = go_binary_functions(go, &count);

    found->count = 0;
    if (own)
        add_references(file, own, name, found);
    for (size_t i = 0; i < count && !found->count; i++) {
        if (strncmp(functions[i].name, "runtime.", strlen("runtime.")) == 0 &&
            go_binary_inlines(go, functions[i].address, name))
            add_references(file, &functions[i], name, found);
    }
}

static uint64_t first_access(struct elf_file *file, const char *function, bool written)
{
    struct references found;

    find_references(file, function, &found);
    for (size_t i = 0; i < found.count; i++)
        if (found.items[i].accessed && found.items[i].written == written)
            return found.items[i].offset;
    return 0;
}

static bool refers_to(const struct references *found, uint64_t address, size_t words)
{
    size_t seen = 0;

    for (size_t word = 0; word < words && seen == word; word++) {
        for (size_t i = 0; i < found->count && seen == word; i++)
            seen += (uint64_t)found->items[i].offset == address + word * X86_WORD;
    }
    return seen == words;
}

uint64_t go_find_sampling_rate(struct elf_file *file)
{
    const struct symbol *exported = elf_file_export(file, "runtime.MemProfileRate");
    bool has_new_parser = go_binary_version(go_binary_of(file)) >= 21;
    struct references found;

    if (exported)
        return exported->address;
    uint64_t rate = first_access(file, "runtime.nextSample", false);
    find_references(file, has_new_parser ? "runtime.parsegodebug" : "runtime.parsedebugvars",
                    &found);
    return refers_to(&found, rate, 1) ? rate : 0;
}

uint64_t go_find_sweeper(struct elf_file *file)
{
    const struct symbol *exported = elf_file_export(file, "runtime.sweep");

    /* The field follows a lock. */
    return exported ? exported->address + X86_WORD : first_access(file, "runtime.bgsweep", true);
}

/* The first variable that one function refers to, and of which another uses so many words. */
static uint64_t find_words(struct elf_file *file, const char *one, const char *other, size_t words)
{
    struct references candidates, uses;

    find_references(file, one, &candidates);
    find_references(file, other, &uses);
    for (size_t i = 0; i < candidates.count; i++)
        if (refers_to(&uses, candidates.items[i].offset, words))
            return candidates.items[i].offset;
    return 0;
}

uint64_t go_find_goroutines(struct elf_file *file)
{
    const struct symbol *exported = elf_file_export(file, "runtime.allgs");

    return exported ? exported->address
                    : find_words(file, "runtime.allgadd", "runtime.allgadd", SLICE_WORDS);
}

uint64_t go_find_heap_records(struct elf_file *file)
{
    const struct symbol *exported = elf_file_export(file, "runtime.mbuckets");
    bool has_cycles = go_binary_version(go_binary_of(file)) >= 10;

    return exported
               ? exported->address
               : find_words(file, has_cycles ? "runtime.mProf_FlushLocked" : "runtime.mprof_GC",
                            "runtime.stkbucket", 1);
}

/* An assist adds to the first, and GODEBUG=gctrace=1 prints all four. */
uint64_t go_find_mark_times(struct elf_file *file)
{
    return find_words(file, "runtime.gcAssistAlloc1", "runtime.gcMarkTermination", GO_MARK_TIMES);
}

const char *go_string_at(struct elf_file *file, uint64_t address, uint64_t length)
{
    size_t available;
    const uint8_t *bytes = elf_file_bytes(file, address, &available);

    if (!bytes || !length || length > MAX_STRING_LENGTH || length > available)
        return NULL;
    return text_intern((const char *)bytes, length);
}

const char *go_string_in_array(struct elf_file *file, uint64_t array, size_t index)
{
    uint64_t address = array + index * STRING_SIZE;

    return go_string_at(file, elf_file_pointer(file, address),
                        elf_file_pointer(file, address + X86_WORD));
}

static bool has_string(struct elf_file *file, uint64_t array, size_t index, const char *wanted)
{
    const char *text = go_string_in_array(file, array, index);

    return text && strcmp(text, wanted) == 0;
}

uint64_t go_find_strings(struct elf_file *file, const char *second, const char *third)
{
    uint64_t address, length;
    size_t size;
    const uint8_t *data = elf_file_section(file, ".data", &address, &size);

    for (size_t at = 0; data && at + 2 * (size_t)STRING_SIZE <= size; at += X86_WORD) {
        memcpy(&length, data + at + STRING_SIZE + X86_WORD, sizeof(length));
        if (length == strlen(second) && has_string(file, address + at, 1, second) &&
            has_string(file, address + at, 2, third))
            return address + at;
    }
    return 0;
}
