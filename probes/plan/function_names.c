#include "probes/plan/function_names.h"

#include <ctype.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "compat/util/array.h"
#include "compat/util/suggest.h"
#include "compat/util/text.h"
#include "symbolize/elf/demangle.h"
#include "symbolize/space/languages.h"
#include "symbolize/space/library.h"

struct query {
    struct function_list *list;
    struct space *space;
    const char *spec, *name;
    const char *lib;               /* NULL: every module of the space */
    const struct module *unmapped; /* the file that lib names, if it is not in the space */
    size_t stem;                   /* this many bytes of name are in any match's mangled name */
    bool glob;
    size_t matches;
};

int function_list_add(struct function_list *list, const struct function *function)
{
    uint64_t key[] = {function->at.module ? (uintptr_t)function->at.module->file : 0,
                      function->kernel_name ? (uintptr_t)function->kernel_name
                                            : function->at.address};
    const size_t *known = table_get(&list->seen, key, sizeof(key));

    if (known) {
        struct function *earlier = &list->items[*known];

        if (!function->by_glob && earlier->label != function->label)
            log_note("%s is the same code as %s, and is shown under that name", function->label,
                     earlier->label);
        earlier->by_glob &= function->by_glob;
        return 0;
    }
    if (list->count == FUNCTION_MAX_MATCHES)
        return error_set(E2BIG,
                         "%s brings the matches to more than the limit of %d functions; use a "
                         "narrower pattern",
                         function->spec, FUNCTION_MAX_MATCHES);

    size_t *index = table_put(&list->seen, key, sizeof(key), sizeof(*index));
    struct function *added = index ? array_push(list->items, list->count) : NULL;
    if (!added)
        return error_no_memory();
    *index = list->count - 1;
    *added = *function;
    return 0;
}

void function_list_clear(struct function_list *list)
{
    free(list->items);
    table_clear(&list->seen);
    *list = (struct function_list){0};
}

static const char *find_lone_colon(const char *text)
{
    for (const char *colon = text; (colon = strchr(colon, ':')); colon += strspn(colon, ":")) {
        if (colon[1] != ':')
            return colon;
    }
    return NULL;
}

const char *function_spec_colon(struct space *space, const char *spec)
{
    const char *first = find_lone_colon(spec);

    if (!first || !find_lone_colon(first + 1))
        return first;
    for (const char *colon = first; colon; colon = find_lone_colon(colon + 1)) {
        const char *lib = text_intern(spec, colon - spec);
        struct stat status;

        if ((space && space_find_module(space, lib)) ||
            (!stat(lib, &status) && S_ISREG(status.st_mode)))
            return colon;
    }
    return first;
}

bool function_name_is_glob(const char *name)
{
    return strpbrk(name, "*?[") != NULL;
}

/*
 * Demangling every name of a large program is slow. A mangled name spells out its first word,
 * unless that is "std" or "operator", so most names can be ruled out as they are.
 */
static size_t find_stem(const char *name)
{
    size_t length = 0;

    while (isalnum((unsigned char)name[length]) || name[length] == '_')
        length++;
    return strncmp(name, "std", length) && strncmp(name, "operator", length) ? length : 0;
}

/*
 * True for the suffix of a whole copy of a function, which is called in its place. LTO tells static
 * functions of one name apart by a bare number, but in Go that is a closure inside the function.
 */
static bool is_clone_suffix(const char *name, const char *suffix)
{
    static const char *const kinds[] = {".constprop.", ".isra.",   ".lto_priv.",   ".llvm.",
                                        ".__uniq.",    ".argprom", ".specialized."};

    if (suffix[0] != '.' || strstr(suffix, ".part.") || symbol_is_cold_part(suffix))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        if (strncmp(suffix, kinds[i], strlen(kinds[i])) == 0)
            return true;
    }
    return isdigit((unsigned char)suffix[1]) && !strchr(name, '.');
}

static bool is_name_or_clone(const char *wanted, const char *name)
{
    size_t length = strlen(wanted);

    return strncmp(name, wanted, length) == 0 &&
           (!name[length] || is_clone_suffix(wanted, name + length));
}

