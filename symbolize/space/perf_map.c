#include "symbolize/space/perf_map.h"

#include <ctype.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/kernel/proc_text.h"
#include "compat/util/clock.h"
#include "compat/util/file.h"
#include "compat/util/text.h"

enum {
    /* How long the answers "no such file" and "no new lines" are believed. */
    FRESH_MS = 20,
    CHUNK_SIZE = 1 << 16,
    TAIL_SIZE = 64,
};

struct range {
    uint64_t start, end;
    const char *interned; /* once it has been asked for */
    char name[];
};

struct perf_map {
    struct process *process;
    char path[32];
    int fd;
    bool refused;
    uint64_t next_open_ns, next_read_ns;

    off_t offset;
    char tail[TAIL_SIZE]; /* the bytes before offset, which tell growth from rewriting */
    size_t tail_size;

    char line[PERF_MAP_MAX_LINE];
    size_t line_length;

    void *entries; /* a tsearch() tree, in which ranges that overlap are equal */
    size_t count;
};

struct perf_map *perf_map_new(struct process *process)
{
    struct perf_map *map = calloc(1, sizeof(*map));

    if (!map)
        return NULL;
    map->process = process;
    map->fd = -1;
    if (process)
        snprintf(map->path, sizeof(map->path), "/tmp/perf-%d.map", process_inner_pid(process));
    return map;
}

void perf_map_free(struct perf_map *map)
{
    if (!map)
        return;
    tdestroy(map->entries, free);
    file_close(&map->fd);
    free(map);
}

static int compare_entries(const void *left, const void *right)
{
    const struct range *a = left, *b = right;

    return (a->start >= b->end) - (a->end <= b->start);
}

static void refuse(struct perf_map *map, const char *reason)
{
    if (!map->refused)
        log_warning("%s; generated code will lack names", reason);
    map->refused = true;
    file_close(&map->fd);
}

static void refuse_size(struct perf_map *map)
{
    refuse(map, text_format("the perf map %s is larger than the limit of %d MiB or %d names",
                            map->path, PERF_MAP_MAX_BYTES >> 20, PERF_MAP_MAX_NAMES));
}

static void add_entry(struct perf_map *map, uint64_t start, uint64_t end, const char *name)
{
    size_t size = strlen(name) + 1;
    struct range *entry = malloc(sizeof(*entry) + size), **place;

    if (!entry)
        return;
    *entry = (struct range){.start = start, .end = end};
    memcpy(entry->name, name, size);
    while ((place = tsearch(entry, &map->entries, compare_entries)) && *place != entry) {
        struct range *old = *place;

        tdelete(old, &map->entries, compare_entries);
        free(old);
        map->count--;
    }
    if (!place)
        free(entry);
    else if (++map->count > PERF_MAP_MAX_NAMES)
        refuse_size(map);
}

/* A hexadecimal number, with or without 0x, and the blanks around it. */
static bool parse_number(char **text, uint64_t *number)
{
    char *start = *text + strspn(*text, " \t");

    errno = 0;
    *number = strtoull(start, text, 16);
    if (!isxdigit((unsigned char)*start) || errno || !isblank((unsigned char)**text))
        return false;
    *text += strspn(*text, " \t");
    return true;
}

static void end_line(struct perf_map *map)
{
    char *text = map->line;
    uint64_t start, size;

    while (map->line_length && isspace((unsigned char)text[map->line_length - 1]))
        map->line_length--;
    text[map->line_length] = '\0';
    map->line_length = 0;
    if (parse_number(&text, &start) && parse_number(&text, &size) && *text && start + size > start)
        add_entry(map, start, start + size, text);
}

void perf_map_feed(struct perf_map *map, const char *text, size_t size)
{
    for (size_t i = 0; i < size && !map->refused; i++) {
        if (text[i] == '\n')
            end_line(map);
        else if (map->line_length + 1 < sizeof(map->line))
            map->line[map->line_length++] = text[i];
    }
}

/* /tmp is shared, so anyone could have put the file there. */
static bool has_fit_owner(struct perf_map *map, uid_t owner)
{
    uint64_t user;
    char *status;

    if (!owner || process_read_file(map->process, "status", &status, NULL))
        return true;
    bool fit = !proc_parse_field(status, "Uid", 10, &user) || user == owner;
    free(status);
    return fit;
}

static void open_file(struct perf_map *map)
{
    int fd = process_open_path(map->process, map->path);
    struct stat status;

    if (fd == -ENOENT || fd == -ESRCH)
        return;
    if (fd < 0) {
        refuse(map, text_format("the perf map is not read: %s", error_text()));
        return;
    }
    file_close(&map->fd);
    map->fd = fd;
    if (!fstat(fd, &status) && !has_fit_owner(map, status.st_uid))
        refuse(map, text_format("the perf map %s belongs neither to root nor to the user of "
                                "process %d, and is not read",
                                map->path, process_pid(map->process)));
}

static void open_file_unless_just_tried(struct perf_map *map)
{
    uint64_t now_ns = clock_now_ns();

    if (!map->process || map->refused || now_ns < map->next_open_ns)
        return;
    map->next_open_ns = now_ns + FRESH_MS * NS_PER_MS;
    open_file(map);
}

void perf_map_hold_file(struct perf_map *map)
{
    if (map->fd < 0 && map->process && !map->refused)
        open_file(map);
}

static bool was_rewritten(const struct perf_map *map)
{
    char tail[TAIL_SIZE];

    return pread(map->fd, tail, map->tail_size, map->offset - (off_t)map->tail_size) !=
               (ssize_t)map->tail_size ||
           memcmp(tail, map->tail, map->tail_size);
}

static void read_new_lines(struct perf_map *map)
{
    char chunk[CHUNK_SIZE];
    struct stat status;
    ssize_t got;

    if (map->fd < 0 || fstat(map->fd, &status))
        return;
    if (status.st_size > PERF_MAP_MAX_BYTES) {
        refuse_size(map);
        return;
    }
    if (was_rewritten(map))
        map->offset = map->tail_size = map->line_length = 0;
    while (map->offset < status.st_size &&
           (got = pread(map->fd, chunk, sizeof(chunk), map->offset)) > 0) {
        map->offset += got;
        map->tail_size = got < TAIL_SIZE ? got : TAIL_SIZE;
        memcpy(map->tail, chunk + got - map->tail_size, map->tail_size);
        perf_map_feed(map, chunk, got);
    }
}

static const char *find_name(struct perf_map *map, uint64_t address)
{
    struct range key = {.start = address, .end = address + 1};
    struct range **found = key.end ? tfind(&key, &map->entries, compare_entries) : NULL;

    if (found && !(*found)->interned)
        (*found)->interned = text_intern((*found)->name, strlen((*found)->name));
    return found ? (*found)->interned : NULL;
}

const char *perf_map_name(struct perf_map *map, uint64_t address)
{
    const char *name = find_name(map, address);
    uint64_t now_ns = clock_now_ns();

    /* A name can be out of date too, as compilers reuse their memory. */
    if (name && now_ns < map->next_read_ns)
        return name;
    map->next_read_ns = now_ns + FRESH_MS * NS_PER_MS;
    open_file_unless_just_tried(map);
    read_new_lines(map);
    return find_name(map, address);
}
