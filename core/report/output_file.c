#include "core/report/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct draft {
    char target[PATH_MAX], path[PATH_MAX];
};

/* Creates a file beside the one that path leads to, so that a symbolic link stays one. */
static int draft_open(const char *path, struct draft *draft)
{
    if (strlen(path) >= sizeof(draft->target))
        return -ENAMETOOLONG;
    if (!realpath(path, draft->target))
        snprintf(draft->target, sizeof(draft->target), "%s", path);

    const char *slash = strrchr(draft->target, '/');
    int folder = slash ? (int)(slash + 1 - draft->target) : 0;
    if (snprintf(draft->path, sizeof(draft->path), "%.*s.oldtrace-XXXXXX", folder, draft->target) >=
        (int)sizeof(draft->path))
        return -ENAMETOOLONG;
    int fd = mkostemp(draft->path, O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* Gives the draft the owner and mode that writing to the target would have left. */
static void draft_inherit(int fd, const char *target)
{
    struct stat old;

    if (!stat(target, &old)) {
        /* Under another owner, the old group's rights would go to the wrong people. */
        fchmod(fd, old.st_mode & (fchown(fd, old.st_uid, old.st_gid) ? 0707 : 0777));
        return;
    }
    mode_t mask = umask(0);
    umask(mask);
    fchmod(fd, 0666 & ~mask);
}

static int write_all(int fd, const char *bytes, size_t size)
{
    while (size) {
        ssize_t written = write(fd, bytes, size);

        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            return written ? -errno : -EIO;
        bytes += written;
        size -= written;
    }
    return 0;
}

int output_file_check(const char *path)
{
    struct draft draft;
    int fd = draft_open(path, &draft);

    if (fd < 0)
        return fd;
    close(fd);
    unlink(draft.path);
    return 0;
}

int output_file_replace(const char *path, const void *bytes, size_t size)
{
    struct draft draft;
    int fd = draft_open(path, &draft);

    if (fd < 0)
        return fd;
    draft_inherit(fd, draft.target);
    int err = write_all(fd, bytes, size);
    if (close(fd) && !err)
        err = -errno;
    if (!err && rename(draft.path, draft.target))
        err = -errno;
    if (err)
        unlink(draft.path);
    return err;
}
