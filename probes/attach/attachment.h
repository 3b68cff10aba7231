/*
 * One probe in the kernel, with its program. It gets there by one of three routes.
 *
 * A BPF link or a PMU event is the whole probe, and is bound to one process or thread. A user probe
 * in tracefs fires wherever it has a perf event, and any number can be opened on it. Its program is
 * set through a keeper event on the guardian's thread. Since only the last close is slow, the
 * keeper lets the targets' events be withdrawn at once, and lets many processes share the probe.
 */
#pragma once

#include "probes/attach/guardian.h"

/* So many probes are gone within a second even in the worst order, and need no guardian. */
#define FEW_PROBES 8

enum probe_route {
    ROUTE_PMU,
    ROUTE_TRACEFS,
    ROUTE_LINK,
};

struct attach_method {
    enum probe_route route;
    pid_t pid;             /* the process of a link, or the thread of a PMU event; 0: all */
    bool counts_semaphore; /* the kernel is to raise the probe's semaphore */
};

struct attachment {
    struct removal held;
    struct guardian_ticket ticket;
    bool guarded; /* the guardian has a copy of the event */
    int event_id; /* of the tracefs entry */
    /* The semaphore that must be written in each process, or an address of 0. */
    uint64_t semaphore_address, semaphore_base;
};

/* A descriptor to probe instead of the probe's own; -ENOENT if its own will do. */
int attachment_real_file(struct process *process, const struct probe *probe);

/* Takes over program_fd if it succeeds. -ESRCH means that the process or thread has exited. */
int attachment_open(struct attachment *attachment, const struct probe *probe,
                    const struct attach_method *method);
/* The probes may go later, in the guardian: see guardian_await_removals(). */
void attachments_close(struct attachment *attachments, size_t count);
/* How many open attachments are perf events, which are slow to remove. */
size_t attachments_slow_count(void);

static inline bool attachment_has_keeper(const struct attachment *attachment)
{
    return attachment->held.class == REMOVAL_WITHDRAWN;
}

/*
 * An event that makes a probe with a keeper fire in a thread's process, or with -1 in every
 * process. Returns its descriptor, and records no error text.
 */
int attachment_open_event(const struct attachment *attachment, pid_t tid, bool inherit);
/* Records the cause of that call's failure, and returns a negative errno. */
int attachment_explain_event(const struct probe *probe, int code);
/* Before Linux 4.14, closing or failing to open any event takes the program off its probe. */
void attachment_restore_program(const struct attachment *attachment);
/* False on those kernels, where the exit of a thread that inherited an event does the same. */
bool attachment_program_survives(const struct probe *probe);
