/* The guardian's side, and what it is sent. Each request is answered by one int: 0 or -errno. */
#pragma once

#include "probes/attach/probe_tracefs.h"
#include "probes/attach/removal.h"
#include "probes/attach/semaphore.h"

#define GUARDIAN_MAX_FDS 2

enum guardian_verb {
    GUARDIAN_DEFINE, /* with the program's descriptor and, for a user probe, the file's */
    GUARDIAN_RAISE,  /* with the memory's descriptor */
    GUARDIAN_ADOPT,  /* likewise */
    GUARDIAN_HOLD,   /* with a link or a perf event; its number may be that of a definition */
    GUARDIAN_UNDO,
    GUARDIAN_STEP, /* removes a batch of probes, and answers -EAGAIN while more are left */
};

struct guardian_request {
    enum guardian_verb verb;
    unsigned number;
    union {
        struct probe_definition definition;
        struct semaphore semaphore;
        enum removal_class class;
    };
};

/* Runs in a fresh fork of parent. Of the descriptors it has, only channel and keep[] stay open. */
void guardian_serve(pid_t parent, int channel, const int *keep, size_t keep_count);
