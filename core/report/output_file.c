#include "core/report/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/util/file.h"

struct draft {
    char path[64];
};

static int draft_open(const struct output_file *file, struct draft *draft)
{
    snprintf(draft->path, sizeof(draft->path), "%s/.oldtrace-XXXXXX", file_name(file->folder).text);
    int fd = mkostemp(draft->path, O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* Changes path. */
static int open_folder(struct output_file *file, char *path)
{
    char *slash = strrchr(path, '/');
    char *name = slash ? slash + 1 : path;

    if (snprintf(file->name, sizeof(file->name), "%s", name) >= (int)sizeof(file->name))
        return -ENAMETOOLONG;
    *name = '\0';
    file->folder = open(slash ? path : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    return file->folder < 0 ? -errno : 0;
}

/* Finds the folder of the file that path leads to, so that a symbolic link stays one. */
static int locate_existing(struct output_file *file, const char *path)
{
    char real[PATH_MAX] = "";
    struct stat opened, found;
    /* O_CREAT has the kernel refuse another user's file in a shared folder. */
    int fd = open(path, O_WRONLY | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, file->mode);
    bool failed =
        fd < 0 || fstat(fd, &opened) || readlink(file_name(fd).text, real, sizeof(real) - 1) < 0;
    int err = failed ? -errno : open_folder(file, real);

    file_close(&fd);
    if (failed || err)
        return err;
    if (fstatat(file->folder, file->name, &found, AT_SYMLINK_NOFOLLOW) ||
        found.st_dev != opened.st_dev || found.st_ino != opened.st_ino)
        return -ESTALE;
    file->owner = opened.st_uid;
    file->group = opened.st_gid;
    file->mode = opened.st_mode & 0777;
    return 0;
}

int output_file_open(struct output_file *file, const char *path, bool exists)
{
    mode_t mask = umask(0);
    char copy[PATH_MAX];
    struct draft draft;

    umask(mask);
    *file = (struct output_file){.folder = -1, .owner = -1, .group = -1, .mode = 0666 & ~mask};
    if (snprintf(copy, sizeof(copy), "%s", path) >= (int)sizeof(copy))
        return -ENAMETOOLONG;

    int err = exists ? locate_existing(file, path) : open_folder(file, copy);
    int fd = err ?: draft_open(file, &draft);
    if (fd < 0)
        return fd;
    close(fd);
    unlink(draft.path);
    return 0;
}

void output_file_close(struct output_file *file)
{
    file_close(&file->folder);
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

int output_file_replace(const struct output_file *file, const void *bytes, size_t size)
{
    struct draft draft;
    int fd = draft_open(file, &draft);

    if (fd < 0)
        return fd;
    /* Rights that were taken away during the run stay away. */
    struct stat now;
    mode_t mode =
        file->mode &
        (fstatat(file->folder, file->name, &now, AT_SYMLINK_NOFOLLOW) ? 0777 : now.st_mode);
    /* Under another owner, the old group's rights would go to the wrong people. */
    fchmod(fd, mode & (fchown(fd, file->owner, file->group) ? 0707 : 0777));
    int err = write_all(fd, bytes, size);
    if (close(fd) && !err)
        err = -errno;
    if (!err && renameat(AT_FDCWD, draft.path, file->folder, file->name))
        err = -errno;
    if (err)
        unlink(draft.path);
    return err;
}
