#include "compat/kernel/trace_events.h"

#include <limits.h>
#include <stdio.h>

#include "compat/kernel/lockdown.h"
#include "compat/kernel/refusal.h"
#include "compat/kernel/tracefs.h"
#include "compat/util/error.h"
#include "compat/util/file.h"

int tracefs_directory(void)
{
    return tracefs_root() < 0 ? host_explain(HOST_USE_TRACEFS, -tracefs_root()) : tracefs_root();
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
