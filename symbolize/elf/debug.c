/* Symbols that were stripped from a file: separate debug files and MiniDebugInfo. */
#include <limits.h>
#include <lzma.h>
#include <stdio.h>
#include <sys/stat.h>
#include <zlib.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "symbolize/elf/elf_internal.h"

#define SYSTEM_DEBUG_DIRECTORY "/usr/lib/debug"
#define MAX_CHECKSUM_SIZE (4ULL << 30)

enum {
    MAX_MINI_DEBUG_SIZE = 64 << 20,
    MAX_DECODER_MEMORY = 128 << 20,
};

/* What a file says about its debug file. */
struct search {
    struct elf_file *file;
    struct process *root; /* NULL for the host */
    uint8_t id[BUILD_ID_MAX];
    size_t id_size;
    char link[NAME_MAX + 1]; /* "" without .gnu_debuglink */
    uint32_t checksum;
    char folder[PATH_MAX];
};

static char **directories;
static size_t directory_count;

int elf_file_add_debug_directory(const char *path)
{
    struct stat status;

    if (stat(path, &status) || !S_ISDIR(status.st_mode))
        return error_set(ENOENT, "%s is not a directory; --debug-dir takes a folder of debug files",
                         path);
    char *copy = strdup(path);
    char **added = copy ? array_push(directories, directory_count) : NULL;
    if (!added) {
        free(copy);
        return error_no_memory();
    }
    *added = copy;
    return 0;
}

static void read_debug_link(struct search *search)
{
    const struct section *section = elf_section_named(search->file, ".gnu_debuglink");
    char bytes[sizeof(search->link) + sizeof(search->checksum)];
    size_t size = section ? section->header.sh_size : 0;

    if (size <= sizeof(search->checksum) || size > sizeof(bytes) ||
        !elf_peek(search->file, section->header.sh_offset, bytes, size))
        return;
    size -= sizeof(search->checksum);
    /* A name with a slash could point anywhere on the host. */
    if (!memchr(bytes, 0, size) || strchr(bytes, '/'))
        return;
    memcpy(search->link, bytes, size);
    memcpy(&search->checksum, bytes + size, sizeof(search->checksum));
}

static void search_begin(struct search *search, struct elf_file *file, const char *path)
{
    const char *slash = strrchr(path, '/');

    *search = (struct search){.file = file};
    search->id_size = elf_build_id(file, search->id);
    read_debug_link(search);
    snprintf(search->folder, sizeof(search->folder), "%.*s", slash ? (int)(slash - path) : 1,
             slash ? path : ".");
}

/* Without a build id the only proof is a checksum of the whole file, which can wait. */
static bool belongs(const struct search *search, const struct elf_file *debug, bool use_checksum)
{
    uint8_t id[BUILD_ID_MAX];

    if (debug == search->file || !elf_section_of_type(debug, SHT_SYMTAB))
        return false;
    if (search->id_size)
        return elf_build_id(debug, id) == search->id_size &&
               !memcmp(id, search->id, search->id_size);
    return !use_checksum || (debug->size <= MAX_CHECKSUM_SIZE &&
                             crc32_z(0, debug->bytes, debug->size) == search->checksum);
}

static struct elf_file *try_path(const struct search *search, const char *top, const char *middle,
                                 const char *name)
{
    struct elf_file *debug;
    char path[PATH_MAX];

    if (!*name || snprintf(path, sizeof(path), "%s%s/%s", top, middle, name) >= (int)sizeof(path))
        return NULL;
    int fd = search->root ? process_open_path(search->root, path) : open_regular_file(path);
    if (fd < 0 || elf_file_open(fd, path, &debug))
        return NULL;
    if (belongs(search, debug, !search->root)) {
        log_verbose("symbols of %s: %s", search->file->path, path);
        return debug;
    }
    if (debug != search->file)
        log_verbose("%s is not the debug file of %s", path, search->file->path);
    elf_file_close(debug);
    return NULL;
}

static struct elf_file *try_tree(const struct search *search, const char *top)
{
    char name[2 * BUILD_ID_MAX + sizeof("/.debug")] = "";
    int length = 0;

