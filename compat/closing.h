/* Closing a probe is mostly waiting for RCU grace periods, which threads can share. */
#pragma once

#include <stddef.h>

/* Closes them all at once, as far as threads can be had, and returns when all are closed. */
void close_together(const int *fds, size_t count);
