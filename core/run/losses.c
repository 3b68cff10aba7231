#include "core/run/losses.h"

#include "compat/util/text.h"

static const struct {
    const char *key, *one, *many, *rest;
} kinds[LOSS_COUNT] = {
    [LOSS_RING_OVERFLOW] =
        {"ring_overflow", "event was", "events were",
         "lost because events came faster than they could be read; record "
         "fewer (a higher threshold, -s N, a lower -F) or a smaller --stack-size"},
    [LOSS_STALLED_READER] = {"stalled_reader", "event was", "events were",
                             "lost because the output was not being read; use -o FILE"},
    [LOSS_MAP_FULL] = {"map_full", "event was", "events were",
                       "lost because a BPF map was full; trace less at once, or raise "
                       "RLIMIT_MEMLOCK if that made the maps small"},
    [LOSS_UNTIMED] = {"untimed_calls", "call was", "calls were",
                      "counted but not timed in full, because a BPF map was full; trace less at "
                      "once"},
    [LOSS_UNNAMED] = {"unnamed", "name shows", "names show",
                      "as [no room] because the BPF map of names was full; trace for a shorter "
                      "time"},
    [LOSS_TOO_MANY_NAMES] = {"too_many_names", "name shows", "names show",
                             "as [too many names] because the program keeps making new ones; "
                             "trace for a shorter time"},
    [LOSS_UNATTRIBUTED] = {"unattributed", "allocation is", "allocations are",
                           "under [unattributed] because stacks came faster than they could be "
                           "read; record fewer (-s N), or use a smaller --stack-size"},
    [LOSS_UNTRACKED] =
        {"untracked_blocks", "sampled block is", "sampled blocks are",
         "left out, because the BPF map of live blocks was full or the allocator was "
         "not seen to return; leave out -s, or use a larger -s N"},
    [LOSS_UNREADABLE] = {"unreadable", "name or value", "names or values",
                         "could not be read from the target, as happens when a page is not "
                         "resident"},
    [LOSS_TRUNCATED_NAMES] = {"cut_names", "name was", "names were",
                              "cut short at about 250 bytes"},
    [LOSS_TRUNCATED_STACKS] = {"cut_stacks", "stack was", "stacks were",
                               "cut short at [truncated], being deeper than what is copied "
                               "(--stack-size) or in code that "
                               "cannot be unwound"},
    [LOSS_UNRETURNED] = {"unreturned_calls", "call was", "calls were",
                         "not seen to return, and so not timed: under way at the end, or left by "
                         "an exception, a panic or a longjmp"},
    [LOSS_TAIL_JUMPS] = {"tail_jumps", "call", "calls",
                         "could not be timed, having left by a jump that cannot be followed "
                         "safely; time the caller instead"},
    [LOSS_KERNEL_MISSED] = {"kernel_missed", "hit was", "hits were",
                            "skipped by the kernel, in this or any other process, as happens to "
                            "nested kprobes and with too many calls under way at once"},
    [LOSS_UNCLAIMED] = {"unclaimed_sums", "sum is", "sums are",
                        "left out because the record that names the process was lost; record "
                        "fewer events"},
    [LOSS_LATE_PROCESSES] = {"late_processes", "process", "processes",
                             "ran without probes after a fork or an exec, until noticed or gone; "
                             "events from that moment are missing"},
    [LOSS_LATE_LIBRARIES] = {"late_libraries", "library was", "libraries were",
                             "loaded during the run, and had no probes until noticed; events "
                             "from that moment are missing"},
    [LOSS_UNTRACED_PROCESSES] = {"untraced_processes", "process", "processes",
                                 "could not be traced; 'oldtrace doctor PID' says why"},
    [LOSS_PROBE_GAPS] = {"probe_gaps", "time", "times",
                         "the probes had to be placed again, because the thread they hung on "
                         "exited; events meanwhile are missing"},
    [LOSS_SAMPLER_GAPS] = {"sampler_gaps", "time", "times",
                           "the program turned its allocation sampler off; the allocations of up "
                           "to 25 ms are missing before oldtrace turned it on again"},
};

void losses_publish(struct losses *losses, struct run_status *status)
{
    for (int i = 0; i < LOSS_COUNT; i++) {
        uint64_t count = losses->counts[i];
        const char *subject = count == 1 ? kinds[i].one : kinds[i].many;

        losses->published[i] =
            (struct run_loss){kinds[i].key, text_format("%s %s", subject, kinds[i].rest), count};
    }
    status->losses = losses->published;
    status->loss_count = LOSS_COUNT;
    status->lost_events = losses->counts[LOSS_RING_OVERFLOW] + losses->counts[LOSS_STALLED_READER] +
                          losses->counts[LOSS_MAP_FULL];
}
