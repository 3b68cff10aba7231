#include "compat/util/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FIRST_CAPACITY = 4096,
    LARGEST_FILE = 256 << 20,
};

/* Never 0, even if the call that failed left errno so. */
static int failure(void)
{
    int err = -errno;

    return err < 0 ? err : -EIO;
}

static int read_all(int fd, char **text, size_t *size)
{
    size_t capacity = 0;

    for (;;) {
        if (*size + 1 >= capacity) {
            capacity = capacity ? capacity * 4 : FIRST_CAPACITY;
            if (capacity > LARGEST_FILE)
                return -EFBIG;
            char *grown = realloc(*text, capacity);
            if (!grown)
                return -ENOMEM;
            *text = grown;
        }
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, *text + *size, capacity - *size - 1));
        if (got < 0)
            return failure();
        *size += got;
        (*text)[*size] = '\0';
        if (got == 0)
            return 0;
    }
}

int file_read(int directory, const char *name, char **text, size_t *size)
{
    int fd = openat(directory, name, O_RDONLY | O_CLOEXEC);
    size_t length = 0;

    *text = NULL;
    if (fd < 0)
        return failure();
    int err = read_all(fd, text, &length);
    close(fd);
    if (err) {
        free(*text);
        *text = NULL;
    } else if (size) {
        *size = length;
    }
    return err;
}

int file_read_number(int directory, const char *name, long *number)
{
    char *text, *end;
    int err = file_read(directory, name, &text, NULL);

    if (err)
        return err;
    long value = strtol(text, &end, 10);
    if (end == text)
        err = -EINVAL;
    else
        *number = value;
    free(text);
    return err;
}

struct file_name file_name(int fd)
{
    struct file_name name;

    snprintf(name.text, sizeof(name.text), "/proc/self/fd/%d", fd);
    return name;
}

int file_reopen_regular(int path_fd)
{
    struct file_name name = file_name(path_fd);
    struct stat status;
    int fd = -ENODEV;

    if (fstat(path_fd, &status) == 0 && S_ISREG(status.st_mode)) {
        /* Without O_NONBLOCK the owner could stall us with a lease. */
        fd = open(name.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (fd < 0)
            fd = -errno;
    }
    close(path_fd);
    return fd;
}

void file_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}
