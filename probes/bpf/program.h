/* Loads the BPF program for a site. */
#pragma once

#include "probes/bpf/maps.h"
#include "probes/bpf/prebuilt.h"
#include "probes/plan/plan.h"

/* What the sites of one plan share. */
struct program_settings {
    uint32_t tgid;  /* the one process, or 0: MAP_PROCESSES decides */
    bool discover;  /* trace the processes that MAP_PROCESSES lacks, and send a hello for each */
    bool inherited; /* the probes pass to children */
    bool map_thread_ids;
    uint32_t attach_type;  /* from probe_set_attach_type() */
    bool notes_coroutines; /* the plan has a SITE_COROUTINE */
    bool notes_threads;    /* and a goroutine's changes of thread matter */

    bool slow; /* calls are sent if they take threshold_ns, instead of being summed */
    uint64_t threshold_ns;
    bool stacks;
    bool entry_stacks; /* a kernel function's stack is also taken at its entry */
    bool timed, histograms;

    bool walk_frames;
    uint64_t sample_count;
    bool sample_bytes;

    /* Unless NULL, sites whose code comes out the same share a program. The caller clears it, and
     * until then keeps the descriptors open. */
    struct table *loaded;
};

/* Both return a descriptor. A program that links may share takes the names from their cookies. */
int program_load(struct maps *maps, const struct program_settings *settings,
                 const struct site *site, uint64_t names);
int program_load_idle(void);
