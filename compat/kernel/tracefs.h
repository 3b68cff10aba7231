/* The kernel's tracing file system. Where it is not mounted, a mount that no one else sees. */
#pragma once

#include <stdbool.h>

/* A descriptor that must not be closed, or a negative errno with no error text. */
int tracefs_root(void);
/* True if that directory is oldtrace's own mount. */
bool tracefs_is_private(void);
/* True if tracefs can be had and has this file. It leaves the error text alone. */
bool tracefs_has(const char *name, int access_mode);
/* True if the kernel's own description of tracefs mentions this syntax. */
bool tracefs_documents(const char *syntax);
/* Appends one line to a file such as uprobe_events. It records no error text. */
int tracefs_append(const char *name, const char *line);
