/* Symbols by name and functions by address, from every table that a file has. */
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "symbolize/elf/elf_internal.h"

enum {
    MAX_SYMBOLS = 1 << 22,
    MAX_NAME = 1 << 14,
    VERSION_HIDDEN = 0x8000,
    /* How far back to look for a function that encloses the nearest ones. */
    MAX_NESTED = 16,
};

/* In the order of search. Those after SOURCE_SYMTAB are expensive to open. */
enum source {
    SOURCE_DYNSYM,
    SOURCE_SYMTAB,
    SOURCE_DEBUG_FILE,
    SOURCE_MINI_DEBUG,
    SOURCE_COUNT,
};

struct source_table {
    struct symbol_table table;
    uint64_t shift; /* prelink moves a file, and leaves its debug file as it was */
};

struct symbol_table elf_symbol_table(const struct elf_file *file, const struct section *section)
{
    if (!section || section->header.sh_link >= file->section_count)
        return (struct symbol_table){0};

    const Elf64_Shdr *strings = &file->sections[section->header.sh_link].header;
    const struct section *versions = elf_section_of_type(file, SHT_GNU_versym);
    struct symbol_table table = {
        .symbols = file->bytes + section->header.sh_offset,
        .count = section->header.sh_size / sizeof(Elf64_Sym),
        .strings = (const char *)file->bytes + strings->sh_offset,
        .strings_size = strings->sh_size,
    };
    if (table.count > MAX_SYMBOLS)
        table.count = MAX_SYMBOLS;
    if (versions && section->header.sh_type == SHT_DYNSYM) {
        table.versions = file->bytes + versions->header.sh_offset;
        table.version_count = versions->header.sh_size / sizeof(Elf64_Versym);
    }
    return table;
}

const char *elf_symbol_read(const struct symbol_table *table, size_t index, Elf64_Sym *entry)
{
    *entry = (Elf64_Sym){0};
    if (index < table->count)
        memcpy(entry, table->symbols + index * sizeof(*entry), sizeof(*entry));
    return entry->st_name < table->strings_size ? table->strings + entry->st_name : "";
}

static struct source_table open_source(struct elf_file *file, enum source source)
{
    struct elf_file *holder = source == SOURCE_DEBUG_FILE   ? elf_debug_file(file)
                              : source == SOURCE_MINI_DEBUG ? elf_mini_debug_file(file)
                                                            : file;
    uint32_t type = source == SOURCE_DYNSYM ? SHT_DYNSYM : SHT_SYMTAB;

    if (!holder)
        return (struct source_table){0};
    const struct section *ours = elf_section_named(file, ".text");
    const struct section *theirs = elf_section_named(holder, ".text");
    return (struct source_table){
        .table = elf_symbol_table(holder, elf_section_of_type(holder, type)),
        .shift = ours && theirs ? ours->header.sh_addr - theirs->header.sh_addr : 0,
    };
}

/* False unless the entry defines something. The name may still end in its version. */
static bool read_definition(const struct source_table *source, size_t index, struct symbol *symbol)
{
    const struct symbol_table *table = &source->table;
    Elf64_Versym version = 0;
    Elf64_Sym entry;
    const char *name = elf_symbol_read(table, index, &entry);
    int type = ELF64_ST_TYPE(entry.st_info);

    if (entry.st_shndx == SHN_UNDEF || type == STT_SECTION || type == STT_FILE)
        return false;
    if (index < table->version_count)
        memcpy(&version, table->versions + index * sizeof(version), sizeof(version));
    *symbol = (struct symbol){
        .name = name,
        .address = entry.st_value + source->shift,
        .size = entry.st_size,
        .function = type == STT_FUNC || type == STT_GNU_IFUNC,
        .ifunc = type == STT_GNU_IFUNC,
        .local = ELF64_ST_BIND(entry.st_info) == STB_LOCAL,
        .old_version = version & VERSION_HIDDEN,
    };
    return true;
}

