/* Knows the entry points of glibc, musl, jemalloc, tcmalloc, mimalloc and TBB by name. */
#include "probes/runtime/native/allocator.h"

#include <stdio.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/table.h"

enum family {
    POSIX = 1,    /* also under each of the PREFIXES */
    MIMALLOC = 2, /* mi_NAME */
    HEAP = 4,     /* mi_NAME, and mi_heap_NAME with the heap as its first argument */
    ALIGNED = 8,  /* those also end in _aligned and _aligned_at, with more arguments last */
    AS_NAMED = 16,
};

/* Redis calls jemalloc's functions je_NAME, and Rust _rjem_NAME. */
static const char *const PREFIXES[] = {"", "je_", "_rjem_", "tc_", "mi_", "scalable_"};
static const char *const HEAP_PREFIXES[] = {"mi_", "mi_heap_", "mi_theap_"};
static const char *const SUFFIXES[] = {"", "_aligned", "_aligned_at"};

#define SIZE(argument)                                                                             \
    {                                                                                              \
        .size = (argument), .factor = NO_ARGUMENT                                                  \
    }
#define PRODUCT(first)                                                                             \
    {                                                                                              \
        .size = (first) + 1, .factor = (first)                                                     \
    }
#define NEW_SIZE                                                                                   \
    {                                                                                              \
        .size = 1, .factor = NO_ARGUMENT, .resizes = true                                          \
    }
#define NEW_PRODUCT                                                                                \
    {                                                                                              \
        .size = 2, .factor = 1, .resizes = true                                                    \
    }

static const struct {
    const char *name;
    unsigned families;
    struct signature signature;
} FUNCTIONS[] = {
    {"malloc", POSIX | HEAP | ALIGNED, SIZE(0)},
    {"calloc", POSIX | HEAP | ALIGNED, PRODUCT(0)},
    {"realloc", POSIX | HEAP | ALIGNED, NEW_SIZE},
    {"memalign", POSIX, SIZE(1)},
    {"aligned_alloc", POSIX, SIZE(1)},
    {"posix_memalign", POSIX, {.size = 2, .factor = NO_ARGUMENT, .stores_result = true}},
    {"valloc", POSIX, SIZE(0)},
    {"pvalloc", POSIX, SIZE(0)},
    {"mallocx", POSIX, SIZE(0)},
    {"rallocx", POSIX, NEW_SIZE},
    {"zalloc", HEAP | ALIGNED, SIZE(0)},
    {"rezalloc", HEAP | ALIGNED, NEW_SIZE},
    {"recalloc", HEAP | ALIGNED, NEW_PRODUCT},
    {"malloc_small", HEAP, SIZE(0)},
    {"zalloc_small", HEAP, SIZE(0)},
    {"mallocn", HEAP, PRODUCT(0)},
    {"reallocf", HEAP, NEW_SIZE},
    {"reallocn", HEAP, NEW_PRODUCT},
    {"alloc_new", HEAP, SIZE(0)},
    {"alloc_new_n", HEAP, PRODUCT(0)},
    {"reallocarray", MIMALLOC, NEW_PRODUCT},
    {"new", MIMALLOC, SIZE(0)},
    {"new_nothrow", MIMALLOC, SIZE(0)},
    {"new_aligned", MIMALLOC, SIZE(0)},
    {"new_aligned_nothrow", MIMALLOC, SIZE(0)},
    {"new_n", MIMALLOC, PRODUCT(0)},
    {"new_realloc", MIMALLOC, NEW_SIZE},
    {"new_reallocn", MIMALLOC, NEW_PRODUCT},
    {"tc_malloc_skip_new_handler", AS_NAMED, SIZE(0)},
    {"scalable_aligned_malloc", AS_NAMED, SIZE(0)},
    {"scalable_aligned_realloc", AS_NAMED, NEW_SIZE},
    {"_Znwm", AS_NAMED, SIZE(0)},
    {"_Znam", AS_NAMED, SIZE(0)},
    {"_ZnwmRKSt9nothrow_t", AS_NAMED, SIZE(0)},
    {"_ZnamRKSt9nothrow_t", AS_NAMED, SIZE(0)},
    {"_ZnwmSt11align_val_t", AS_NAMED, SIZE(0)},
    {"_ZnamSt11align_val_t", AS_NAMED, SIZE(0)},
    {"_ZnwmSt11align_val_tRKSt9nothrow_t", AS_NAMED, SIZE(0)},
    {"_ZnamSt11align_val_tRKSt9nothrow_t", AS_NAMED, SIZE(0)},
};

static void add_name(struct table *names, const char *prefix, size_t function, const char *suffix)
{
    struct signature signature = FUNCTIONS[function].signature;
    char name[64];
    int length = snprintf(name, sizeof(name), "%s%s%s", prefix, FUNCTIONS[function].name, suffix);
    struct signature *entry = table_put(names, name, length, sizeof(*entry));

    if (strstr(prefix, "heap_")) {
        signature.size++;
        signature.factor += signature.factor != NO_ARGUMENT;
    }
    if (entry)
        *entry = signature;
}

