/* Small things done to files and descriptors. None of them records an error text. */
#pragma once

#include <stddef.h>

/* The whole of a file that need not know its size, with a NUL added. size may be NULL. */
int file_read(int directory, const char *name, char **text, size_t *size);
/* The decimal number that a file starts with. */
int file_read_number(int directory, const char *name, long *number);

struct file_name {
    char text[32];
};

/* A short name for an open file, which serves even if its own is long, has spaces or is gone. */
struct file_name file_name(int fd);

/*
 * Trades an O_PATH descriptor for one that reads. Anything but a regular file gives -ENODEV without
 * being opened, since opening a FIFO blocks and opening a device can have effects.
 */
int file_reopen_regular(int path_fd);

/* Closes *fd unless it is negative, and makes it -1. */
void file_close(int *fd);
