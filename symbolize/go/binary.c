#include "symbolize/go/binary.h"

#include <ctype.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "symbolize/go/pclntab.h"

#define VERSION_MAX_LENGTH 255

struct go_binary {
    struct go_pclntab table;
    bool version_stated, register_abi;
    struct symbol *functions;
    size_t *indexes; /* of each function's record in the table */
    size_t count;
};

/* Offsets in runtime.moduledata. */
enum {
    MODULE_NAMES = 8,
    MODULE_TEXT = 176,
    MODULE_FUNCDATA_18 = 304,
    MODULE_FUNCDATA_20 = 320,
};

bool go_binary_suspected(struct elf_file *file)
{
    uint64_t address;
    size_t size;

    return elf_file_section(file, ".noptrdata", &address, &size) ||
           elf_file_section(file, ".gopclntab", &address, &size);
}

/* An external linker merges a position-independent program's pclntab into .data.rel.ro. */
static bool find_table(struct go_pclntab *table, struct elf_file *file)
{
    static const char *const sections[] = {".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"};
    static const uint8_t after_format[] = {0xff, 0xff, 0xff, 0, 0, 1, 8};
    int tries = 16; /* a program may carry the magic as data, but not this often */

    for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
        uint64_t address;
        size_t size;
        const uint8_t *start = elf_file_section(file, sections[i], &address, &size);

        for (size_t offset = 1; start && offset < size && tries-- > 0; offset++) {
            const uint8_t *found =
                memmem(start + offset, size - offset, after_format, sizeof(after_format));

            if (!found)
                break;
            offset = found - start;
            if (go_pclntab_open(table, file, address + offset - 1))
                return true;
        }
    }
    return false;
}

/* runtime.firstmoduledata starts with pointers to the table and to its names. */
static uint64_t find_module_data(const struct go_pclntab *table)
{
    static const char *const sections[] = {".go.module", ".noptrdata"};
    uint64_t names = go_pclntab_address(table, table->names.start);

    for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
        uint64_t address;
        size_t size;

        if (!elf_file_section(table->file, sections[i], &address, &size))
            continue;
        for (size_t offset = 0; offset + MODULE_TEXT < size; offset += 8)
            if (elf_file_pointer(table->file, address + offset) == table->address &&
                elf_file_pointer(table->file, address + offset + MODULE_NAMES) == names)
                return address + offset;
    }
    return 0;
}

static void read_module_data(struct go_binary *go)
{
    struct go_pclntab *table = &go->table;
    uint64_t module = table->format >= 18 ? find_module_data(table) : 0;

    if (!module)
        return;
    /* Go 1.26 took this out of the table's header. With cgo it is not the start of .text. */
    if (!table->text)
        table->text = elf_file_pointer(table->file, module + MODULE_TEXT);
    /* A plugin may not state its version, and only the last format has releases that are unknown.
     */
    if (go_binary_version_known(go) || table->format < 20)
        table->funcdata = elf_file_pointer(
            table->file, module + (table->format >= 20 ? MODULE_FUNCDATA_20 : MODULE_FUNCDATA_18));
}

static bool format_fits(int format, int version)
{
    int next = format == 2 ? 16 : format + 2;

    return version >= format && (format == 20 || version < next);
}

/* "go1.19.8", "go1.17 X:noregabi" or "devel go1.22-1a2b3c". */
static bool parse_version(struct go_binary *go, const uint8_t *bytes, size_t length)
{
    char text[VERSION_MAX_LENGTH + 1] = "";

    memcpy(text, bytes, length < VERSION_MAX_LENGTH ? length : VERSION_MAX_LENGTH);

    const char *number = strncmp(text, "devel ", 6) == 0 ? text + 6 : text;
    if (strncmp(number, "go1.", 4) != 0 || !isdigit((unsigned char)number[4]))
        return false;

    long version = strtol(number + 4, NULL, 10);
    if (version > 999 || !format_fits(go->table.format, (int)version))
        return false;
    go->table.version = (int)version;
    go->version_stated = true;
    go->register_abi = version > 17 || (version == 17 && !strstr(text, "noregabi"));
    return true;
}

