#include "symbolize/unwind/eh_frame.h"

#include <errno.h>

#include "compat/util/array.h"
#include "symbolize/elf/elf_internal.h"
#include "symbolize/unwind/debug_frame.h"

/* Pointer encodings, from the Linux Standard Base. */
enum {
    ENCODING_POINTER = 0x00,
    ENCODING_ULEB = 0x01,
    ENCODING_U16 = 0x02,
    ENCODING_U32 = 0x03,
    ENCODING_U64 = 0x04,
    ENCODING_SIGNED = 0x08,
    ENCODING_FORMAT = 0x0f,
    ENCODING_PC_RELATIVE = 0x10,
    ENCODING_DATA_RELATIVE = 0x30,
    ENCODING_BASE = 0x70,
    ENCODING_OF_ROWS = ENCODING_DATA_RELATIVE | ENCODING_SIGNED | ENCODING_U32,
};

enum {
    RETURN_COLUMN = 16,
    REMEMBER_STATE = 0x0a,
    RESTORE_STATE = 0x0b,
    MAX_SAVED_STATES = 64,
    MAX_ENTRIES = 1 << 22,
    MAX_ENTRY_SIZE = 1 << 20,
};

/* Reads past the end give zeros and set failed. */
struct cursor {
    const uint8_t *bytes;
    size_t size;
    uint64_t address;
    bool failed;
};

struct common_entry {
    uint8_t encoding;
    bool has_augmentation;
    struct cursor instructions;
};

static struct cursor cursor_at(struct elf_file *file, uint64_t address)
{
    struct cursor cursor = {.address = address};

    cursor.bytes = elf_file_bytes(file, address, &cursor.size);
    cursor.failed = !cursor.bytes;
    return cursor;
}

/* Splits off the next size bytes. */
static struct cursor take(struct cursor *cursor, uint64_t size)
{
    struct cursor part = *cursor;

    if (cursor->failed || size > cursor->size)
        return *cursor = (struct cursor){.failed = true};
    part.size = size;
    cursor->bytes += size;
    cursor->address += size;
    cursor->size -= size;
    return part;
}

static uint64_t read_fixed(struct cursor *cursor, size_t size)
{
    struct cursor part = take(cursor, size);
    uint64_t value = 0;

    if (!part.failed)
        memcpy(&value, part.bytes, size);
    return value;
}

