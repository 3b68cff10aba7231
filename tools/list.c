/* oldtrace list: the functions and USDT probes of a process. */
#include <fnmatch.h>
#include <stdio.h>

#include "compat/util/array.h"
#include "compat/util/text.h"
#include "core/report/json.h"
#include "probes/plan/function_names.h"
#include "symbolize/elf/demangle.h"
#include "symbolize/space/languages.h"
#include "tools/cli/commands.h"

struct list_options {
    const char *format, *only;
};

/* One line. Several places can share it: overloads, or the sites of a probe. */
struct item {
    const char *owner, *name; /* interned: LIB and NAME, or PROVIDER and NAME */
    uint64_t address;
};

struct listing {
    struct space *space;
    bool json;
    const char *glob;
    const char *lib, *name_glob; /* the glob's two parts, or NULL */
    bool in_lib;                 /* the module that is being listed fits lib */
    struct item *items;
    size_t count, printed;
};

struct kind {
    const char *name, *heading;
    int (*collect)(struct listing *listing, const struct module *module);
};

/* main.(*T).Run and operator[] only look like globs. */
static bool fits(const char *glob, const char *text)
{
    return !strcmp(glob, text) || !fnmatch(glob, text, 0);
}

static int add_if_wanted(struct listing *listing, const char *owner, const char *name,
                         uint64_t address)
{
    bool wanted = fits(listing->glob, name) || (listing->in_lib && fits(listing->name_glob, name));
    char *spec;

    if (!wanted && listing->name_glob) {
        if (asprintf(&spec, "%s:%s", owner, name) < 0)
            return error_no_memory();
        wanted = fits(listing->glob, spec);
        free(spec);
    }
    if (!wanted)
        return 0;
    struct item *item = array_push(listing->items, listing->count);
    if (!item)
        return error_no_memory();
    *item = (struct item){text_format("%s", owner), text_format("%s", name), address};
    return 0;
}

static bool fits_lib(struct space *space, const char *lib, const struct module *module)
{
    const struct module *copy;

    for (size_t i = 0; (copy = space_find_copy(space, lib, i)); i++) {
        if (copy == module)
            return true;
    }
    return false;
}

static bool names_only(struct space *space, const char *lib, const struct module *module)
{
    return space_find_copy(space, lib, 0) == module && !space_find_copy(space, lib, 1);
}

/* A library gets its shortest name that fits no other file, such as "c". A program keeps its path.
 */
static const char *spell_module(struct space *space, const struct module *module)
{
    const char *name = basename(module->path), *ending = strstr(name, ".so");

    if (ending && !strncmp(name, "lib", 3)) {
        const char *stem = text_intern(name + 3, ending - name - 3);

        if (names_only(space, stem, module))
            return stem;
    }
    return ending && names_only(space, name, module) ? name : module->path;
}

static int collect_functions(struct listing *listing, const struct module *module)
{
    const char *lib = spell_module(listing->space, module);
    size_t count;
    const struct symbol *functions = elf_file_functions(module->file, &count);
    int err = 0;

    for (size_t i = 0; i < count && !err; i++) {
        const struct symbol *function = &functions[i];

        if (symbol_is_cold_part(function->name) || language_abi->is_wrapper(module->file, function))
            continue;
        char *readable = demangle(function->name);
        err = add_if_wanted(listing, lib, readable ? readable : function->name, function->address);
        free(readable);
    }
    return err;
}

static int collect_probes(struct listing *listing, const struct module *module)
{
    size_t count;
    const struct usdt_note *notes = elf_file_usdt_notes(module->file, &count);
    int err = 0;

    for (size_t i = 0; i < count && !err; i++)
        err = add_if_wanted(listing, notes[i].provider, notes[i].name, notes[i].address);
    return err;
}

static const struct kind kinds[] = {
    {"function", "Functions, for `slow` and `calls --func`:", collect_functions},
    {"usdt", "USDT probes, for `calls --usdt`:", collect_probes},
};

static int compare_items(const void *left, const void *right)
{
    const struct item *a = left, *b = right;

    return strcmp(a->owner, b->owner)
               ?: strcmp(a->name, b->name) ?: (a->address > b->address) - (a->address < b->address);
}

static int print_json(const struct kind *kind, const struct module *module,
                      const struct item *items, size_t count)
{
    struct buffer out = {0};

    json_begin(&out, kind->name);
    json_text(&out, "name", text_format("%s:%s", items->owner, items->name));
    json_text(&out, "file", module->path);
    json_open_array(&out, "addresses");
    for (size_t i = 0; i < count; i++)
        json_hex(&out, NULL, items[i].address);
    json_close_array(&out);
    json_end(&out);

    int err = out.failed ? error_no_memory() : 0;
    if (!err)
        fputs(buffer_text(&out), stdout);
    buffer_free(&out);
    return err;
}

