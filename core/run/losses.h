/* The ways in which a run's results can be less than whole. */
#pragma once

#include "core/run/run.h"

enum loss {
    /* These three are events that are missing altogether. */
    LOSS_RING_OVERFLOW,
    LOSS_STALLED_READER,
    LOSS_MAP_FULL,

    LOSS_UNTIMED,
    LOSS_UNNAMED,
    LOSS_TOO_MANY_NAMES,
    LOSS_UNATTRIBUTED,
    LOSS_UNTRACKED,
    LOSS_UNREADABLE,
    LOSS_TRUNCATED_NAMES,
    LOSS_TRUNCATED_STACKS,
    LOSS_UNRETURNED,
    LOSS_TAIL_JUMPS,
    LOSS_KERNEL_MISSED,
    LOSS_UNCLAIMED,
    LOSS_LATE_PROCESSES,
    LOSS_LATE_LIBRARIES,
    LOSS_UNTRACED_PROCESSES,
    LOSS_PROBE_GAPS,
    LOSS_SAMPLER_GAPS,
    LOSS_COUNT,
};

struct losses {
    uint64_t counts[LOSS_COUNT];
    uint64_t lost_elsewhere;      /* events that rings other than BPF's had no room for */
    uint64_t still_running;       /* calls that are reported as such, and so are no loss */
    uint64_t unattributed_blocks; /* in the last report of live blocks */
    uint64_t undecoded;           /* records that their runtime could not be made to read */
    struct run_loss published[LOSS_COUNT];
};

void losses_publish(struct losses *losses, struct run_status *status);
