/*
 * Probes that are defined in tracefs. They have a name, and stay until someone removes them.
 *
 * A run's probes share the group oldtrace_PID_TOKEN. Since a pid means nothing in another pid
 * namespace, the sign of life is a lock on byte TOKEN of a file in tracefs, which the kernel drops
 * when the run and its guardian are both gone.
 */
#pragma once

#include "probes/attach/probe_set.h"

#define PROBE_SYMBOL_SIZE 256

/* Plain data, so that it can be sent to the guardian. */
struct probe_definition {
    unsigned number; /* unique in the run; from 1 */
    enum probe_kind kind;
    unsigned maxactive;
    uint64_t offset, semaphore_offset;
    char symbol[PROBE_SYMBOL_SIZE];
};

bool probe_tracefs_usable(enum probe_kind kind);
/* Explains why it is not, and returns a negative errno. */
int probe_tracefs_refuse(enum probe_kind kind);

/* Names the run's group and takes its lock. Returns the lock's descriptor, which stays open. */
int probe_tracefs_claim(void);
/* These two record no error text. A probe that has perf events gives -EBUSY. */
int probe_tracefs_define(const struct probe_definition *definition, int file_fd);
int probe_tracefs_remove(unsigned number, enum probe_kind kind);
int probe_tracefs_event_id(unsigned number);

struct stale_probes {
    int removed, busy;
};

/* Removes the probes of dead runs, except those that some program holds open. */
struct stale_probes probe_tracefs_remove_stale(void);

/* The kernel's count of skipped hits, summed over the kernel probes whose number is wanted. */
uint64_t probe_tracefs_missed(bool (*wanted)(const void *context, unsigned number),
                              const void *context);
