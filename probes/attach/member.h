/* What a probe set holds in one process: perf events on its tracefs probes, and semaphores. */
#pragma once

#include "probes/attach/attachment.h"
#include "probes/attach/owner_threads.h"

struct raised_semaphore {
    struct semaphore semaphore;
    struct guardian_ticket ticket;
};

/* Set process; the rest starts zeroed. */
struct member {
    struct process *process; /* NULL: every process */
    bool forked;             /* it was forked while the set was open */
    struct owner_threads owners;
    int *events;
    size_t event_count;
    struct raised_semaphore *semaphores;
    size_t semaphore_count;
    /* A rate that the program chose, and that cannot be written: its address and the errno. */
    uint64_t locked_rate;
    int locked_rate_error;
};

/* Opens an event on each owner thread. -ESRCH if they have all exited. No error text. */
int member_open_events(struct member *member, const struct attachment *attachment, bool inherit);
/* Closes all but the first so many, which takes those probes out of the process at once. */
void member_close_events(struct member *member, size_t kept);
/* Exchanges their events and owner threads. */
void member_swap_events(struct member *a, struct member *b);

/* Raises the attachment's semaphore, if it has one that the kernel does not raise. */
int member_raise_semaphore(struct member *member, const struct attachment *attachment);
/* Turns on the sampling rates that the program has set to 0 since. Returns how many. */
int member_restore_rates(struct member *member);
/* Takes charge of the copies of the original's raised semaphores that a fork has made. */
void member_adopt_semaphores(struct member *member, const struct member *original);

/* Undoes all of this. The process stays open. */
void member_clear(struct member *member);