    for (size_t i = 0; i < search->id_size; i++)
        length += snprintf(name + length, sizeof(name) - length, "%02x%s", search->id[i],
                           i == 0                     ? "/"
                           : i + 1 == search->id_size ? ".debug"
                                                      : "");
    return try_path(search, top, "/.build-id", name)
               ?: try_path(search, top, search->folder, search->link);
}

static struct elf_file *try_usual_places(const struct search *search)
{
    return try_tree(search, SYSTEM_DEBUG_DIRECTORY)
               ?: try_path(search, search->folder, "", search->link)
                  ?: try_path(search, search->folder, "/.debug", search->link);
}

static struct elf_file *try_given_directory(const struct search *search, const char *directory)
{
    const char *name = basename(search->file->path);
    char suffixed[NAME_MAX + sizeof(".debug")];
    struct elf_file *debug =
        try_tree(search, directory) ?: try_path(search, directory, "", search->link);

    if (debug || !search->id_size)
        return debug;
    /* Also the unstripped build itself, or a debug file that nothing links to. */
    snprintf(suffixed, sizeof(suffixed), "%s.debug", name);
    return try_path(search, directory, "", suffixed) ?: try_path(search, directory, "", name);
}

/* A file that has .symtab needs none. So a debug file holds no other, and no cycle can form. */
static bool is_stripped(const struct elf_file *file)
{
    return !elf_section_of_type(file, SHT_SYMTAB);
}

void elf_debug_seek_in_root(struct elf_file *file, struct process *process, const char *path)
{
    struct search search;

    if (file->debug || file->debug_in_root || !is_stripped(file))
        return;
    search_begin(&search, file, path);
    search.root = process;
    file->debug_in_root = try_usual_places(&search);
}

struct elf_file *elf_debug_file(struct elf_file *file)
{
    struct search search;

    if (file->have_debug || !is_stripped(file))
        return file->debug;
    file->have_debug = true;
    search_begin(&search, file, file->path);
    for (size_t i = 0; i < directory_count && !file->debug; i++)
        file->debug = try_given_directory(&search, directories[i]);
    if (!file->debug && file->debug_in_root && belongs(&search, file->debug_in_root, true))
        file->debug = elf_file_hold(file->debug_in_root);
    if (!file->debug)
        file->debug = try_usual_places(&search);
    return file->debug;
}

static void *decompress(const uint8_t *packed, size_t packed_size, size_t *size)
{
    lzma_stream stream = LZMA_STREAM_INIT;
    lzma_ret result = lzma_stream_decoder(&stream, MAX_DECODER_MEMORY, 0);
    uint8_t *image = NULL;

    stream.next_in = packed;
    stream.avail_in = packed_size;
    for (size_t room = 1 << 16; result == LZMA_OK && room <= MAX_MINI_DEBUG_SIZE; room *= 2) {
        uint8_t *grown = realloc(image, room);

        if (!grown)
            break;
        image = grown;
        stream.next_out = image + stream.total_out;
        stream.avail_out = room - stream.total_out;
        result = lzma_code(&stream, LZMA_FINISH);
    }
    *size = stream.total_out;
    lzma_end(&stream);
    if (result == LZMA_STREAM_END)
        return image;
    free(image);
    return NULL;
}

struct elf_file *elf_mini_debug_file(struct elf_file *file)
{
    size_t packed_size, size;

    if (file->have_mini_debug)
        return file->mini_debug;
    file->have_mini_debug = true;
    const uint8_t *packed = elf_file_section(file, ".gnu_debugdata", NULL, &packed_size);
    if (!packed || elf_debug_file(file))
        return NULL;
    void *image = decompress(packed, packed_size, &size);
    if (!image || elf_file_open_memory(image, size, file->path, &file->mini_debug))
        log_warning("the MiniDebugInfo of %s is damaged or larger than %d MiB; it is ignored",
                    file->path, MAX_MINI_DEBUG_SIZE >> 20);
    return file->mini_debug;
}
