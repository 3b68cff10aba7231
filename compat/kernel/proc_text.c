#include "compat/kernel/proc_text.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "compat/util/array.h"

/* Fields of stat, numbered as in proc(5). */
enum {
    STAT_STATE = 3,
    STAT_PARENT = 4,
    STAT_FLAGS = 9,
    STAT_THREADS = 20,
    STAT_START_TIME = 22,
    STAT_LAST_CPU = 39,
};

#define TASK_FLAG_EXITING 0x4

/* Unlike strtoull alone, this takes no sign and skips no space, so it never leaves its line. */
static bool take_number(const char **at, int base, uint64_t *value)
{
    unsigned char first = **at;
    char *end;

    if (!(base == 16 ? isxdigit(first) : isdigit(first)))
        return false;
    *value = strtoull(*at, &end, base);
    *at = end;
    return true;
}

static bool take_char(const char **at, char wanted)
{
    if (**at != wanted)
        return false;
    (*at)++;
    return true;
}

static bool take_field(const char **at, int base, char separator, uint64_t *value)
{
    return take_number(at, base, value) && take_char(at, separator);
}

static void tidy_mapped_path(char *path, struct mapping *mapping)
{
    static const char DELETED[] = " (deleted)", NEWLINE[] = "\\012";
    size_t length = strlen(path), suffix = strlen(DELETED);
    char *out = path;

    mapping->deleted = length > suffix && strcmp(path + length - suffix, DELETED) == 0;
    if (mapping->deleted)
        path[length - suffix] = '\0';
    /* A newline is all that maps escapes, so other backslashes are the name's own. */
    for (const char *in = path; *in;) {
        if (*in == '\\' && strncmp(in, NEWLINE, strlen(NEWLINE)) == 0) {
            *out++ = '\n';
            in += strlen(NEWLINE);
        } else {
            *out++ = *in++;
        }
    }
    *out = '\0';
    mapping->path = path;
}

static bool parse_mapping(char *line, struct mapping *mapping)
{
    const char *at = line;
    uint64_t major, minor, inode;

    if (!take_field(&at, 16, '-', &mapping->start) || !take_field(&at, 16, ' ', &mapping->end) ||
        mapping->start >= mapping->end || strcspn(at, " ") != strlen("rwxp"))
        return false;
    mapping->writable = at[1] == 'w';
    mapping->executable = at[2] == 'x';
    at += strlen("rwxp");
    if (!take_char(&at, ' ') || !take_field(&at, 16, ' ', &mapping->offset) ||
        !take_field(&at, 16, ':', &major) || !take_field(&at, 16, ' ', &minor) ||
        !take_number(&at, 10, &inode))
        return false;
    mapping->device = makedev(major, minor);
    mapping->inode = inode;
    tidy_mapped_path(line + (at - line) + strspn(at, " "), mapping);
    return true;
}

int proc_parse_mappings(const char *text, struct mapping **mappings, size_t *count)
{
    size_t lines = 1, size = strlen(text) + 1;

    for (const char *at = text; (at = strchr(at, '\n')); at++)
        lines++;
    struct mapping *block = malloc(lines * sizeof(*block) + size);
    if (!block)
        return -ENOMEM;

    char *rest = memcpy(block + lines, text, size);
    *count = 0;
    while (rest)
        *count += parse_mapping(strsep(&rest, "\n"), &block[*count]);
    *mappings = block;
    return 0;
}

bool proc_parse_stat(const char *text, struct proc_stat *stat)
{
    /* The name can hold anything, parentheses too, but nothing after it can. */
    const char *first = strchr(text, '('), *last = strrchr(text, ')');
    uint64_t fields[STAT_START_TIME + 1] = {0};

    if (!first || !last || last < first || last[1] != ' ' || !last[2])
        return false;
    const char *at = last + 3;
    for (size_t field = STAT_STATE + 1; field < ARRAY_SIZE(fields); field++) {
        if (!take_char(&at, ' '))
            return false;
        take_char(&at, '-');
        if (!take_number(&at, 10, &fields[field]))
            return false;
    }
    bool ended = last[2] == 'Z' || last[2] == 'X';
    *stat = (struct proc_stat){
        .name = first + 1,
        .name_length = last - first - 1,
        .sleeping = last[2] == 'S',
        .ended = ended,
        .exiting = ended || (fields[STAT_FLAGS] & TASK_FLAG_EXITING),
        .parent = (pid_t)fields[STAT_PARENT],
        .threads = fields[STAT_THREADS],
        .start_time = fields[STAT_START_TIME],
    };
    return true;
}

bool proc_parse_last_cpu(const char *text, uint64_t *cpu)
{
    const char *at = strrchr(text, ')');

    for (int field = STAT_STATE; at && field <= STAT_LAST_CPU; field++)
        at = strchr(at + 1, ' ');
    return at && take_char(&at, ' ') && take_number(&at, 10, cpu);
}

bool proc_parse_field(const char *text, const char *key, int base, uint64_t *value)
{
    size_t length = strlen(key);
    const char *at = text;
    bool found = false;

    while (strncmp(at, key, length) != 0 || at[length] != ':') {
        at = strchr(at, '\n');
        if (!at)
            return false;
        at++;
    }
    for (at += length + 1;; found = true) {
        at += strspn(at, " \t");
        if (!take_number(&at, base, value))
            return found;
    }
}

const char *proc_parse_environment(const char *text, size_t size, const char *name)
{
    size_t length = strlen(name);

    for (size_t at = 0; at < size; at += strlen(text + at) + 1) {
        if (strncmp(text + at, name, length) == 0 && text[at + length] == '=')
            return text + at + length + 1;
    }
    return NULL;
}

void proc_unescape(char *text)
{
    char *out = text;

    for (const char *in = text; *in;) {
        if (in[0] == '\\' && in[1] >= '0' && in[1] <= '3' && in[2] >= '0' && in[2] <= '7' &&
            in[3] >= '0' && in[3] <= '7') {
            *out++ = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 4;
        } else {
            *out++ = *in++;
        }
    }
    *out = '\0';
}

/* ID PARENT DEVICE ROOT POINT FLAGS [TAG]... - TYPE SOURCE OPTIONS */
static bool parse_mount(char *line, struct proc_mount *mount)
{
    const char *id = strsep(&line, " "), *tag;

    strsep(&line, " ");
    strsep(&line, " ");
    mount->root = strsep(&line, " ");
    mount->point = strsep(&line, " ");
    do
        tag = strsep(&line, " ");
    while (tag && strcmp(tag, "-") != 0);
    mount->type = strsep(&line, " ");
    strsep(&line, " ");
    mount->options = line;
    if (!line || !take_number(&id, 10, &mount->id))
        return false;
    proc_unescape(mount->root);
    proc_unescape(mount->point);
    return true;
}

bool proc_next_mount(char **text, struct proc_mount *mount)
{
    while (*text) {
        if (parse_mount(strsep(text, "\n"), mount))
            return true;
    }
    return false;
}

static bool take_range(const char **at, uint64_t *low, uint64_t *high)
{
    if (!take_number(at, 10, low))
        return false;
    *high = *low;
    if (take_char(at, '-') && !take_number(at, 10, high))
        return false;
    take_char(at, ',');
    return true;
}

bool proc_list_has(const char *list, uint64_t number)
{
    uint64_t low, high;

    while (take_range(&list, &low, &high)) {
        if (low <= number && number <= high)
            return true;
    }
    return false;
}

uint64_t proc_list_last(const char *list)
{
    uint64_t low, high, last = 0;

    while (take_range(&list, &low, &high))
        last = high > last ? high : last;
    return last;
}
