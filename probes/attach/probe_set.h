/*
 * Probes that are attached together and removed together: as BPF links, perf PMU events or in
 * tracefs. Whatever would outlive SIGKILL (tracefs probes, written semaphores) is undone by a
 * guardian.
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

/*
 * User probes are placed in process only, or with NULL in every process that maps the file. With
 * descendants, they are inherited by later children if this kernel does that safely. process must
 * stay open as long as the set.
 */
int probe_set_open(struct process *process, bool descendants, struct probe_set **set);
/* The expected_attach_type to load the next probe's program with. 0 always works, more slowly. */
uint32_t probe_set_attach_type(struct probe_set *set, enum probe_kind kind);
/* The probe is live when this returns. */
int probe_set_add(struct probe_set *set, const struct probe *probe);
void probe_set_close(struct probe_set *set);

/* True if children forked from now on are probed from their first instruction. */
bool probe_set_inherited(const struct probe_set *set);
/*
 * Notes a descendant, at any depth, that was forked while the set was open. It holds copies of the
 * set's semaphores, and inherited probes are not safe in it until this is called.
 */
void probe_set_forked(struct probe_set *set, pid_t child);
/* True once the threads that the probes hang on have all exited: hits have stopped. */
bool probe_set_orphaned(struct probe_set *set);
/* Hits that the kernel says it skipped, such as kretprobes past maxactive. */
uint64_t probe_set_missed(struct probe_set *set);

/* 0 if nothing is known to stand in the way of such a probe in process. It places none. */
int probe_check(struct process *process, const struct probe *probe);

/* Removes what dead runs left in tracefs. Returns how many probes that was. */
int probes_remove_stale(void);
/* Waits for the guardian to finish, once every set is closed. */
void probes_shutdown(void);
