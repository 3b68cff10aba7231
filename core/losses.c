#include "core/losses.h"

static const struct run_loss kinds[LOSS_COUNT] = {
    [LOSS_RING_OVERFLOW] = {"ring_overflow",
                            "events were lost because they came faster than they could be read; "
                            "record fewer (a higher threshold, -s N, a smaller --stack-size)"},
    [LOSS_STALLED_READER] = {"stalled_reader",
                             "events were lost because the output was not being read; use -o FILE"},
    [LOSS_MAP_FULL] = {"map_full", "events were lost because a BPF map was full; trace less at "
                                   "once, or raise RLIMIT_MEMLOCK if that made the maps small"},
    [LOSS_UNTIMED] = {"untimed_calls", "calls are counted but not timed in full, because a BPF map "
                                       "was full; trace less at once"},
    [LOSS_UNNAMED] = {"unnamed", "names show as [no room] because the BPF map of names was full; "
                                 "trace for a shorter time"},
    [LOSS_UNREADABLE] = {"unreadable", "names or values could not be read, because their page of "
                                       "the target's memory was not resident"},
    [LOSS_CUT_NAMES] = {"cut_names", "names were cut short at about 250 bytes"},
    [LOSS_CUT_STACKS] = {"cut_stacks", "stacks were cut short, and end in [truncated]; a larger "
                                       "--stack-size, or --unwind user for alloc, may help"},
    [LOSS_UNRETURNED] = {"unreturned_calls",
                         "calls were not seen to return, so they have no time: they were under "
                         "way at the end, or left by an exception, a panic or a longjmp"},
    [LOSS_TAIL_JUMPS] = {"tail_jumps", "calls have no time, because they left by a jump that "
                                       "cannot be followed safely; time their caller instead"},
    [LOSS_KERNEL_MISSED] = {"kernel_missed",
                            "hits were skipped by the kernel, as it does for nested kprobes and "
                            "for too many calls under way at once"},
    [LOSS_UNCLAIMED] = {"unclaimed_sums", "sums are left out because the record that tells whose "
                                          "they are was lost; record fewer events"},
    [LOSS_LATE_PROCESSES] = {"late_processes",
                             "times a process ran without probes after a fork or an exec, until "
                             "it was noticed or had exited; its first events may be missing"},
    [LOSS_UNTRACED_PROCESSES] = {"untraced_processes",
                                 "processes could not be traced; 'oldtrace doctor PID' says why"},
    [LOSS_PROBE_GAPS] = {"probe_gaps", "times the probes had to be placed again, because the "
                                       "thread they hung on exited; events meanwhile are missing"},
};

void losses_publish(struct losses *losses, struct run_status *status)
{
    for (int i = 0; i < LOSS_COUNT; i++) {
        losses->published[i] = kinds[i];
        losses->published[i].count = losses->counts[i];
    }
    status->losses = losses->published;
    status->loss_count = LOSS_COUNT;
    status->lost_events = losses->counts[LOSS_RING_OVERFLOW] + losses->counts[LOSS_STALLED_READER] +
                          losses->counts[LOSS_MAP_FULL];
}