/* A Go string is a pointer and a length. */
static bool parse_version_string(struct go_binary *go, uint64_t address)
{
    struct elf_file *file = go->table.file;
    size_t available = 0;
    const uint8_t *bytes = elf_file_bytes(file, address + 8, &available);
    uint64_t length;

    if (!bytes || available < sizeof(length))
        return false;
    memcpy(&length, bytes, sizeof(length));
    if (length < strlen("go1.2") || length > VERSION_MAX_LENGTH)
        return false;
    bytes = elf_file_bytes(file, elf_file_pointer(file, address), &available);
    return bytes && available >= length && parse_version(go, bytes, length);
}

/* Since Go 1.13: a header, with a pointer to the version or (since 1.18) followed by its text. */
static bool read_build_info(struct go_binary *go)
{
    static const char magic[] = "\xff Go buildinf:";
    enum {
        FLAGS = 15,
        INLINE_STRINGS = 2,
        POINTER = 16,
        HEADER_SIZE = 32
    };
    uint64_t address;
    size_t size;
    const uint8_t *info = elf_file_section(go->table.file, ".go.buildinfo", &address, &size);

    if (!info || size < HEADER_SIZE || memcmp(info, magic, strlen(magic)) != 0)
        return false;
    if (!(info[FLAGS] & INLINE_STRINGS))
        return parse_version_string(go, elf_file_pointer(go->table.file, address + POINTER));
    if (size < HEADER_SIZE + 2)
        return false;

    /* The length is a varint. Of a text that needs two bytes for it, 127 bytes will do. */
    bool is_long = info[HEADER_SIZE] & 0x80;
    size_t start = HEADER_SIZE + 1 + is_long, length = is_long ? 127 : info[HEADER_SIZE];
    return length <= size - start && parse_version(go, info + start, length);
}

static void read_version(struct go_binary *go)
{
    uint64_t address;
    size_t size;

    go->register_abi = go->table.format >= 18;
    if (read_build_info(go) || go->table.format > 2)
        return;
    /* Earlier programs have only the variable runtime.buildVersion, among the others. */
    if (elf_file_section(go->table.file, ".data", &address, &size))
        for (size_t offset = 0; offset + 16 <= size; offset += 8)
            if (parse_version_string(go, address + offset))
                return;
}

/* Records that are out of order or outside the file are left out. */
static int read_functions(struct go_binary *go)
{
    const struct go_pclntab *table = &go->table;
    uint64_t end = 0;

    go->functions = calloc(table->count, sizeof(*go->functions));
    go->indexes = calloc(table->count, sizeof(*go->indexes));
    if (!go->functions || !go->indexes)
        return error_no_memory();
    for (size_t i = 0; i < table->count; i++) {
        struct go_function function;
        size_t available;

        if (!go_pclntab_function(table, i, &function) || function.entry < end ||
            !elf_file_bytes(table->file, function.entry, &available))
            continue;
        if (function.limit - function.entry > available)
            function.limit = function.entry + available;

        const char *name = go_function_name(table, &function);
        uint64_t size = name && *name ? go_function_size(table, &function) : 0;
        if (!size)
            continue;
        end = function.entry + size;
        go->indexes[go->count] = i;
        go->functions[go->count++] = (struct symbol){
            .name = name, .address = function.entry, .size = size, .function = true};
    }
    return go->count ? 0 : -ENOENT;
}

int go_binary_open(struct elf_file *file, struct go_binary **result)
{
    struct go_pclntab table;

    if (!go_binary_suspected(file) || !find_table(&table, file))
        return -ENOENT;

    struct go_binary *go = calloc(1, sizeof(*go));
    if (!go)
        return error_no_memory();
    go->table = table;
    read_version(go);
    read_module_data(go);

    /* With a guess at where the text starts, a probe could land inside an instruction. */
    int error = table.format >= 18 && !go->table.text ? -ENOENT : read_functions(go);
    if (error) {
        go_binary_close(go);
        return error;
    }
    if (!go->version_stated && table.format == 16 && go_binary_function(go, "runtime.spillArgs")) {
        go->table.version = 17;
        go->register_abi = true;
    }
    *result = go;
    return 0;
}

void go_binary_close(struct go_binary *go)
{
    if (!go)
        return;
    free(go->functions);
    free(go->indexes);
    free(go);
}

int go_binary_version(const struct go_binary *go)
{
    return go->table.version;
}

bool go_binary_version_known(const struct go_binary *go)
{
    return go->version_stated && go->table.version >= GO_OLDEST_KNOWN &&
           go->table.version <= GO_NEWEST_KNOWN;
}