/* The name to show if this one matches, interned; or NULL. A generic's instances share theirs. */
static const char *match_name(const struct query *query, const char *name)
{
    if (query->glob ? fnmatch(query->name, name, 0) == 0 : is_name_or_clone(query->name, name))
        return text_intern(name, strlen(name));

    char *source = query->glob ? NULL : demangle_source_name(name);
    bool found = source && is_name_or_clone(query->name, source);
    free(source);
    return found ? text_format("%s", query->name) : NULL;
}

static const char *match_symbol(const struct query *query, const char *name)
{
    bool mangled = name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');
    bool special = mangled && (name[2] == 'T' || name[2] == 'G'); /* "virtual thunk to ..." */
    const char *found = NULL;

    if (!special && !memmem(name, strlen(name), query->name, query->stem))
        return NULL;

    char *readable = demangle(name), *shown = readable ?: strdup(name);
    if (shown) {
        /* `list` prints the cleaned name, so that is what the user has. */
        text_clean(shown, strlen(shown));
        found = match_name(query, shown);
    }
    free(shown);
    found = found ?: match_name(query, name);
    /* A cold part is found only by its own name, so that add_symbol() can explain. */
    return found && symbol_is_cold_part(name) && (query->glob || !symbol_is_cold_part(query->name))
               ? NULL
               : found;
}

/* An old symbol version usually calls the new one, and a wrapper always calls its function. */
static bool only_forwards(struct elf_file *file, const struct symbol *symbol)
{
    const struct symbol *current = symbol->old_version ? elf_file_symbol(file, symbol->name) : NULL;

    return (current && !current->old_version) || language_abi->is_wrapper(file, symbol);
}

static int add_symbol(struct query *query, const struct module *module, const struct symbol *symbol,
                      const char *name)
{
    struct destinations places = {.items = {{module, symbol->address}}, .count = 1};
    struct function function = {
        .label = text_format("%.*s%s", (int)(query->name - query->spec), query->spec, name),
        .spec = query->spec,
        .by_glob = query->glob,
    };
    int err = 0;

    if (!query->glob && symbol_is_cold_part(symbol->name))
        return error_set(EINVAL,
                         "%s is the seldom-run part of a function, and is never called; name the "
                         "function itself",
                         function.label);
    if (symbol->ifunc)
        linkage_ifunc(query->space, module, symbol, &places);
    if (!places.count && !query->glob) {
        if (linkage_prefers_vdso(module, symbol))
            return error_set(ENOTSUP,
                             "%s runs in the vDSO, where the kernel allows no probe; trace its "
                             "caller instead",
                             function.label);
        return error_set(query->space ? EAGAIN : ENOTSUP,
                         "%s is an IFUNC, and what it stands for is known only once a process has "
                         "called it; use -p on such a process, or name the implementation",
                         function.label);
    }
    for (size_t i = 0; !err && i < places.count; i++) {
        function.at = places.items[i];
        err = function_list_add(query->list, &function);
        query->matches++;
    }
    return err;
}

/* The modules to search, one by one; NULL past the last. */
static const struct module *query_module(const struct query *query, size_t index)
{
    if (query->unmapped)
        return index == 0 ? query->unmapped : NULL;
    return query->lib ? space_find_copy(query->space, query->lib, index)
                      : space_module(query->space, index);
}

static int search(struct query *query)
{
    const struct module *module;
    int err = 0;

    for (size_t m = 0; !err && (module = query_module(query, m)); m++) {
        size_t count;
        const struct symbol *symbols = elf_file_functions(module->file, &count);

        for (size_t i = 0; !err && i < count && elf_file_fd(module->file) >= 0; i++) {
            const char *name = match_symbol(query, symbols[i].name);

            if (name && !only_forwards(module->file, &symbols[i]))
                err = add_symbol(query, module, &symbols[i], name);
        }
    }
    return err;
}

/* True if the user left out a scope ("scan" for "Table::scan") or added parameters. */
static bool is_short_for(const char *typed, const char *name)
{
    size_t length = strlen(name), typed_length = strlen(typed);

    if (length <= typed_length)
        return strncmp(typed, name, length) == 0 && typed[length] == '(';

    const char *tail = name + length - typed_length;
    return strcmp(tail, typed) == 0 && strchr(":./", tail[-1]);
}