static uint64_t read_leb(struct cursor *cursor)
{
    uint64_t value = 0;

    for (int shift = 0; shift < 64; shift += 7) {
        uint64_t byte = read_fixed(cursor, 1);

        value |= (byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return value;
    }
    take(cursor, UINT64_MAX);
    return 0;
}

static uint64_t read_encoded(struct cursor *cursor, uint8_t encoding)
{
    uint64_t base = (encoding & ENCODING_BASE) == ENCODING_PC_RELATIVE ? cursor->address : 0;

    switch (encoding & ENCODING_FORMAT) {
    case ENCODING_ULEB:
        return base + read_leb(cursor);
    case ENCODING_U16:
        return base + read_fixed(cursor, 2);
    case ENCODING_U32:
        return base + read_fixed(cursor, 4);
    case ENCODING_SIGNED | ENCODING_U16:
        return base + (int16_t)read_fixed(cursor, 2);
    case ENCODING_SIGNED | ENCODING_U32:
        return base + (int32_t)read_fixed(cursor, 4);
    case ENCODING_POINTER:
    case ENCODING_U64:
    case ENCODING_SIGNED | ENCODING_U64:
        return base + read_fixed(cursor, 8);
    default:
        take(cursor, UINT64_MAX);
        return 0;
    }
}

static struct cursor take_record(struct cursor *cursor)
{
    uint64_t size = read_fixed(cursor, 4);

    return take(cursor, size && size <= MAX_ENTRY_SIZE ? size : UINT64_MAX);
}

static bool is_plain_encoding(uint8_t encoding)
{
    return (encoding & ENCODING_BASE) <= ENCODING_PC_RELATIVE;
}

static bool read_augmentation(const char *letters, struct cursor data, struct common_entry *common)
{
    for (; *letters; letters++) {
        uint8_t encoding = strchr("LPR", *letters) ? read_fixed(&data, 1) : 0;

        if (!strchr("LPRS", *letters) || (*letters != 'L' && !is_plain_encoding(encoding)))
            return false;
        if (*letters == 'R')
            common->encoding = encoding;
        if (*letters == 'P')
            read_encoded(&data, encoding);
    }
    return !data.failed;
}

static bool read_common(struct elf_file *file, uint64_t address, struct common_entry *common)
{
    struct cursor outer = cursor_at(file, address), record = take_record(&outer);
    char letters[8] = "";

    *common = (struct common_entry){0};
    if (read_fixed(&record, 4))
        return false;
    uint64_t version = read_fixed(&record, 1);
    for (size_t i = 0; (letters[i] = (char)read_fixed(&record, 1)); i++)
        if (i + 1 == sizeof(letters))
            return false;
    read_leb(&record); /* the factors of code and data offsets */
    read_leb(&record);
    if ((version != 1 && version != 3) || read_fixed(&record, 1) != RETURN_COLUMN)
        return false;
    common->has_augmentation = letters[0];
    if (letters[0] && (letters[0] != 'z' ||
                       !read_augmentation(letters + 1, take(&record, read_leb(&record)), common)))
        return false;
    common->instructions = record;
    return !record.failed;
}

/* Leaves record at the entry's instructions. False for a CIE too. */
static bool read_entry(struct elf_file *file, struct cursor *record, struct frame_entry *entry,
                       struct common_entry *common)
{
    uint64_t body = record->address, distance = read_fixed(record, 4);

    if (!distance || distance > INT32_MAX || !read_common(file, body - distance, common))
        return false;
    entry->file = file;
    entry->address = body - sizeof(uint32_t);
    entry->start = read_encoded(record, common->encoding);
    entry->size = read_encoded(record, common->encoding & ENCODING_FORMAT);
    if (common->has_augmentation)
        take(record, read_leb(record));
    return !record->failed;
}

static bool use_linker_table(struct elf_file *file)
{
    const Elf64_Phdr *segment = elf_segment_of_type(file, PT_GNU_EH_FRAME);

    if (!segment)
        return false;
    struct cursor header = cursor_at(file, segment->p_vaddr);
    uint8_t version = read_fixed(&header, 1), pointer_encoding = read_fixed(&header, 1);
    uint8_t count_encoding = read_fixed(&header, 1), row_encoding = read_fixed(&header, 1);
    read_encoded(&header, pointer_encoding);
    uint64_t count = read_encoded(&header, count_encoding);
    if (header.failed || version != 1 || row_encoding != ENCODING_OF_ROWS ||
        count > header.size / sizeof(struct frame_row))
        return false;
    file->frame_rows = header.bytes;
    file->frame_row_count = count;
    file->frame_base = segment->p_vaddr;
    return true;
}

static int compare_rows(const void *left, const void *right)
{
    const struct frame_row *a = left, *b = right;

    return (a->start > b->start) - (a->start < b->start);
}

/* For a file that lacks the linker's search table, as after gcc -static. */
static void build_table(struct elf_file *file)
{
    struct common_entry common;
    struct frame_entry entry;
    size_t size;

    if (!elf_file_section(file, ".eh_frame", &file->frame_base, &size))
        return;
    struct cursor segment = cursor_at(file, file->frame_base), section = take(&segment, size);
    for (int i = 0; i < MAX_ENTRIES && !section.failed; i++) {
        struct cursor record = take_record(&section);

        if (!read_entry(file, &record, &entry, &common) || !entry.size)
            continue;
        struct frame_row *row = array_push(file->own_frame_rows, file->frame_row_count);
        if (!row)
            break;
        row->start = (int32_t)(entry.start - file->frame_base);
        row->entry = (int32_t)(entry.address - file->frame_base);
    }
    if (file->frame_row_count)
        qsort(file->own_frame_rows, file->frame_row_count, sizeof(struct frame_row), compare_rows);
    file->frame_rows = (const uint8_t *)file->own_frame_rows;
}

static bool search_table(struct elf_file *file, uint64_t address, struct frame_entry *entry)
{
    struct common_entry common;
    struct frame_row row;

    if (!file->have_frames && !use_linker_table(file))
        build_table(file);
    file->have_frames = true;

    size_t low = 0, high = file->frame_row_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;

        memcpy(&row, file->frame_rows + middle * sizeof(row), sizeof(row));
        if (row.start <= (int64_t)(address - file->frame_base))
            low = middle + 1;
        else
            high = middle;
    }
    if (!low)
        return false;
    memcpy(&row, file->frame_rows + (low - 1) * sizeof(row), sizeof(row));
    struct cursor outer = cursor_at(file, file->frame_base + row.entry);
    struct cursor record = take_record(&outer);
    return read_entry(file, &record, entry, &common) && address - entry->start < entry->size;
}

bool eh_frame_find(struct elf_file *file, uint64_t address, struct frame_entry *entry)
{
    if (search_table(file, address, entry))
        return true;

    struct elf_file *converted = debug_frame_image(file);
    return converted && search_table(converted, address, entry);
}

