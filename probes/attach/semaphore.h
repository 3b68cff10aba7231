/*
 * A switch in the target's memory that is turned on by writing to /proc/PID/mem. Each tracer that
 * needs it on adds one, and takes that away again when it leaves.
 *
 * A USDT semaphore is such a count, in 16 bits. A sampling rate has 64 bits and is off at 0. It
 * keeps the count as its distance from a base: the first tracer turns 0 into base + 1, and the last
 * one writes 0 again. A rate outside that range was chosen by the program, and is never changed.
 */
#pragma once

#include "compat/proc/process.h"

/* Plain data apart from memory_fd, so that it can be sent to the guardian. */
struct semaphore {
    pid_t pid;
    int memory_fd; /* bound to one address space, so neither exec nor a reused pid redirects it */
    uint64_t address;
    uint64_t base; /* 0 for a USDT semaphore */
    /* What was mapped there, since a library can be unloaded and its addresses used again. */
    uint64_t inode, file_offset;
};

/* False for a sampling rate that the program has chosen itself. */
bool semaphore_needs_raising(struct process *process, uint64_t address, uint64_t base);

int semaphore_open(struct process *process, uint64_t address, uint64_t base,
                   struct semaphore *semaphore);
/* Opens the raised copy that a forked child got. False if it has none, as after exec. */
bool semaphore_open_copy(struct process *child, const struct semaphore *original,
                         struct semaphore *copy);
void semaphore_close(struct semaphore *semaphore);

/* Records the cause and remedy of a write that failed with this errno, and returns its negative. */
int semaphore_explain(const struct semaphore *semaphore, int code);
int semaphore_explain_rate(pid_t pid, int code);

bool semaphore_is_off(const struct semaphore *semaphore);
/* Records no error text. */
int semaphore_raise(const struct semaphore *semaphore);
/* Does nothing if the semaphore is not raised, or is no longer mapped. */
void semaphore_lower(const struct semaphore *semaphore);
