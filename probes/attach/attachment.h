/* One probe in the kernel: its link or perf events, its program and, if it has one, its tracefs
 * entry. */
#pragma once

#include "probes/attach/guardian.h"
#include "probes/attach/owner_threads.h"

enum probe_route {
    ROUTE_PMU,
    ROUTE_TRACEFS,
    ROUTE_LINK,
};

struct attach_method {
    enum probe_route route;
    pid_t pid;                          /* of a link; 0: every process */
    const struct owner_threads *owners; /* of perf events; NULL: every process */
    bool inherit;
    bool counts_semaphore; /* the kernel is to raise the probe's semaphore */
};

struct attachment {
    enum probe_kind kind;
    enum probe_route route;
    int program_fd;
    int *events; /* or the link */
    size_t event_count;
    struct guardian_ticket definition, copy;
    int event_id; /* of the tracefs entry */
};

/* A descriptor to probe instead of the probe's own; -ENOENT if its own will do. */
int attachment_real_file(struct process *process, const struct probe *probe);

/* Leaves program_fd to the caller if it fails. -ESRCH means that every anchor has exited. */
int attachment_open(struct attachment *attachment, const struct probe *probe,
                    const struct attach_method *method);
/* One more event on a tracefs probe, which keeps it in the thread's process. No error text. */
int attachment_open_event(const struct attachment *attachment, pid_t tid);
/* Also closes their programs. */
void attachments_close(struct attachment *attachments, size_t count);

/* Whether a program stays on a tracefs probe when a thread that inherited the probe exits. */
bool attachment_survives_inheritance(const struct probe *probe);
