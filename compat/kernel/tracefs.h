/* The kernel's tracing file system. Where it is not mounted, a mount that no one else sees. */
#pragma once

#include <stdbool.h>

/* A directory descriptor that stays open and must not be closed. */
int tracefs_directory(void);
/* True if that directory is oldtrace's own mount. */
bool tracefs_is_private(void);
/* The perf id of events/GROUP/NAME. */
int tracefs_event_id(const char *group, const char *name);
/* True if tracefs can be had and has this file. It leaves the error text alone. */
bool tracefs_has(const char *name, int access_mode);
/* True if the kernel's own description of tracefs mentions this syntax. */
bool tracefs_documents(const char *syntax);
/* Appends one line to a file such as uprobe_events. It records no error text. */
int tracefs_append(const char *name, const char *line);
