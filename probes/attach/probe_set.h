/*
 * Probes that are attached together and removed together, and the processes that they fire in. A
 * guardian undoes whatever would outlive SIGKILL: probes in tracefs, and written semaphores.
 */
#pragma once

#include "probes/plan/plan.h"

struct probe {
    enum probe_kind kind;
    const char *name; /* the file's path (for messages), a kernel function, or "GROUP/NAME" */
    int file_fd;
    uint64_t offset;
    uint64_t semaphore_offset;  /* in the file; 0 unless the kernel could raise it */
    uint64_t semaphore_address; /* in the process */
    uint64_t semaphore_base;    /* as in struct site */
    int program_fd;             /* the set takes it over, even on failure */
    uint32_t attach_type;       /* that the program was loaded with: see probe_set_attach_type() */
    uint64_t cookie;            /* that a link gives its program */
};

struct probe_set;

/* Which other processes a set's user probes are meant for. */
enum probe_reach {
    REACH_PROCESS,
    REACH_POOL,        /* those that probe_set_join() adds */
    REACH_DESCENDANTS, /* those, and the children that any of them forks */
};

/*
 * A set for count probes. User probes are placed in process, which must stay open as long as the
 * set, or with NULL in every process that maps the file. It first waits until the probes of closed
 * sets are gone, so that no hit counts twice.
 */
int probe_set_open(struct process *process, enum probe_reach reach, size_t count,
                   struct probe_set **opened);
/* The expected_attach_type to load the next probe's program with. 0 always works, more slowly. */
uint32_t probe_set_attach_type(struct probe_set *set, enum probe_kind kind);
/* The probe is live when this returns. After a failure, the set is only fit to be closed. */
int probe_set_add(struct probe_set *set, const struct probe *probe);
/* The probes may take a moment longer to go. */
void probe_set_close(struct probe_set *set);

/* Whether the probes were placed in a way that other processes can share. */
bool probe_set_shareable(const struct probe_set *set);
/*
 * Places a shareable set's probes in one more process, whose semaphores must be at the same
 * addresses. On old kernels the other processes can miss hits meanwhile, so do it before tracing.
 */
int probe_set_join(struct probe_set *set, pid_t pid);

enum fork_coverage {
    FORK_UNPROBED,
    FORK_PROBED_LATE, /* from now on */
    FORK_INHERITED,   /* from its first instruction */
};

/*
 * Notes a descendant, at any depth, that was forked while the set was open. It holds copies of the
 * set's semaphores, and its inherited probes are not safe until this is called.
 */
enum fork_coverage probe_set_forked(struct probe_set *set, pid_t child);
/*
 * Notes the exit of a thread, and returns how many perf events it had inherited. The set stops
 * being inherited if threads other than main ones come and go too often.
 */
size_t probe_set_thread_exited(struct probe_set *set, bool main_thread);
/* From now on, children are FORK_PROBED_LATE. */
void probe_set_stop_inheriting(struct probe_set *set);

/* True once the owner threads of the probes in this process have all exited: hits have stopped. */
bool probe_set_orphaned(struct probe_set *set, pid_t pid);
/* Moves its probes to living threads. -EOPNOTSUPP if that takes a new set. */
int probe_set_move(struct probe_set *set, pid_t pid);
/* member_restore_rates(), for the process with this pid. */
int probe_set_restore_rates(struct probe_set *set, pid_t pid);
/* Hits that the kernel says it skipped, such as kretprobes past maxactive. */
uint64_t probe_set_missed(struct probe_set *set);

/* 0 if nothing is known to stand in the way of such a probe in process. It places none. */
int probe_check(struct process *process, const struct probe *probe);

/* Refuses so many more probes with an attach type of 0, if removal would take over a minute. */
int probes_check_removal_time(size_t count);
/* Removes what dead runs left in tracefs. Returns how many probes that was. */
int probes_remove_stale(void);
/* Waits for the guardian to finish, once every set is closed. */
void probes_shutdown(void);
