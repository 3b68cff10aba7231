#include "compat/kernel/mount.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/util/child.h"
#include "compat/util/file.h"

/* From linux/mount.h, which cannot be included beside every version of sys/mount.h. */
enum {
    MOUNT_API_CLOEXEC = 1,
    MOUNT_API_CREATE = 6,
};

struct request {
    const char *type;
    int mount_fd; /* the descriptor to replace with the mount's */
};

static int mount_detached(const char *type)
{
    int context = (int)syscall(SYS_fsopen, type, MOUNT_API_CLOEXEC);

    if (context < 0)
        return -errno;
    int fd = (int)syscall(SYS_fsconfig, context, MOUNT_API_CREATE, NULL, NULL, 0);
    if (fd == 0)
        fd = (int)syscall(SYS_fsmount, context, MOUNT_API_CLOEXEC, 0);
    if (fd < 0)
        fd = -errno;
    close(context);
    return fd;
}

/*
 * Runs in a child that has our descriptors and a mount namespace of its own. /proc serves as the
 * mount point because it is sure to exist, and to be a mount that can be made private.
 */
static int mount_over_proc(void *context)
{
    const struct request *request = context;

    if (mount(NULL, "/proc", NULL, MS_PRIVATE, NULL) ||
        mount(request->type, "/proc", request->type, MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL))
        return errno;
    int fd = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int code = fd < 0 || dup3(fd, request->mount_fd, O_CLOEXEC) < 0 ? errno : 0;
    file_close(&fd);
    return code;
}

/* The namespace ends with the child, and the mount lives on in the descriptor alone. */
static int mount_in_child(const char *type)
{
    int mount_fd = open("/", O_PATH | O_CLOEXEC);

    if (mount_fd < 0)
        return -errno;
    int code =
        child_run(mount_over_proc, &(struct request){type, mount_fd}, CLONE_FILES | CLONE_NEWNS);
    if (code == 0)
        return mount_fd;
    close(mount_fd);
    /* It is a seccomp filter that kills the child. */
    return code == -EINTR ? -EPERM : -abs(code);
}

int mount_privately(const char *type)
{
    int fd =
        host_version_allowed(5, 2) && !host_kills_for(SYS_fsopen) ? mount_detached(type) : -ENOSYS;

    return fd < 0 ? mount_in_child(type) : fd;
}
