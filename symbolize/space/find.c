/* Which of a process's files a user means by LIB. */
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "compat/util/file.h"
#include "symbolize/elf/elf_internal.h"
#include "symbolize/space/library.h"
#include "symbolize/space/space_internal.h"

struct query {
    const char *lib;
    char absolute[PATH_MAX];  /* lib as a path from our own folder, or "" */
    struct stat ours, theirs; /* the file of that name here and in the process's root, or zeros */
};

static bool is_file(const struct module *module, const struct stat *wanted)
{
    struct stat status;

    return wanted->st_ino && !fstat(elf_file_fd(module->file), &status) &&
           status.st_dev == wanted->st_dev && status.st_ino == wanted->st_ino;
}

/* Compares the text too, because the file may have been deleted or replaced since it was mapped. */
static bool has_path(const struct module *module, const struct query *query)
{
    return !strcmp(module->path, query->lib) || !strcmp(module->path, query->absolute) ||
           is_file(module, &query->theirs);
}

static bool is_our_file(const struct module *module, const struct query *query)
{
    return is_file(module, &query->ours);
}

static bool has_library_name(const struct module *module, const struct query *query)
{
    const char *soname = elf_dynamic_string(module->file, DT_SONAME);

    return library_is_named(basename(module->path), query->lib) ||
           (soname && library_is_named(soname, query->lib));
}

/* "python3" for python3.11. */
static bool has_versioned_name(const struct module *module, const struct query *query)
{
    const char *name = basename(module->path);
    size_t length = strlen(query->lib);

    return length && !strncmp(name, query->lib, length) &&
           !name[length + strspn(name + length, "0123456789.-")];
}

/* "./server" for the program of a container, or of a process that runs in another folder. */
static bool has_relative_path(const struct module *module, const struct query *query)
{
    const char *tail = strncmp(query->lib, "./", 2) ? query->lib : query->lib + 2;
    size_t length = strlen(module->path), tail_length = strlen(tail);

    return tail[0] != '/' && !query->ours.st_ino && length > tail_length &&
           module->path[length - tail_length - 1] == '/' &&
           !strcmp(module->path + length - tail_length, tail);
}

static void resolve_path(struct space *space, struct query *query)
{
    char *folder = strndup(query->lib, basename(query->lib) - query->lib);

    if (folder && realpath(folder, query->absolute)) {
        size_t length = strcmp(query->absolute, "/") ? strlen(query->absolute) : 0;

        snprintf(query->absolute + length, PATH_MAX - length, "/%s", basename(query->lib));
    } else {
        query->absolute[0] = '\0';
    }
    free(folder);
    stat(query->lib, &query->ours);

    int fd = space->own_root && query->lib[0] == '/' ? process_open_path(space->process, query->lib)
                                                     : -1;
    if (fd >= 0)
        fstat(fd, &query->theirs);
    file_close(&fd);
}

const struct module *space_find_copy(struct space *space, const char *lib, size_t index)
{
    /* From the surest to the loosest. The first test that any file passes is the one that counts.
     */
    static bool (*const tests[])(const struct module *, const struct query *) = {
        has_path, has_library_name, is_our_file, has_versioned_name, has_relative_path,
    };
    struct query query = {.lib = lib};
    char program[PATH_MAX];
    size_t found = 0;

    if (strchr(lib, '/'))
        resolve_path(space, &query);
    else if (library_search_path(lib, program))
        stat(program, &query.ours);
    for (size_t test = 0; !found && test < ARRAY_SIZE(tests); test++)
        for (size_t i = 0; i < space->listed_count; i++)
            if (tests[test](space->listed[i], &query) && found++ == index)
                return space->listed[i];
    /* The name that ps shows, if the program was started through a link. */
    return !index && space->process && !strcmp(process_name(space->process), lib)
               ? space_module(space, 0)
               : NULL;
}

const struct module *space_find_module(struct space *space, const char *lib)
{
    return space_find_copy(space, lib, 0);
}