int elf_file_frame_range(struct elf_file *file, uint64_t address, uint64_t *start, uint64_t *size)
{
    struct frame_entry entry;

    if (!eh_frame_find(file, address, &entry))
        return -ENOENT;
    *start = entry.start;
    *size = entry.size;
    return 0;
}

/*
 * A range of opcodes. Each operand has a letter: a digit is that many bytes, 'n' a LEB128 number,
 * 'r' a register, and 'e' an expression.
 */
struct opcodes {
    uint8_t first, last;
    const char *operands;
};

/* Each list holds the opcodes that are safe, and ends with a zeroed row. */
static const struct opcodes expression_opcodes[] = {
    {0x06, 0x06, ""},  /* deref */
    {0x08, 0x09, "1"}, /* constants */
    {0x0a, 0x0b, "2"},
    {0x0c, 0x0d, "4"},
    {0x0e, 0x0f, "8"},
    {0x10, 0x11, "n"},
    {0x12, 0x14, ""},                  /* dup, drop, over */
    {0x16, 0x16, ""},                  /* swap */
    {0x1a, 0x1a, ""},                  /* and */
    {0x1c, 0x1c, ""},                  /* minus */
    {0x1e, 0x22, ""},                  /* mul, neg, not, or, plus */
    {0x23, 0x23, "n"},                 /* plus a constant */
    {0x24, 0x27, ""},                  /* shifts, xor */
    {0x29, 0x2e, ""},                  /* comparisons */
    {0x30, 0x4f, ""},                  /* literals */
    {0x70, 0x70 + RETURN_COLUMN, "n"}, /* register plus offset */
    {0},
};

static const struct opcodes instruction_opcodes[] = {
    {0x40, 0x7f, ""},                  /* advance */
    {0x80, 0x80 + RETURN_COLUMN, "n"}, /* offset */
    {0xc0, 0xc0 + RETURN_COLUMN, ""},  /* restore */
    {0x00, 0x00, ""},                  /* nop */
    {0x02, 0x02, "1"},                 /* advance */
    {0x03, 0x03, "2"},
    {0x04, 0x04, "4"},
    {0x05, 0x05, "rn"}, /* rules of one register */
    {0x06, 0x08, "r"},
    {0x09, 0x09, "rr"},
    {REMEMBER_STATE, RESTORE_STATE, ""},
    {0x0c, 0x0c, "rn"}, /* the frame's address */
    {0x0d, 0x0d, "r"},
    {0x0e, 0x0e, "n"},
    {0x0f, 0x0f, "e"},
    {0x10, 0x10, "re"}, /* a register by expression */
    {0x16, 0x16, "re"},
    {0x11, 0x12, "rn"}, /* the signed forms */
    {0x13, 0x13, "n"},
    {0x2e, 0x2e, "n"}, /* GNU extensions */
    {0x2f, 0x2f, "rn"},
    {0},
};

struct scan {
    int saved_states;
    bool has_expressions;
};

static bool opcodes_are_safe(struct cursor code, const struct opcodes *known, struct scan *scan)
{
    while (code.size) {
        uint8_t opcode = read_fixed(&code, 1);
        const struct opcodes *row = known;

        while (row->operands && (opcode < row->first || opcode > row->last))
            row++;
        if (known == instruction_opcodes)
            scan->saved_states += (opcode == REMEMBER_STATE) - (opcode == RESTORE_STATE);
        if (!row->operands || scan->saved_states < 0 || scan->saved_states > MAX_SAVED_STATES)
            return false;
        for (const char *operand = row->operands; *operand; operand++) {
            uint64_t value = *operand <= '8' ? read_fixed(&code, *operand - '0') : read_leb(&code);

            if (*operand == 'r' && value > RETURN_COLUMN)
                return false;
            if (*operand == 'e' && !opcodes_are_safe(take(&code, value), expression_opcodes, scan))
                return false;
            scan->has_expressions |= *operand == 'e';
        }
    }
    return !code.failed;
}

bool eh_frame_is_safe(const struct frame_entry *entry, bool *has_expressions)
{
    struct cursor outer = cursor_at(entry->file, entry->address), record = take_record(&outer);
    struct common_entry common;
    struct frame_entry again;
    struct scan scan = {0};
    bool safe = read_entry(entry->file, &record, &again, &common) &&
                opcodes_are_safe(common.instructions, instruction_opcodes, &scan) &&
                !scan.saved_states && opcodes_are_safe(record, instruction_opcodes, &scan);

    *has_expressions = scan.has_expressions;
    return safe;
}
