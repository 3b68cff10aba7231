/* A USDT semaphore that is changed by writing to the process's memory. */
#pragma once

#include "compat/proc/process.h"

/* Plain data apart from memory_fd, so that it can be sent to the guardian. */
struct semaphore {
    pid_t pid;
    int memory_fd; /* bound to one address space: neither a reused pid nor exec can redirect it */
    uint64_t address;
    /* What was mapped there, since a library can be unloaded and its place used again. */
    uint64_t inode, file_offset;
};

int semaphore_open(struct process *process, uint64_t address, struct semaphore *semaphore);
/* The copy that a forked child got. False if it has none, as after exec. */
bool semaphore_open_copy(struct process *child, const struct semaphore *original,
                         struct semaphore *copy);
void semaphore_close(struct semaphore *semaphore);

/* It records no error text. */
int semaphore_raise(const struct semaphore *semaphore);
/* Does nothing if the semaphore is at 0, or no longer there. */
void semaphore_lower(const struct semaphore *semaphore);