/* Every name, with its signature. */
static const struct table *all_names(void)
{
    static struct table names;

    if (table_count(&names))
        return &names;
    for (size_t i = 0; i < ARRAY_SIZE(FUNCTIONS); i++) {
        unsigned families = FUNCTIONS[i].families;

        for (size_t p = 0; families & POSIX && p < ARRAY_SIZE(PREFIXES); p++)
            add_name(&names, PREFIXES[p], i, "");
        for (size_t p = 0; families & HEAP && p < ARRAY_SIZE(HEAP_PREFIXES); p++) {
            for (size_t s = 0; s < (families & ALIGNED ? ARRAY_SIZE(SUFFIXES) : 1); s++)
                add_name(&names, HEAP_PREFIXES[p], i, SUFFIXES[s]);
        }
        if (families & (MIMALLOC | AS_NAMED))
            add_name(&names, families & MIMALLOC ? "mi_" : "", i, "");
    }
    return &names;
}

bool allocator_signature(const char *name, struct signature *signature)
{
    const struct signature *found = table_get(all_names(), name, strlen(name));

    if (found)
        *signature = *found;
    return found;
}

bool allocator_frees(const char *name)
{
    static const char *const names[] = {"free",
                                        "free_sized",
                                        "free_aligned_sized",
                                        "dallocx",
                                        "sdallocx",
                                        "sdallocx_noflags",
                                        "aligned_free",
                                        "free_size",
                                        "free_aligned",
                                        "free_size_aligned",
                                        "delete",
                                        "deletearray"};

    for (size_t p = 0; p < ARRAY_SIZE(PREFIXES); p++) {
        for (size_t i = 0;
             strncmp(name, PREFIXES[p], strlen(PREFIXES[p])) == 0 && i < ARRAY_SIZE(names); i++) {
            if (strcmp(name + strlen(PREFIXES[p]), names[i]) == 0 && (p || !strstr(name, "delete")))
                return true;
        }
    }
    /* Every operator delete, but not the placement one, which frees nothing. */
    return (strncmp(name, "_ZdlPv", strlen("_ZdlPv")) == 0 ||
            strncmp(name, "_ZdaPv", strlen("_ZdaPv")) == 0) &&
           !strchr(name, '.') && strcmp(name + strlen("_ZdlPv"), "S_") != 0;
}

/* A malloc that only watches or counts, and hands each request to the next one. */
static bool is_shim(const struct module *module)
{
    static const char *const signs_of_allocators[] = {"gnu_get_libc_version", "mallocx",
                                                      "tc_malloc", "mi_malloc"};

    for (size_t i = 0; i < ARRAY_SIZE(signs_of_allocators); i++) {
        if (elf_file_symbol(module->file, signs_of_allocators[i]))
            return false;
    }
    if (!elf_file_imports(module->file, "dlsym") &&
        !elf_file_imports(module->file, "__libc_malloc"))
        return false;
    log_note("the malloc of %s seems to pass requests on, so they are counted where they arrive",
             module->path);
    return true;
}

/* A stripped library's own allocator would take its debug file to find, so that is left alone. */
static bool may_have_allocator(struct elf_file *file, bool is_program)
{
    uint64_t address;
    size_t size;
    char name[32];

    /* The dynamic loader has a malloc for its own first steps. */
    if (elf_file_export(file, "_rtld_global"))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(PREFIXES); i++) {
        snprintf(name, sizeof(name), "%smalloc", PREFIXES[i]);
        if (elf_file_export(file, name))
            return true;
    }
    return is_program || elf_file_section(file, ".symtab", &address, &size);
}

static bool has_prefix(const char *name)
{
    for (size_t i = 1; i < ARRAY_SIZE(PREFIXES); i++) {
        if (!strncmp(name, PREFIXES[i], strlen(PREFIXES[i])))
            return true;
    }
    return false;
}

int allocator_add(struct allocator *allocator, const struct symbol *function,
                  struct signature signature)
{
    for (size_t i = 0; i < allocator->count; i++) {
        if (allocator->entries[i].function->address == function->address)
            return 0;
    }

    struct entry_point *entry = array_push(allocator->entries, allocator->count);
    if (!entry)
        return error_no_memory();
    *entry = (struct entry_point){.function = function, .signature = signature};
    return 0;
}

/* Aliases are neighbours. */
static int add_free(struct allocator *allocator, const struct symbol *function)
{
    if (allocator->free_count &&
        allocator->frees[allocator->free_count - 1]->address == function->address)
        return 0;

    const struct symbol **added = array_push(allocator->frees, allocator->free_count);
    if (added)
        *added = function;
    return added ? 0 : error_no_memory();
}

int allocator_open(struct allocator *allocator, const struct module *module, bool is_program)
{
    int err = 0;
    size_t count = 0;
    const struct symbol *functions = may_have_allocator(module->file, is_program)
                                         ? elf_file_functions(module->file, &count)
                                         : NULL;
    /* Without a malloc beside them, operator new and the rest pass their requests to another file.
     */
    bool has_malloc = count && elf_file_symbol(module->file, "malloc") && !is_shim(module);

    *allocator = (struct allocator){.module = module};
    for (const struct symbol *function = functions; !err && function < array_end(functions, count);
         function++) {
        struct signature signature;

        if (function->ifunc || !(has_malloc || has_prefix(function->name)))
            continue;
        if (allocator_signature(function->name, &signature))
            err = allocator_add(allocator, function, signature);
        else if (allocator_frees(function->name))
            err = add_free(allocator, function);
    }
    return err;
}

void allocator_close(struct allocator *allocator)
{
    for (size_t i = 0; i < allocator->count; i++)
        free(allocator->entries[i].forwards);
    free(allocator->entries);
    free(allocator->frees);
}
