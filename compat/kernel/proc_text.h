/* Parsers for the text of /proc, parts of which a target chooses. All text ends in a NUL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct mapping {
    uint64_t start, end, offset;
    dev_t device;
    ino_t inode;
    bool executable, writable, deleted;
    const char *path; /* as the process sees it, without " (deleted)"; "" if anonymous */
};

/* From maps: one block, paths included, that the caller frees. Malformed lines are left out. */
int proc_parse_mappings(const char *text, struct mapping **mappings, size_t *count);

struct proc_stat {
    const char *name; /* points into the text */
    size_t name_length;
    bool sleeping; /* in a wait that a signal can end */
    bool ended;    /* a zombie */
    bool exiting;  /* ended, or on its way there */
    pid_t parent;
    uint64_t threads, start_time;
};

bool proc_parse_stat(const char *text, struct proc_stat *stat);
/* From stat too: the CPU that the thread last ran on. */
bool proc_parse_last_cpu(const char *text, uint64_t *cpu);

/* The last number on the line "KEY:" of a file such as status. */
bool proc_parse_field(const char *text, const char *key, int base, uint64_t *value);

/* The value of name among size bytes of NUL-separated NAME=VALUE, or NULL. */
const char *proc_parse_environment(const char *text, size_t size, const char *name);

struct proc_mount {
    uint64_t id;
    char *root, *point, *type;
    char *options; /* of the file system, still escaped */
};

/* Cuts the next well-formed line of mountinfo out of *text, in place. False at the end. */
bool proc_next_mount(char **text, struct proc_mount *mount);
/* Undoes octal escapes such as \040, in place. */
void proc_unescape(char *text);

/* True if a list such as "0-3,8" holds number. */
bool proc_list_has(const char *list, uint64_t number);
/* The highest number of such a list, or 0. */
uint64_t proc_list_last(const char *list);
