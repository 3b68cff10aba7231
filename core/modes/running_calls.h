/* The calls that `slow` has seen begin, and that have not returned. */
#pragma once

#include "core/modes/modes.h"
#include "core/run/tracer.h"

struct running_call {
    const struct state_key *key;
    const struct slow_entry *call;
    const struct site *site;
    struct target *target;
    pid_t tid;
    uint64_t return_slot; /* where its return address is now */
    uint64_t thread_sp;   /* known while the thread is blocked in the kernel; otherwise 0 */
};

/* The call has its source, its times and its stacks. The rest is for the callback to fill in. */
typedef int (*running_fn)(void *state, const struct running_call *open, struct slow_call *call);

/* Hands over each one that is past the threshold. tids maps BPF's thread ids to ours, if they
 * differ. */
int running_report(const struct mode *mode, const struct slow_trace *trace,
                   const struct table *tids, running_fn take);
