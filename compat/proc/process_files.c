/* Opening a process's files from outside its mount namespace. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "compat/kernel/refusal.h"
#include "compat/proc/process.h"
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/file.h"

enum {
    MAX_LINKS = 40
};

/*
 * A path being resolved one name at a time. Left to the kernel, an absolute link or ".." below
 * /proc/PID/root would lead into our own files.
 */
struct walk {
    int root;
    int *steps; /* O_PATH descriptors, from below the root to where the walk stands */
    size_t depth;
    char *path, *rest;
    unsigned links;
};

static void walk_back_to(struct walk *walk, size_t depth)
{
    while (walk->depth > depth)
        close(walk->steps[--walk->depth]);
}

static int walk_follow(struct walk *walk, int link)
{
    char target[PATH_MAX], *path;
    ssize_t length = readlinkat(link, "", target, sizeof(target) - 1);

    if (length < 0)
        return -errno;
    if (++walk->links > MAX_LINKS)
        return -ELOOP;
    target[length] = '\0';
    if (asprintf(&path, "%s/%s", target, walk->rest ? walk->rest : "") < 0)
        return -ENOMEM;
    free(walk->path);
    walk->path = walk->rest = path;
    if (target[0] == '/')
        walk_back_to(walk, 0);
    return 0;
}

static int walk_step(struct walk *walk, const char *name)
{
    struct stat status;

    if (!*name || strcmp(name, ".") == 0)
        return 0;
    if (strcmp(name, "..") == 0) {
        walk_back_to(walk, walk->depth ? walk->depth - 1 : 0);
        return 0;
    }
    int here = walk->depth ? walk->steps[walk->depth - 1] : walk->root;
    int fd = openat(here, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (fstat(fd, &status) == 0 && S_ISLNK(status.st_mode)) {
        int err = walk_follow(walk, fd);

        close(fd);
        return err;
    }
    int *step = array_push(walk->steps, walk->depth);
    if (!step) {
        close(fd);
        return -ENOMEM;
    }
    *step = fd;
    return 0;
}

/* An O_PATH descriptor of path, as a process with this root would find it. */
static int resolve_inside(int root, const char *path)
{
    struct walk walk = {.root = root, .path = strdup(path)};
    int result = walk.path ? 0 : -ENOMEM;

    for (walk.rest = walk.path; !result && walk.rest;)
        result = walk_step(&walk, strsep(&walk.rest, "/"));
    if (!result)
        result = walk.depth ? walk.steps[--walk.depth] : -ENODEV;
    walk_back_to(&walk, 0);
    free(walk.steps);
    free(walk.path);
    return result;
}

static bool is_link_inside(int root, const char *path)
{
    const char *slash = strrchr(path, '/');
    char *parent = strndup(path, slash ? slash - path : 0);
    int fd = parent ? resolve_inside(root, parent) : -ENOMEM;
    struct stat status;
    bool is_link = fstatat(fd == -ENODEV ? root : fd, slash ? slash + 1 : path, &status,
                           AT_SYMLINK_NOFOLLOW) == 0 &&
                   S_ISLNK(status.st_mode);

    file_close(&fd);
    free(parent);
    return is_link;
}

static int explain_path(struct process *process, const char *path, int err)
{
    pid_t pid = process_pid(process);

    switch (-err) {
    case ENOENT:
    case ENOTDIR:
        return error_set(ENOENT, "process %d has no file %s", pid, path);
    case ENODEV:
        return error_set(EINVAL, "%s of process %d is not a regular file", path, pid);
    case EXDEV:
        return error_set(EXDEV, "%s is a symbolic link to nothing inside the root of process %d",
                         path, pid);
    case ESRCH:
        return error_set(ESRCH, "process %d has exited, and %s is out of reach", pid, path);
    case EACCES:
    case EPERM:
        host_explain(HOST_READ_PROCESS, -err);
        return error_set(-err, "%s of process %d: %s", path, pid, error_text());
    default:
        return error_set(-err, "cannot open %s of process %d: %s", path, pid, strerror(-err));
    }
}

int process_open_path(struct process *process, const char *path)
{
    int root = process_root(process);
    int fd = root < 0 ? root : resolve_inside(root, path);

    if (fd == -ENOENT && root >= 0 && is_link_inside(root, path))
        fd = -EXDEV;
    if (fd >= 0)
        fd = file_reopen_regular(fd);
    return fd < 0 ? explain_path(process, path, fd) : fd;
}

/* How much of a file's identity must agree with the mapping, given how the file was found. */
enum trust {
    TRUST_KERNEL, /* the kernel named it */
    TRUST_PATH,   /* it has the mapping's path in the process's own root */
    TRUST_NOTHING,
};

static bool is_mapped_file(int fd, const struct mapping *mapping, enum trust trust)
{
    struct statfs system;
    struct stat status;

    if (fstat(fd, &status))
        return false;
    if (status.st_ino == mapping->inode && status.st_dev == mapping->device)
        return true;
    /* Some file systems give stat() other numbers than they give maps: overlayfs even the inode. */
    if (trust == TRUST_KERNEL)
        return status.st_ino == mapping->inode ||
               (fstatfs(fd, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC);
    return trust == TRUST_PATH && status.st_ino == mapping->inode;
}

/* Takes over path_fd, which may be an error. */
static int open_if_mapped(int path_fd, const struct mapping *mapping, enum trust trust)
{
    if (path_fd < 0)
        return path_fd;
    if (is_mapped_file(path_fd, mapping, trust))
        return file_reopen_regular(path_fd);
    close(path_fd);
    return -ESTALE;
}

/* For when map_files is closed to us, or the process has exited. */
static int open_mapping_by_name(struct process *process, const struct mapping *mapping)
{
    int root = process_root(process);
    int fd = open_if_mapped(root < 0 ? root : resolve_inside(root, mapping->path), mapping,
                            mapping->deleted ? TRUST_NOTHING : TRUST_PATH);
    int first_error = fd;

    if (fd < 0)
        fd = open_if_mapped(process_open_entry(process, "exe", O_PATH), mapping, TRUST_PATH);
    /* The paths of a process in a chroot are shown as seen from our root, not from its own. */
    if (fd < 0)
        fd = open_if_mapped(open(mapping->path, O_PATH | O_CLOEXEC), mapping, TRUST_NOTHING);
    return fd < 0 ? first_error : fd;
}

int process_open_mapping(struct process *process, const struct mapping *mapping)
{
    char name[64];

    if (!mapping->inode)
        return error_set(ENOENT, "the memory at 0x%" PRIx64 " of process %d is not from a file",
                         mapping->start, process_pid(process));
    snprintf(name, sizeof(name), "map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
    int direct = open_if_mapped(process_open_entry(process, name, O_PATH), mapping, TRUST_KERNEL);
    if (direct >= 0)
        return direct;

    int fd = direct == -ENODEV ? direct : open_mapping_by_name(process, mapping);
    if (fd == -ESTALE || fd == -ENOENT)
        return error_set(ESTALE, "%s was deleted or replaced after process %d mapped it%s",
                         mapping->path, process_pid(process),
                         direct == -EPERM || direct == -EACCES
                             ? "; reaching the old file needs root or CAP_SYS_ADMIN"
                             : "");
    return fd < 0 ? explain_path(process, mapping->path, fd) : fd;
}
