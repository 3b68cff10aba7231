#include "compat/proc/overlay.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "compat/kernel/proc_text.h"
#include "compat/util/file.h"

bool overlay_holds(int fd)
{
    struct statfs system;

    return fstatfs(fd, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC;
}

/* The device is no help: overlayfs has reported its own since 4.12. */
static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

struct search {
    struct stat status;
    char path[PATH_MAX]; /* where the file is mounted */
};

static int open_in_layer(const struct search *search, const struct proc_mount *mount, char *layer)
{
    size_t point_length = strcmp(mount->point, "/") == 0 ? 0 : strlen(mount->point);
    struct stat status;
    char *path;

    proc_unescape(layer);
    if (strncmp(search->path, mount->point, point_length) != 0 ||
        asprintf(&path, "%s%s%s", layer, mount->root, search->path + point_length) < 0)
        return -ENOENT;
    int fd = open(path, O_PATH | O_CLOEXEC);
    free(path);
    if (fd >= 0 && fstat(fd, &status) == 0 && is_same_file(&status, &search->status) &&
        !overlay_holds(fd))
        return file_reopen_regular(fd);
    file_close(&fd);
    return -ENOENT;
}

static int search_mount(const struct search *search, struct proc_mount *mount)
{
    int fd = -ENOENT;

    while (fd < 0 && mount->options) {
        char *layers = strsep(&mount->options, ",");
        const char *key = strsep(&layers, "=");

        if (strcmp(key, "upperdir") != 0 && strncmp(key, "lowerdir", strlen("lowerdir")) != 0)
            continue;
        while (fd < 0 && layers)
            fd = open_in_layer(search, mount, strsep(&layers, ":"));
    }
    return fd;
}

int overlay_open_real(struct process *process, int fd)
{
    struct file_name name = file_name(fd);
    struct search search = {0};
    struct proc_mount mount;
    int real = -ENOENT;

    if (fstat(fd, &search.status) || readlink(name.text, search.path, PATH_MAX - 1) < 0)
        return -ENOENT;
    /* Paths are relative to our root if we can reach the mount, otherwise to the container's. */
    for (int own = 1; own >= !process && real < 0; own--) {
        char *text = NULL;

        if (own)
            file_read(AT_FDCWD, "/proc/self/mountinfo", &text, NULL);
        else
            process_read_file(process, "mountinfo", &text, NULL);
        for (char *rest = text; real < 0 && proc_next_mount(&rest, &mount);) {
            if (strcmp(mount.type, "overlay") == 0)
                real = search_mount(&search, &mount);
        }
        free(text);
    }
    return real < 0 ? -ENOENT : real;
}
