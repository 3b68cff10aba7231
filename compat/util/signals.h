/* The signals that steer a run. Its loop reads them, so that none can leave a probe behind. */
#pragma once

#include <stdbool.h>

struct signals_seen {
    int stop; /* the signal that asks for it, or 0 */
    bool report;
};

/* Blocks them for good. */
void signals_block(void);
/* Also gives a descriptor to read them from. It does nothing if *fd is open already. */
int signals_open(int *fd);
struct signals_seen signals_read(int fd);
