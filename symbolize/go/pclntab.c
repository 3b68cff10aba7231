#include "symbolize/go/pclntab.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "compat/util/array.h"

/* Offsets in a function's record, after its entry. */
enum {
    FIELD_NAME = 0,
    FIELD_ARGUMENTS = 4,
    FIELD_FRAME_SIZES = 12,
    FIELD_FILES = 16,
    FIELD_LINES = 20,
    FIELD_PCDATA_COUNT = 24,
    FIELD_UNIT = 28,
    FIELDS_MIN = 32,
};

#define NO_OFFSET UINT32_MAX

static struct go_bytes bytes_from(struct go_bytes bytes, uint64_t offset)
{
    if (offset >= bytes.size)
        return (struct go_bytes){0};
    return (struct go_bytes){bytes.start + offset, bytes.size - offset};
}

/* All ones past the end, which no table accepts as an offset. */
static uint64_t bytes_number(struct go_bytes bytes, uint64_t offset, size_t size)
{
    uint64_t value = 0;

    if (offset >= bytes.size || bytes.size - offset < size)
        return UINT64_MAX;
    memcpy(&value, bytes.start + offset, size);
    return value;
}

static uint32_t bytes_u32(struct go_bytes bytes, uint64_t offset)
{
    return bytes_number(bytes, offset, sizeof(uint32_t));
}

/* Cut after the last NUL, so that a string at any offset within is terminated. */
static struct go_bytes bytes_terminated(struct go_bytes bytes)
{
    const uint8_t *last = bytes.size ? memrchr(bytes.start, 0, bytes.size) : NULL;

    bytes.size = last ? (size_t)(last - bytes.start) + 1 : 0;
    return bytes;
}

static const char *bytes_string(struct go_bytes terminated, uint32_t offset)
{
    return (const char *)bytes_from(terminated, offset).start;
}

static struct go_bytes bytes_at(struct elf_file *file, uint64_t address)
{
    struct go_bytes bytes = {0};

    bytes.start = elf_file_bytes(file, address, &bytes.size);
    return bytes.start ? bytes : (struct go_bytes){0};
}

static int format_of(uint32_t magic)
{
    switch (magic) {
    case 0xfffffffb:
        return 2;
    case 0xfffffffa:
        return 16;
    case 0xfffffff0:
        return 18;
    case 0xfffffff1:
        return 20;
    default:
        return 0;
    }
}

/* The width of an entry address, and of an offset in the index of functions. */
static size_t entry_width(const struct go_pclntab *table)
{
    return table->format >= 18 ? sizeof(uint32_t) : sizeof(uint64_t);
}

static struct go_bytes function_index(const struct go_pclntab *table)
{
    return bytes_from(table->functions, table->format >= 16 ? 0 : 16);
}

static void find_parts(struct go_pclntab *table)
{
    struct go_bytes *parts[] = {&table->names, &table->units, &table->files, &table->values,
                                &table->functions};
    size_t offset = table->format >= 18 ? 32 : 24;

    if (table->format < 16) {
        /* The offset of the list of files follows the index of functions. */
        table->names = table->files = table->values = table->functions = table->all;
        table->units = bytes_from(table->all, bytes_u32(table->all, 16 + 16 * table->count + 8));
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++, offset += 8)
        *parts[i] = bytes_from(table->all, bytes_number(table->all, offset, 8));
}

bool go_pclntab_open(struct go_pclntab *table, struct elf_file *file, uint64_t address)
{
    /* Two bytes of padding, then x86-64's instruction quantum and pointer size. */
    const uint32_t architecture = 0x08010000;
    struct go_bytes all = bytes_at(file, address);

    *table = (struct go_pclntab){.file = file, .address = address, .all = all};
    table->format = format_of(bytes_u32(all, 0));
    if (!table->format || bytes_u32(all, 4) != architecture)
        return false;
    table->version = table->format;
    table->count = bytes_number(all, 8, 8);
    find_parts(table);
    if (!table->count || table->count >= function_index(table).size / (2 * entry_width(table)) + 1)
        return false;
    table->names = bytes_terminated(table->names);
    table->files = bytes_terminated(table->files);
    if (table->format >= 18)
        table->text = elf_file_pointer(file, address + 24);
    return table->names.size && table->values.size;
}

uint64_t go_pclntab_address(const struct go_pclntab *table, const uint8_t *byte)
{
    return table->address + (uint64_t)(byte - table->all.start);
}

