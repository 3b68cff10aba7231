#include "symbolize/space/library.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "compat/util/file.h"
#include "compat/util/text.h"
#include "symbolize/elf/elf_internal.h"
#include "symbolize/space/languages.h"

#define CACHE_PATH "/etc/ld.so.cache"
#define CACHE_MAGIC "glibc-ld.so.cache1.1"
#define OLD_CACHE_MAGIC "ld.so-1.7.0"
#define DEFAULT_PROGRAM_FOLDERS "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define DEFAULT_LIBRARY_FOLDERS                                                                    \
    "/lib/x86_64-linux-gnu:/usr/lib/x86_64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib:/usr/local/"  \
    "lib"

enum {
    CACHE_X86_64_LIBRARY = 0x0303,
    OLD_CACHE_ENTRY_SIZE = 12,
};

struct cache_header {
    char magic[sizeof(CACHE_MAGIC) - 1];
    uint32_t count, rest[6];
};

/* Offsets count from the header. */
struct cache_entry {
    uint32_t flags, name, path, os_version;
    uint64_t hardware;
};

/* True for ".so", ".so.6" and "-2.23.so". */
static bool is_library_ending(const char *text)
{
    if (*text == '-')
        text += strspn(text + 1, "0123456789."); /* to the last dot */
    return !strncmp(text, ".so", 3) && (!text[3] || text[3] == '.');
}

bool library_is_named(const char *file_name, const char *lib)
{
    size_t length = strlen(lib);

    if (!length)
        return false;
    if (!strncmp(file_name, lib, length)) {
        const char *rest = file_name + length;

        if (!*rest || is_library_ending(rest) || (*rest == '.' && strstr(lib, ".so")))
            return true;
    }
    return !strncmp(file_name, "lib", 3) && !strncmp(file_name + 3, lib, length) &&
           is_library_ending(file_name + 3 + length);
}

/* Before glibc 2.32, the table of an older format comes first. */
static size_t skip_old_cache(const char *cache, size_t size)
{
    struct {
        char magic[sizeof(OLD_CACHE_MAGIC)];
        uint32_t count;
    } old;

    if (size < sizeof(old) || memcmp(cache, OLD_CACHE_MAGIC, sizeof(OLD_CACHE_MAGIC) - 1))
        return 0;
    memcpy(&old, cache, sizeof(old));
    return (sizeof(old) + (size_t)old.count * OLD_CACHE_ENTRY_SIZE + 7) & ~7UL;
}

const char *library_cache_find(const char *cache, size_t size, const char *lib)
{
    size_t start = skip_old_cache(cache, size);
    struct cache_header header;
    struct cache_entry entry;

    if (start > size || size - start < sizeof(header))
        return NULL;
    cache += start;
    size -= start;
    memcpy(&header, cache, sizeof(header));
    if (memcmp(header.magic, CACHE_MAGIC, sizeof(header.magic)) ||
        header.count > (size - sizeof(header)) / sizeof(entry))
        return NULL;
    /* Higher versions come first. */
    for (size_t i = 0; i < header.count; i++) {
        memcpy(&entry, cache + sizeof(header) + i * sizeof(entry), sizeof(entry));
        if (entry.flags == CACHE_X86_64_LIBRARY && entry.name < size && entry.path < size &&
            library_is_named(cache + entry.name, lib))
            return cache + entry.path;
    }
    return NULL;
}

static int open_module(const char *path, struct module *module)
{
    int fd = open_regular_file(path);

    if (fd == -ENOENT || fd == -ENOTDIR)
        return error_set(ENOENT, "there is no file %s; check the path", path);
    if (fd == -EISDIR || fd == -EINVAL)
        return error_set(EINVAL, "%s is not a regular file; name a program or a shared library",
                         path);
    if (fd < 0)
        return error_set(-fd, "cannot read %s: %s; check its permissions", path, strerror(-fd));

    /* Debug files are sought beside the file itself, not beside a link to it. */
    char *real = realpath(path, NULL);
    *module = (struct module){.path = text_format("%s", real ? real : path)};
    int err = language_open_file(fd, real ? real : path, &module->file);
    free(real);
    return err;
}

/* Takes the next folder off a list that colons separate. */
static bool next_folder(const char **list, char folder[PATH_MAX])
{
    const char *text = *list ? *list + strspn(*list, ":") : "";

    *list = strchrnul(text, ':');
    snprintf(folder, PATH_MAX, "%.*s", (int)(*list - text), text);
    return *text;
}

static bool join(char path[PATH_MAX], const char *folder, const char *name)
{
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

/* Linker scripts and 32-bit libraries have such names too: they fail to open, and are passed by. */
static bool open_in_folders(const char *list, const char *lib, struct module *module)
{
    char folder[PATH_MAX], path[PATH_MAX];
    bool found = false;

    while (!found && next_folder(&list, folder)) {
        DIR *listing = opendir(folder);

        if (!listing)
            continue;
        for (const struct dirent *entry; !found && (entry = readdir(listing));)
            found = strstr(entry->d_name, ".so") && library_is_named(entry->d_name, lib) &&
                    join(path, folder, entry->d_name) && !open_module(path, module);
        closedir(listing);
    }
    return found;
}

static bool open_as_loader(const char *lib, struct module *module)
{
    size_t size;
    char *cache;

    if (open_in_folders(getenv("LD_LIBRARY_PATH"), lib, module))
        return true;
    if (!file_read(AT_FDCWD, CACHE_PATH, &cache, &size)) {
        const char *path = library_cache_find(cache, size, lib);
        bool found = path && !open_module(path, module);

        free(cache);
        if (found)
            return true;
    }
    return open_in_folders(DEFAULT_LIBRARY_FOLDERS, lib, module);
}

bool library_search_path(const char *name, char path[PATH_MAX])
{
    const char *list = getenv("PATH") ?: DEFAULT_PROGRAM_FOLDERS;
    char folder[PATH_MAX];
    struct stat status;

    while (next_folder(&list, folder))
        if (join(path, folder, name) && !stat(path, &status) && S_ISREG(status.st_mode) &&
            (status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)))
            return true;
    return false;
}

int library_open_program(const char *name, struct module *module)
{
    char path[PATH_MAX];

    if (strchr(name, '/'))
        return open_module(name, module);
    if (library_search_path(name, path))
        return open_module(path, module);
    if (!access(name, F_OK))
        return open_module(name, module);
    return error_set(ENOENT, "there is no program %s in PATH; give its path", name);
}

int library_open(const char *lib, struct module *module)
{
    if (strchr(lib, '/'))
        return open_module(lib, module);
    if (open_as_loader(lib, module))
        return 0;
    int err = library_open_program(lib, module);
    if (err != -ENOENT)
        return err;
    return error_set(ENOENT,
                     "this host has no library or program called %s; give its path, or -p "
                     "with a process that has it mapped",
                     lib);
}