/* .symtab spells the default version NAME@@VERSION and the others NAME@VERSION. */
static bool is_old_version(const char *suffix)
{
    return suffix[0] == '@' && suffix[1] != '@';
}

/* Lower is better. */
static int rank(const struct symbol *symbol)
{
    return symbol->old_version * 2 + symbol->local;
}

/* Keeps in *best the best definition so far, which has no name while there is none. */
static void search_source(struct elf_file *file, enum source which, const char *name,
                          struct symbol *best)
{
    struct source_table source = open_source(file, which);
    size_t length = strlen(name);
    struct symbol symbol;

    for (size_t i = 0; i < source.table.count; i++) {
        if (!read_definition(&source, i, &symbol) || symbol.name[0] != name[0] ||
            strncmp(symbol.name, name, length))
            continue;
        const char *suffix = symbol.name + length;
        if (*suffix && *suffix != '@')
            continue;
        symbol.old_version |= is_old_version(suffix);
        symbol.name = name;
        if (!best->name || rank(&symbol) < rank(best))
            *best = symbol;
        if (!rank(best))
            return;
    }
}

static const struct symbol *table_functions(struct elf_file *file, size_t *count)
{
    *count = 0;
    return file->code_tables ? file->code_tables->functions(file, count) : NULL;
}

static void search_code_tables(struct elf_file *file, const char *name, struct symbol *best)
{
    size_t count;
    const struct symbol *functions = table_functions(file, &count);

    /* A wrapper between calling conventions shares the name, and comes after the function. */
    for (size_t i = 0; i < count && !best->name; i++)
        if (!strcmp(functions[i].name, name))
            *best = functions[i];
}

static const struct symbol *search(struct elf_file *file, struct table *known, const char *name,
                                   enum source last)
{
    size_t size = strlen(name) + 1;
    struct symbol *best = table_get(known, name, size);

    if (!best) {
        best = size > 1 ? table_put(known, name, size, sizeof(*best)) : NULL;
        if (!best)
            return NULL;
        name = table_key(best, NULL);
        for (enum source source = 0; source <= last && !best->name; source++) {
            search_source(file, source, name, best);
            if (source == SOURCE_SYMTAB && !best->name)
                search_code_tables(file, name, best);
        }
    }
    return best->name ? best : NULL;
}

const struct symbol *elf_file_symbol(struct elf_file *file, const char *name)
{
    size_t count;

    /* A miss that is remembered while the code tables are being opened would hide a function. */
    table_functions(file, &count);
    return search(file, &file->symbols_by_name, name, SOURCE_COUNT - 1);
}

const struct symbol *elf_file_export(struct elf_file *file, const char *name)
{
    return search(file, &file->exports_by_name, name, SOURCE_DYNSYM);
}

bool elf_file_imports(struct elf_file *file, const char *name)
{
    struct symbol_table table = open_source(file, SOURCE_DYNSYM).table;
    Elf64_Sym entry;

    for (size_t i = 1; i < table.count; i++) {
        const char *found = elf_symbol_read(&table, i, &entry);

        if (entry.st_shndx == SHN_UNDEF && !strcmp(found, name))
            return true;
    }
    return false;
}

static bool drop_version(struct elf_file *file, struct symbol *symbol)
{
    size_t length = strnlen(symbol->name, MAX_NAME);
    const char *suffix = memchr(symbol->name, '@', length);
    char name[MAX_NAME];

    if (!length || length == MAX_NAME || suffix == symbol->name)
        return false;
    if (!suffix)
        return true;
    length = suffix - symbol->name;
    memcpy(name, symbol->name, length);
    name[length] = '\0';
    void *entry = table_put(&file->unversioned_names, name, length + 1, 0);
    symbol->old_version |= is_old_version(suffix);
    symbol->name = entry ? table_key(entry, NULL) : NULL;
    return entry;
}