static const char *suggest(const struct query *query)
{
    const char **names = NULL, *best = NULL;
    const struct module *module;
    size_t name_count = 0, count;

    for (size_t m = 0; !best && (module = query_module(query, m)); m++) {
        const struct symbol *symbols = elf_file_functions(module->file, &count);

        for (size_t i = 0; !best && i < count; i++) {
            char *readable = demangle(symbols[i].name);
            char *source = demangle_source_name(readable ?: symbols[i].name);
            const char *name =
                readable || source ? text_format("%s", source ?: readable) : symbols[i].name;
            const char **added = array_push(names, name_count);

            free(readable);
            free(source);
            if (added)
                *added = name;
            if (is_short_for(query->name, name))
                best = name;
        }
    }
    if (!best)
        best = suggest_closest(query->name, names, name_count);
    free(names);
    return best;
}

static int explain_absence(const struct query *query)
{
    const struct module *module = query->lib ? query_module(query, 0) : NULL;
    const char *where = module ? module->path : "the process";
    const char *listing = "`oldtrace list PID` shows what is there";
    int lib_length = query->name - query->spec;

    if (module && elf_file_imports(module->file, query->name))
        return error_set(ENOENT,
                         "no function %s in %s, which imports it; name the library that has it, "
                         "as in c:%s",
                         query->name, where, query->name);

    const char *meant = suggest(query);
    if (meant)
        return error_set(ENOENT, "no function %s in %s; did you mean %.*s%s?", query->name, where,
                         lib_length, query->spec, meant);
    if (query->glob)
        return error_set(ENOENT, "no function matches %s in %s; %s", query->name, where, listing);
    return error_set(ENOENT,
                     "no function %s in %s; it may be inlined, or its name stripped (see "
                     "--debug-dir), and %s",
                     query->name, where, listing);
}

/* Takes over the file, and keeps it open for good: plans hold no reference of their own. */
static const struct module *keep(struct module module)
{
    static struct table kept;
    uintptr_t key = (uintptr_t)module.file;
    struct module *known = table_put(&kept, &key, sizeof(key), sizeof(module));

    if (known && !known->file)
        *known = module;
    else
        elf_file_close(module.file);
    return known;
}

/* Opens a shared library that the process may load: at the host's path, under its own root. */
static bool open_unloaded(struct process *process, const char *lib, struct module *module)
{
    bool on_host = library_open(lib, module) == 0;
    const char *path = on_host ? module->path : lib;

    if (on_host && strchr(lib, '/') && lib[0] != '/' && strstr(basename(path), ".so"))
        return true;
    if (on_host)
        elf_file_close(module->file);
    *module = (struct module){.path = path};

    int fd =
        path[0] == '/' && strstr(basename(path), ".so") ? process_open_path(process, path) : -1;
    return fd >= 0 && language_open_file(fd, path, &module->file) == 0;
}

static int find_module(struct query *query, const char *lib)
{
    struct process *process = query->space ? space_process(query->space) : NULL;
    struct module module;

    query->lib = lib;
    if (query->space && space_find_module(query->space, lib))
        return 0;
    if (!query->space) {
        int err = library_open(lib, &module);

        if (err)
            return err;
    } else if (process && open_unloaded(process, lib, &module)) {
        log_note("the process has not loaded %s; calls are seen once it loads %s", lib,
                 module.path);
    } else {
        return error_set(ENOENT,
                         "the process has no library or program %s mapped; `oldtrace list PID` "
                         "shows what it has",
                         lib);
    }
    query->unmapped = keep(module);
    return query->unmapped ? 0 : error_no_memory();
}

int function_find_user(struct function_list *list, struct space *space, const char *spec)
{
    const char *colon = function_spec_colon(space, spec);
    struct query query = {list, space, spec, .name = colon ? colon + 1 : spec};

    if (!query.name[0] || colon == spec || (!colon && !space))
        return error_set(EINVAL, "'%s' names no function; write LIB:NAME, as in c:open", spec);
    query.stem = find_stem(query.name);

    /* A name as it stands comes first: main.(*T).Run and operator[] only look like globs. */
    int err = colon ? find_module(&query, text_format("%.*s", (int)(colon - spec), spec)) : 0;
    if (!err)
        err = search(&query);
    if (!err && !query.matches && function_name_is_glob(query.name)) {
        query.glob = true;
        err = search(&query);
    }
    return err || query.matches ? err : explain_absence(&query);
}
