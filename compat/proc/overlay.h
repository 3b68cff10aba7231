/* Files on overlayfs, which before Linux 4.17 can be probed only by way of their layer. */
#pragma once

#include <stdbool.h>

#include "compat/proc/process.h"

bool overlay_holds(int fd);
/*
 * A descriptor of the file in a layer that the overlay file fd stands for, or -ENOENT. process,
 * which may be NULL, is one that sees the overlay.
 */
int overlay_open_real(struct process *process, int fd);