static bool add_function(struct elf_file *file, const struct symbol *symbol)
{
    struct symbol *added = array_push(file->functions, file->function_count);

    if (added)
        *added = *symbol;
    return added;
}

static bool add_source(struct elf_file *file, enum source which)
{
    struct source_table source = open_source(file, which);
    struct symbol symbol;

    for (size_t i = 0; i < source.table.count; i++) {
        if (!read_definition(&source, i, &symbol) || !symbol.function ||
            !elf_file_is_code(file, symbol.address))
            continue;
        /* The code tables name their code, so that a stripped build reads like any other. */
        if (file->code_tables && file->code_tables->covers(file, symbol.address))
            continue;
        if (drop_version(file, &symbol) && !add_function(file, &symbol))
            return false;
    }
    return true;
}

static int compare_numbers(uint64_t left, uint64_t right)
{
    return (left > right) - (left < right);
}

static int compare_names(const void *left, const void *right)
{
    const struct symbol *a = left, *b = right;

    return strcmp(a->name, b->name) ?: rank(a) - rank(b);
}

/* Puts malloc before __libc_malloc, and that before __GI___libc_malloc. */
static int compare_aliases(const void *left, const void *right)
{
    const struct symbol *a = left, *b = right;

    return compare_numbers(!a->size, !b->size)
               ?: compare_numbers(strspn(a->name, "_"), strspn(b->name, "_"))
               ?: rank(a) - rank(b)
               ?: compare_numbers(strlen(a->name), strlen(b->name))
                  ?: strcmp(a->name, b->name);
}

static int compare_addresses(const void *left, const void *right)
{
    const struct symbol *a = left, *b = right;

    return compare_numbers(a->address, b->address) ?: compare_names(a, b);
}

/* Most names are in two tables. */
static void sort_and_merge(struct elf_file *file)
{
    struct symbol *all = file->functions;
    size_t kept = 0, count = file->function_count;

    if (!count)
        return;
    qsort(all, count, sizeof(*all), compare_addresses);
    for (size_t i = 0; i < count;) {
        size_t first = kept;

        all[kept++] = all[i++];
        for (; i < count && all[i].address == all[first].address; i++)
            if (strcmp(all[i].name, all[kept - 1].name))
                all[kept++] = all[i];
        if (kept - first > 1)
            qsort(all + first, kept - first, sizeof(*all), compare_aliases);
    }
    file->function_count = kept;
}

static void load_functions(struct elf_file *file)
{
    size_t count;
    const struct symbol *from_tables = table_functions(file, &count);
    bool complete = true;

    if (file->have_functions)
        return;
    file->have_functions = true;
    for (size_t i = 0; i < count && complete; i++)
        complete = add_function(file, &from_tables[i]);
    for (enum source source = 0; source < SOURCE_COUNT && complete; source++)
        complete = add_source(file, source);
    if (!complete)
        log_warning("out of memory: some functions of %s will have no name", file->path);
    sort_and_merge(file);
}

const struct symbol *elf_file_functions(struct elf_file *file, size_t *count)
{
    load_functions(file);
    *count = file->function_count;
    return file->functions;
}

static bool covers(struct elf_file *file, const struct symbol *function, uint64_t address)
{
    uint64_t start, size;

    if (function->size || address == function->address)
        return address - function->address < (function->size ?: 1);
    /* Assembly often states no size, but has unwind information. */
    return !elf_file_frame_range(file, address, &start, &size) && start <= function->address;
}

const struct symbol *elf_file_function_at(struct elf_file *file, uint64_t address)
{
    size_t low = 0, high;
    const struct symbol *all = elf_file_functions(file, &high);

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (all[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    for (int tries = 0; low && tries < MAX_NESTED; tries++) {
        size_t end = low--;

        while (low && all[low - 1].address == all[low].address)
            low--;
        for (size_t i = low; i < end; i++)
            if (covers(file, &all[i], address))
                return &all[i];
    }
    return NULL;
}
