#include "probes/plan/function_names.h"

#include <ctype.h>
#include <fnmatch.h>

#include "compat/util/array.h"
#include "compat/util/suggest.h"
#include "compat/util/text.h"
#include "symbolize/go/x86_calls.h"
#include "symbolize/elf/demangle.h"
#include "symbolize/space/languages.h"
#include "symbolize/space/library.h"

struct query {
    struct function_list *list;
    struct space *space;
    const char *spec, *name;
    const struct module *module; /* NULL: every module of the space */
    size_t stem;                 /* so much of name is in the mangled name of any match */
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

const char *function_spec_colon(const char *spec)
{
    for (const char *colon = spec; (colon = strchr(colon, ':')); colon += strspn(colon, ":")) {
        if (colon[1] != ':')
            return colon;
    }
    return NULL;
}

bool function_name_is_glob(const char *name)
{
    return strpbrk(name, "*?[") != NULL;
}

/* Demangling a large program takes a while. Only these first words are not spelled out in it. */
static size_t find_stem(const char *name)
{
    size_t length = 0;

    while (isalnum((unsigned char)name[length]) || name[length] == '_')
        length++;
    return strncmp(name, "std", length) && strncmp(name, "operator", length) ? length : 0;
}

/* Copies that the compiler made of a whole function, and calls in its place. */
static bool is_clone_suffix(const char *suffix)
{
    static const char *const kinds[] = {".constprop.", ".isra.", ".lto_priv.", ".llvm."};

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        if (strncmp(suffix, kinds[i], strlen(kinds[i])) == 0)
            return !strstr(suffix, ".part.") && !symbol_is_cold_part(suffix);
    }
    return false;
}

static bool name_matches(const struct query *query, const char *name)
{
    if (query->glob)
        return fnmatch(query->name, name, 0) == 0 && !symbol_is_cold_part(name);
    if (name[0] != query->name[0])
        return false;

    size_t length = strlen(query->name);
    return strncmp(name, query->name, length) == 0 &&
           (!name[length] || is_clone_suffix(name + length));
}

/* The name under which a symbol matches, interned, or NULL. */
static const char *match(const struct query *query, const char *name)
{
    bool mangled = name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');
    bool special = mangled && (name[2] == 'T' || name[2] == 'G'); /* "virtual thunk to ..." */
    const char *found = NULL;

    if (mangled && (special || memmem(name, strlen(name), query->name, query->stem))) {
        char *readable = demangle(name);

        if (readable && name_matches(query, readable))
            found = text_intern(readable, strlen(readable));
        free(readable);
    }
    return !found && name_matches(query, name) ? text_intern(name, strlen(name)) : found;
}

/* An old version usually forwards to the new one, and a wrapper always does. */
static bool only_forwards(struct elf_file *file, const struct symbol *symbol)
{
    const struct symbol *current = symbol->old_version ? elf_file_symbol(file, symbol->name) : NULL;

    return (current && !current->old_version) || go_call_is_wrapper(file, symbol->address);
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
    if (query->module)
        return index == 0 ? query->module : NULL;
    return space_module(query->space, index);
}

static int search(struct query *query)
{
    const struct module *module;
    int err = 0;

    for (size_t m = 0; !err && (module = query_module(query, m)); m++) {
        size_t count;
        const struct symbol *symbols = elf_file_functions(module->file, &count);

        for (size_t i = 0; !err && i < count && elf_file_fd(module->file) >= 0; i++) {
            const char *name = match(query, symbols[i].name);

            if (name && !only_forwards(module->file, &symbols[i]))
                err = add_symbol(query, module, &symbols[i], name);
        }
    }
    return err;
}

/* "scan" for "Table::scan", "serve" for "main.serve", and "Table::scan(int)" too. */
static bool is_short_for(const char *typed, const char *name)
{
    size_t length = strlen(name), typed_length = strlen(typed);

    if (length <= typed_length)
        return strncmp(typed, name, length) == 0 && typed[length] == '(';

    const char *tail = name + length - typed_length;
    return (strcmp(tail, typed) == 0 && strchr(":./", tail[-1])) ||
           (strncmp(typed, name, typed_length) == 0 && name[typed_length] == '<');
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
            const char *name = readable ? text_intern(readable, strlen(readable)) : symbols[i].name;
            const char **slot = array_push(names, name_count);

            free(readable);
            if (slot)
                *slot = name;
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
    const char *where = query->module ? query->module->path : "the process";
    const char *listing = "`oldtrace list PID` shows what is there";
    int lib_length = query->name - query->spec;

    if (query->module && elf_file_imports(query->module->file, query->name))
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

/* The process would find a name where the host does, but under its own root. */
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

    if (query->space && (query->module = space_find_module(query->space, lib)))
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
    query->module = keep(module);
    return query->module ? 0 : error_no_memory();
}

int function_find_user(struct function_list *list, struct space *space, const char *spec)
{
    const char *colon = function_spec_colon(spec);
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
