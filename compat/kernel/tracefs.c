#include "compat/kernel/tracefs.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "compat/kernel/lockdown.h"
#include "compat/kernel/mount.h"
#include "compat/kernel/proc_text.h"
#include "compat/util/error.h"
#include "compat/util/file.h"

static bool mounted_privately;

static int open_mounted(const char *path, bool writable)
{
    int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct statfs system;

    if (fd < 0)
        return -errno;
    if (fstatfs(fd, &system) == 0 && system.f_type == TRACEFS_MAGIC &&
        !(writable && (system.f_flags & ST_RDONLY)))
        return fd;
    close(fd);
    return -ENOENT;
}

static int find_mounted(bool writable)
{
    int fd = open_mounted("/sys/kernel/tracing", writable);
    struct proc_mount mount;
    char *text;

    if (fd >= 0 || file_read(AT_FDCWD, "/proc/self/mountinfo", &text, NULL))
        return fd;
    for (char *rest = text; fd < 0 && proc_next_mount(&rest, &mount);) {
        if (strcmp(mount.type, "tracefs") == 0 && strcmp(mount.root, "/") == 0)
            fd = open_mounted(mount.point, writable);
    }
    free(text);
    return fd;
}

static int find_or_mount(void)
{
    int fd = find_mounted(true);

    if (fd >= 0)
        return fd;
    /*
     * A kernel that was booted into lockdown keeps no mount of its own. Ours would be the last, and
     * Linux 6.12 corrupts its memory when that goes.
     */
    if (host_is_confidential())
        return -EPERM;
    int mounted = mount_privately("tracefs");
    if (mounted >= 0) {
        log_verbose("tracefs is not mounted: using a private mount");
        mounted_privately = true;
        return mounted;
    }
    /* This comes late because looking there makes debugfs mount tracefs for all to see. */
    fd = open_mounted("/sys/kernel/debug/tracing/.", true);
    if (fd < 0)
        fd = find_mounted(false);
    return fd < 0 ? mounted : fd;
}

int tracefs_root(void)
{
    static bool tried;
    static int fd;

    if (!tried)
        fd = find_or_mount();
    tried = true;
    return fd;
}

bool tracefs_is_private(void)
{
    return tracefs_root() >= 0 && mounted_privately;
}

bool tracefs_has(const char *name, int access_mode)
{
    /* access(2) would judge by the real user, and overlook capabilities. */
    int flags = access_mode == F_OK ? O_PATH : access_mode & W_OK ? O_WRONLY | O_APPEND : O_RDONLY;
    int fd = tracefs_root() < 0 ? -1 : openat(tracefs_root(), name, flags | O_CLOEXEC);

    return fd >= 0 && close(fd) == 0;
}

bool tracefs_documents(const char *syntax)
{
    char *text;

    if (tracefs_root() < 0 || file_read(tracefs_root(), "README", &text, NULL))
        return false;
    bool found = strstr(text, syntax);
    free(text);
    return found;
}

int tracefs_append(const char *name, const char *line)
{
    if (tracefs_root() < 0)
        return tracefs_root();
    /* O_TRUNC would remove the probes of every tracer on the host. */
    int fd = openat(tracefs_root(), name, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int err = TEMP_FAILURE_RETRY(write(fd, line, strlen(line))) < 0 ? -errno : 0;
    close(fd);
    return err;
}