static uint64_t read_entry(const struct go_pclntab *table, const uint8_t *slot)
{
    uint32_t offset;

    if (table->format < 18)
        return elf_file_pointer(table->file, go_pclntab_address(table, slot));
    memcpy(&offset, slot, sizeof(offset));
    return table->text + offset;
}

bool go_pclntab_function(const struct go_pclntab *table, size_t index, struct go_function *function)
{
    size_t width = entry_width(table);
    struct go_bytes pair = bytes_from(function_index(table), index * 2 * width);

    /* The index alternates entries and offsets, and ends with the end of the last function. */
    if (index >= table->count || pair.size < 3 * width)
        return false;
    function->entry = read_entry(table, pair.start);
    function->limit = read_entry(table, pair.start + 2 * width);
    function->fields =
        bytes_from(bytes_from(table->functions, bytes_number(pair, width, width)), width);
    return function->entry < function->limit && function->fields.size >= FIELDS_MIN;
}

/* A walk along a table that gives a value for each run of instructions. */
struct value_walk {
    struct go_bytes rest;
    uint64_t entry, end; /* value holds up to end */
    uint32_t value;
};

static bool walk_varint(struct value_walk *walk, uint32_t *value)
{
    *value = 0;
    for (unsigned shift = 0; shift < 32 && walk->rest.size; shift += 7) {
        uint8_t byte = *walk->rest.start;

        walk->rest = bytes_from(walk->rest, 1);
        *value |= (uint32_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return true;
    }
    return false;
}

static struct value_walk walk_start(const struct go_pclntab *table,
                                    const struct go_function *function, uint32_t offset)
{
    struct value_walk walk = {.entry = function->entry, .end = function->entry, .value = -1U};

    if (offset)
        walk.rest = bytes_from(table->values, offset);
    return walk;
}

/* Each step covers at least one byte of code, which bounds the work that a table can cause. */
static bool walk_step(struct value_walk *walk)
{
    uint32_t change, length;

    if (!walk_varint(walk, &change) || (!change && walk->end != walk->entry))
        return false;
    if (!walk_varint(walk, &length) || !length)
        return false;
    walk->value += (change >> 1) ^ -(change & 1); /* zigzag */
    walk->end += length;
    return true;
}

static int32_t value_at(const struct go_pclntab *table, const struct go_function *function,
                        uint32_t offset, uint64_t address)
{
    struct value_walk walk = walk_start(table, function, offset);

    if (address < function->entry || address >= function->limit)
        return -1;
    while (walk_step(&walk))
        if (address < walk.end)
            return (int32_t)walk.value;
    return -1;
}

const char *go_function_name(const struct go_pclntab *table, const struct go_function *function)
{
    return bytes_string(table->names, bytes_u32(function->fields, FIELD_NAME));
}

static const char *file_name(const struct go_pclntab *table, const struct go_function *function,
                             int32_t file)
{
    uint64_t first = table->format >= 16 ? bytes_u32(function->fields, FIELD_UNIT) : 0;

    if (file < 0)
        return NULL;
    return bytes_string(table->files, bytes_u32(table->units, (first + file) * sizeof(uint32_t)));
}

const char *go_function_file(const struct go_pclntab *table, const struct go_function *function,
                             uint64_t address)
{
    return file_name(table, function,
                     value_at(table, function, bytes_u32(function->fields, FIELD_FILES), address));
}

uint64_t go_function_size(const struct go_pclntab *table, const struct go_function *function)
{
    struct value_walk walk =
        walk_start(table, function, bytes_u32(function->fields, FIELD_FRAME_SIZES));

    while (walk_step(&walk))
        if (walk.end - function->entry >= function->limit - function->entry)
            return function->limit - function->entry;
    return walk.end - function->entry;
}

int32_t go_function_argument_size(const struct go_function *function)
{
    return (int32_t)bytes_u32(function->fields, FIELD_ARGUMENTS);
}

int32_t go_function_frame_size(const struct go_pclntab *table, const struct go_function *function,
                               uint64_t address)
{
    return value_at(table, function, bytes_u32(function->fields, FIELD_FRAME_SIZES), address);
}

/* How a function says what was inlined into it. */
struct inlining {
    uint8_t since;                 /* the first release with this layout */
    uint8_t slots, funcdata_count; /* in the record: pcdata slots, which funcdata slots follow */
    uint8_t index_slot, tree_slot;
    uint8_t node_size, node_name;
    /*
     * True if the name is followed by the offset of an instruction that has the call's position.
     * Otherwise a node starts with its caller's index, and the call's file and line.
     */
    bool caller_by_address;
};

static const struct inlining inlinings[] = {
    {20, 40, 39, 2, 3, 16, 4, true},  {16, 36, 35, 2, 3, 20, 12, true},
    {13, 32, 31, 2, 4, 20, 12, true}, {12, 32, 31, 1, 2, 20, 12, true},
    {9, 32, 28, 1, 2, 16, 12, false},
};

struct inline_tree {
    const struct inlining *layout;
    uint32_t indexes; /* the offset of the table that gives each instruction's node */
    struct go_bytes nodes;
};

static struct go_bytes function_data(const struct go_pclntab *table, struct go_bytes slots,
                                     unsigned slot)
{
    if (table->format < 18) {
        uint64_t aligned = (go_pclntab_address(table, slots.start) + 7) & ~7ULL;
        uint64_t data = elf_file_pointer(table->file, aligned + 8ULL * slot);

        return data ? bytes_at(table->file, data) : (struct go_bytes){0};
    }

    uint32_t offset = bytes_u32(slots, 4ULL * slot);
    if (!table->funcdata || offset == NO_OFFSET)
        return (struct go_bytes){0};
    return bytes_at(table->file, table->funcdata + offset);
}

static bool tree_open(struct inline_tree *tree, const struct go_pclntab *table,
                      const struct go_function *function)
{
    const struct inlining *layout = inlinings;
    struct go_bytes fields = function->fields;
    uint64_t pcdata_count = bytes_u32(fields, FIELD_PCDATA_COUNT);

    while (layout->since > table->version)
        if (++layout == inlinings + ARRAY_SIZE(inlinings))
            return false;

    struct go_bytes slots = bytes_from(fields, layout->slots + 4 * pcdata_count);
    if (!slots.size || pcdata_count <= layout->index_slot ||
        fields.start[layout->funcdata_count] <= layout->tree_slot)
        return false;
    tree->layout = layout;
    tree->indexes = bytes_u32(fields, layout->slots + 4ULL * layout->index_slot);
    tree->nodes = function_data(table, slots, layout->tree_slot);
    return tree->indexes && tree->nodes.size;
}

static uint32_t tree_field(const struct inline_tree *tree, uint32_t index, unsigned offset)
{
    return bytes_u32(tree->nodes, (uint64_t)index * tree->layout->node_size + offset);
}

static const char *tree_name(const struct go_pclntab *table, const struct inline_tree *tree,
                             uint32_t index)
{
    return bytes_string(table->names, tree_field(tree, index, tree->layout->node_name));
}

static struct code_position position_at(const struct go_pclntab *table,
                                        const struct go_function *function, uint64_t address)
{
    int32_t line = value_at(table, function, bytes_u32(function->fields, FIELD_LINES), address);

    return (struct code_position){.file = go_function_file(table, function, address),
                                  .line = line > 0 ? line : 0};
}

size_t go_function_positions(const struct go_pclntab *table, const struct go_function *function,
                             uint64_t address, struct code_position *positions, size_t capacity)
{
    struct inline_tree tree;
    struct code_position here = position_at(table, function, address);
    int32_t index =
        tree_open(&tree, table, function) ? value_at(table, function, tree.indexes, address) : -1;
    size_t count = 0;

    while (index >= 0 && (here.function = tree_name(table, &tree, index))) {
        int32_t caller = (int32_t)tree_field(&tree, index, 0);

        if (count + 1 < capacity)
            positions[count++] = here;
        if (tree.layout->caller_by_address) {
            address = function->entry + tree_field(&tree, index, tree.layout->node_name + 4);
            caller = value_at(table, function, tree.indexes, address);
            here = position_at(table, function, address);
        } else {
            here.file = file_name(table, function, (int32_t)tree_field(&tree, index, 4));
            here.line = tree_field(&tree, index, 8);
        }
        /* Callers come first in the tree, so a damaged one cannot lead in a circle. */
        index = caller < index ? caller : -1;
    }
    here.function = go_function_name(table, function);
    positions[count] = here;
    return count + 1;
}

/* Every node has an instruction of its own, if only the one that marks its callee's position. */
bool go_function_inlines(const struct go_pclntab *table, const struct go_function *function,
                         const char *name)
{
    struct inline_tree tree;

    if (!tree_open(&tree, table, function))
        return false;

    struct value_walk walk = walk_start(table, function, tree.indexes);
    while (walk.end < function->limit && walk_step(&walk)) {
        const char *found = tree_name(table, &tree, walk.value);

        if (found && strcmp(found, name) == 0)
            return true;
    }
    return false;
}