static int print_items(struct listing *listing, const struct kind *kind,
                       const struct module *module)
{
    const struct item *items = listing->items;
    int err = 0;

    qsort(listing->items, listing->count, sizeof(*items), compare_items);
    for (size_t first = 0, end = 0; first < listing->count && !err; first = end) {
        while (end < listing->count && items[end].owner == items[first].owner &&
               items[end].name == items[first].name)
            end++;
        if (listing->json)
            err = print_json(kind, module, items + first, end - first);
        else
            printf("%s:%s\n", items[first].owner, items[first].name);
        listing->printed++;
    }
    return err;
}

static int list_kind(struct listing *listing, const struct kind *kind)
{
    size_t printed_before = listing->printed;
    const struct module *module;
    int err = 0;

    for (size_t i = 0; !err && !ferror(stdout) && (module = space_module(listing->space, i)); i++) {
        listing->count = 0;
        listing->in_lib = listing->lib && fits_lib(listing->space, listing->lib, module);
        err = kind->collect(listing, module);
        if (err || !listing->count)
            continue;
        /* The heading is no data, so that each line of stdout can be passed on as it is. */
        if (!listing->json && listing->printed == printed_before) {
            fflush(stdout);
            log_note("%s", kind->heading);
        }
        err = print_items(listing, kind, module);
    }
    return err;
}

static int list_space(struct listing *listing, const char *only, pid_t pid)
{
    const char *colon = function_spec_colon(listing->space, listing->glob);
    int err = 0;

    if (colon) {
        listing->name_glob = colon + 1;
        listing->lib = text_intern(listing->glob, colon - listing->glob);
    }
    for (size_t i = 0; i < ARRAY_SIZE(kinds) && !err; i++)
        if (!only || !strcmp(only, kinds[i].name))
            err = list_kind(listing, &kinds[i]);
    if (err || listing->printed)
        return err;
    if (!function_name_is_glob(listing->glob))
        return error_set(ENOENT, "nothing in process %d is called %s; try '*%s*'", pid,
                         listing->glob, colon ? colon + 1 : listing->glob);
    return error_set(ENOENT,
                     "nothing in process %d matches %s; names that were stripped need --debug-dir",
                     pid, listing->glob);
}

static int list_main(const struct invocation *invocation)
{
    const struct list_options *options = invocation->options;
    const struct words *words = &invocation->operands.words;
    struct listing listing = {.json = options->format && !strcmp(options->format, "json")};
    struct process *process = NULL;
    pid_t pid;

    if (invocation->operands.command || !words->count || words->count > 2)
        return usage_error("list takes a PID and at most one GLOB, in quotes; see `oldtrace list "
                           "--help`");
    listing.glob = words->count == 2 ? words->items[1] : "*";

    int err = target_resolve(words->items[0], &pid);
    err = err ?: process_open(pid, &process);
    err = err ?: space_open(process, &listing.space);
    err = err ?: list_space(&listing, options->only, pid);
    free(listing.items);
    space_close(listing.space);
    process_close(process);
    return err;
}

const struct command command_list = {
    .name = "list",
    .summary = "list what can be traced in a process",
    .usage = "PID [GLOB]",
    .description = "Prints the functions of a process as LIB:NAME and its USDT probes as "
                   "PROVIDER:NAME, one a line, spelled as the other subcommands take them. GLOB "
                   "is matched against NAME or, if it has a lone colon, against the whole line.",
    .examples =
        (const struct example[]){
            {"185 '*alloc*'", "everything in process 185 with alloc in its name"},
            {"185 'c:*'", "the functions of its C library"},
            {"185 --only usdt", "its USDT probes"},
            {0},
        },
    .options =
        (const struct option_spec[]){
            {.name = "only",
             .kind = OPTION_TEXT,
             .offset = offsetof(struct list_options, only),
             .value = "KIND",
             .help = "list only one kind: function or usdt",
             .choices = "function|usdt"},
            {.name = "format",
             .kind = OPTION_TEXT,
             .offset = offsetof(struct list_options, format),
             .value = "FORMAT",
             .help = "text (the default) or json",
             .choices = "text|json"},
            {0},
        },
    .options_size = sizeof(struct list_options),
    .main = list_main,
};
