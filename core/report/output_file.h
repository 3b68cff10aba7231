/*
 * A file that is replaced in one step, so that no reader ever sees a part of it.
 *
 * Its path is resolved once, by the kernel and with the kernel's rules for links in shared folders.
 * The folder then stays open, so a link that someone plants later cannot redirect the write.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct output_file {
    int folder; /* -1 when closed */
    char name[NAME_MAX + 1];
    /* What writing to the file would have left. Owner and group are -1 for a new file. */
    uid_t owner;
    gid_t group;
    mode_t mode;
};

/* Both return a negative errno and record no text. */
int output_file_open(struct output_file *file, const char *path, bool exists);
int output_file_replace(const struct output_file *file, const void *bytes, size_t size);
void output_file_close(struct output_file *file);
