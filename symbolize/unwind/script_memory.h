/*
 * A process's memory, as read during one walk of a thread's script frames. A system call costs more
 * than a frame does, and a thread's stack changes little between samples. So memory is read in
 * blocks, and a walk starts by fetching, in one call, the blocks that the last one used.
 */
#pragma once

#include "compat/proc/process.h"

#define FOOTPRINT_MAX_BLOCKS 192

/* The blocks that a walk used. Starts zeroed. */
struct footprint {
    size_t count;
    uint64_t blocks[FOOTPRINT_MAX_BLOCKS];
};

/* Forgets what was read. The reads that follow replace the footprint, unless that is NULL. */
void script_memory_begin(struct process *process, pid_t tid, struct footprint *footprint);
/* False, with *word at 0, if it cannot be read. */
bool script_memory_read(uint64_t address, uint64_t *word);
