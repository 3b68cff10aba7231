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

#include "compat/kernel/host.h"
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

static int directory(void)
{
    static bool tried;
    static int fd;

    if (!tried)
        fd = find_or_mount();
    tried = true;
    return fd;
}

int tracefs_directory(void)
{
    return directory() < 0 ? host_explain(HOST_USE_TRACEFS, -directory()) : directory();
}

bool tracefs_is_private(void)
{
    return directory() >= 0 && mounted_privately;
}

int tracefs_event_id(const char *group, const char *name)
{
    char path[PATH_MAX];
    int fd = tracefs_directory();
    long id = 0;

    if (fd < 0)
        return fd;
    snprintf(path, sizeof(path), "events/%s/%s/id", group, name);
    int err = file_read_number(fd, path, &id);
    if (err == -ENOENT && host_is_confidential())
        err = -EPERM;
    if (err == -ENOENT)
        return error_set(ENOENT,
                         "this kernel has no tracepoint %s:%s; it takes one built with "
                         "CONFIG_EVENT_TRACING",
                         group, name);
    return err ? host_explain(HOST_USE_TRACEFS, -err) : (int)id;
}

bool tracefs_has(const char *name, int access_mode)
{
    /* access(2) would judge by the real user, and overlook capabilities. */
    int flags = access_mode == F_OK ? O_PATH : access_mode & W_OK ? O_WRONLY | O_APPEND : O_RDONLY;
    int fd = directory() < 0 ? -1 : openat(directory(), name, flags | O_CLOEXEC);

    return fd >= 0 && close(fd) == 0;
}

bool tracefs_documents(const char *syntax)
{
    char *text;

    if (directory() < 0 || file_read(directory(), "README", &text, NULL))
        return false;
    bool found = strstr(text, syntax);
    free(text);
    return found;
}

int tracefs_append(const char *name, const char *line)
{
    if (directory() < 0)
        return directory();
    /* O_TRUNC would remove the probes of every tracer on the host. */
    int fd = openat(directory(), name, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int err = TEMP_FAILURE_RETRY(write(fd, line, strlen(line))) < 0 ? -errno : 0;
    close(fd);
    return err;
}
