/* Mounts of the kernel's own file systems that no one else sees, and that end with oldtrace. */
#pragma once

/* A descriptor of its root, or a negative errno with no error text. */
int mount_privately(const char *type);