bool go_binary_profile_guided(const struct go_binary *go)
{
    static const char settings[] = "\nbuild\t", profile[] = "\nbuild\t-pgo=";
    uint64_t address;
    size_t size;
    const uint8_t *info = elf_file_section(go->table.file, ".go.buildinfo", &address, &size);

    /* Build systems other than the go command record no settings. */
    return go->table.version >= 20 && (!info || !memmem(info, size, settings, strlen(settings)) ||
                                       memmem(info, size, profile, strlen(profile)));
}

bool go_binary_register_abi(const struct go_binary *go)
{
    return go->register_abi;
}

const struct go_layout *go_binary_layout(const struct go_binary *go)
{
    return go_binary_version_known(go) ? go_layout_of_release(go->table.version) : NULL;
}

int go_binary_goid_offset(const struct go_binary *go)
{
    return go_binary_layout(go) ? go_binary_layout(go)->g_goid : -1;
}

int go_binary_status_offset(const struct go_binary *go)
{
    return go_binary_layout(go) ? go_binary_layout(go)->g_status : -1;
}

const struct symbol *go_binary_functions(const struct go_binary *go, size_t *count)
{
    *count = go->count;
    return go->functions;
}

static int compare_extent(const void *key, const void *item)
{
    uint64_t address = *(const uint64_t *)key;
    const struct symbol *function = item;

    return address < function->address ? -1 : address - function->address >= function->size;
}

const struct symbol *go_binary_function_at(const struct go_binary *go, uint64_t address)
{
    return bsearch(&address, go->functions, go->count, sizeof(*go->functions), compare_extent);
}

const struct symbol *go_binary_function(const struct go_binary *go, const char *name)
{
    const struct symbol *wrapper = NULL;

    for (size_t i = 0; i < go->count; i++) {
        const struct symbol *function = &go->functions[i];

        if (strcmp(function->name, name) != 0)
            continue;
        if (go_binary_origin(go, function->address) != GO_GENERATED)
            return function;
        wrapper = function;
    }
    return wrapper;
}

bool go_binary_contains(const struct go_binary *go, uint64_t address)
{
    return go_binary_function_at(go, address) != NULL;
}

static bool record_at(const struct go_binary *go, uint64_t address, struct go_function *record)
{
    const struct symbol *function = go_binary_function_at(go, address);

    if (!function ||
        !go_pclntab_function(&go->table, go->indexes[function - go->functions], record))
        return false;
    record->limit = function->address + function->size;
    return true;
}

static int store_size(int32_t value, uint32_t *size)
{
    if (value < 0)
        return -ENOENT;
    *size = value;
    return 0;
}

int go_binary_frame_size(const struct go_binary *go, uint64_t address, uint32_t *size)
{
    struct go_function record;

    if (!record_at(go, address, &record))
        return -ENOENT;
    return store_size(go_function_frame_size(&go->table, &record, address), size);
}

int go_binary_argument_size(const struct go_binary *go, uint64_t address, uint32_t *size)
{
    struct go_function record;

    if (!record_at(go, address, &record))
        return -ENOENT;
    return store_size(go_function_argument_size(&record), size);
}

enum go_origin go_binary_origin(const struct go_binary *go, uint64_t address)
{
    struct go_function record;
    const char *file = record_at(go, address, &record)
                           ? go_function_file(&go->table, &record, record.entry)
                           : NULL;
    const char *ending = file ? strrchr(file, '.') : NULL;

    if (file && strcmp(file, "<autogenerated>") == 0)
        return GO_GENERATED;
    return ending && strcmp(ending, ".s") == 0 ? GO_ASSEMBLY : GO_COMPILED;
}

size_t go_binary_positions(const struct go_binary *go, uint64_t address,
                           struct code_position *positions, size_t capacity)
{
    struct go_function record;

    if (!record_at(go, address, &record))
        return 0;
    return go_function_positions(&go->table, &record, address, positions, capacity);
}

bool go_binary_inlines(const struct go_binary *go, uint64_t address, const char *name)
{
    struct go_function record;

    return record_at(go, address, &record) && go_function_inlines(&go->table, &record, name);
}

static void *open_data(struct elf_file *file)
{
    struct go_binary *go;

    return go_binary_open(file, &go) ? NULL : go;
}

static void close_data(void *go)
{
    go_binary_close(go);
}

struct go_binary *go_binary_of(struct elf_file *file)
{
    static const struct elf_data_type type = {open_data, close_data};

    return elf_file_data(file, &type);
}
