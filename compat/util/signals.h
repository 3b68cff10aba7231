/* The signals that steer a run. They are read in its loop, so that none can leave a probe behind.
 */
#pragma once

#include <stdbool.h>

struct signals_seen {
    int stop; /* the signal that asks for it, or 0 */
    bool report;
};

/* Blocks them for good. It does nothing if *fd is open already. */
int signals_open(int *fd);
struct signals_seen signals_read(int fd);
