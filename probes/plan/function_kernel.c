/* Kernel functions by name. */
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#include "compat/kernel/trace_events.h"
#include "compat/kernel/tracefs.h"
#include "compat/util/array.h"
#include "compat/util/suggest.h"
#include "compat/util/text.h"
#include "probes/plan/function_names.h"
#include "symbolize/space/kallsyms.h"
#include "symbolize/x86/disassembly.h"

#define FTRACE_FUNCTIONS "available_filter_functions"

static int add(struct function_list *list, const char *spec, const char *name, bool by_glob)
{
    name = text_intern(name, strlen(name));
    return function_list_add(
        list,
        &(struct function){.kernel_name = name, .label = name, .spec = spec, .by_glob = by_glob});
}

/*
 * kallsyms also lists start-up code that is long freed, labels inside functions and what is too
 * delicate to probe; ftrace lists none of those. Leaves the table empty if there is no such list.
 */
static void read_traceable(const char *glob, struct table *names, bool *known)
{
    int fd = tracefs_has(FTRACE_FUNCTIONS, R_OK)
                 ? openat(tracefs_directory(), FTRACE_FUNCTIONS, O_RDONLY | O_CLOEXEC)
                 : -1;
    FILE *stream = fd < 0 ? NULL : fdopen(fd, "r");
    char *line = NULL;
    size_t room = 0;

    *known = false;
    while (stream && getline(&line, &room, stream) > 0) {
        *known = true;
        line[strcspn(line, " \t\n")] = '\0';
        if (fnmatch(glob, line, 0) == 0)
            table_put(names, line, strlen(line), 0);
    }
    free(line);
    if (stream)
        fclose(stream);
    else if (fd >= 0)
        close(fd);
}

static size_t count_named(const struct symbol *symbols, size_t count, const char *name)
{
    size_t found = 0;

    for (size_t i = 0; i < count; i++)
        found += symbols[i].name[0] == name[0] && strcmp(symbols[i].name, name) == 0;
    return found;
}

static bool is_callable(const char *name)
{
    return !symbol_is_cold_part(name) && strncmp(name, "__pfx_", strlen("__pfx_")) &&
           strncmp(name, "__cfi_", strlen("__cfi_"));
}

static int add_glob(struct function_list *list, const char *glob)
{
    struct table traceable = {0};
    size_t count, matches = 0;
    const struct symbol *symbols = kallsyms_functions(&count), *last = NULL;
    bool known;
    int err = 0;

    read_traceable(glob, &traceable, &known);
    for (size_t i = 0; !err && i < count; i++) {
        const char *name = symbols[i].name;

        if (fnmatch(glob, name, 0) || !is_callable(name) ||
            (known && !table_get(&traceable, name, strlen(name))) ||
            (last && last->address && last->address == symbols[i].address))
            continue;
        if (count_named(symbols, count, name) > 1) {
            log_verbose("%s is left out: the kernel has several functions of that name", name);
            continue;
        }
        last = &symbols[i];
        err = add(list, glob, name, true);
        matches++;
    }
    table_clear(&traceable);
    if (!err && !matches)
        return error_set(ENOENT,
                         "no kernel function that can be probed matches %s; for user code, write "
                         "LIB:%s",
                         glob, glob);
    return err;
}

static int explain_absence(const struct symbol *symbols, size_t count, const char *name)
{
    const char **names = calloc(count, sizeof(*names));

    if (!names)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        names[i] = symbols[i].name;

    const char *meant = suggest_closest(name, names, count);
    free(names);
    if (meant)
        return error_set(ENOENT,
                         "no function %s in the kernel; did you mean %s? For user code, write "
                         "LIB:%s",
                         name, meant, name);
    return error_set(ENOENT,
                     "no function %s in the kernel; for user code, write LIB:%s, as `oldtrace list "
                     "PID %s` prints it",
                     name, name, name);
}

int function_find_kernel(struct function_list *list, const char *spec)
{
    if (!spec[0])
        return error_set(EINVAL, "'' names no function; write NAME or LIB:NAME, as in c:open");
    if (function_name_is_glob(spec))
        return add_glob(list, spec);

    size_t count;
    const struct symbol *symbols = kallsyms_functions(&count);
    size_t found = count_named(symbols, count, spec);

    if (count && !found)
        return explain_absence(symbols, count, spec);
    if (found > 1)
        return error_set(ENOTSUP,
                         "the kernel has %zu functions named %s, and a probe would see only one; "
                         "trace a caller instead",
                         found, spec);
    if (!is_callable(spec))
        return error_set(EINVAL, "%s is only a part of a kernel function; name the function itself",
                         spec);
    return add(list, spec, spec, false);
}
