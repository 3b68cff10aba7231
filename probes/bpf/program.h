/* Loads the BPF program for a site. */
#pragma once

#include "probes/bpf/maps.h"
#include "probes/bpf/prebuilt.h"
#include "probes/plan/plan.h"

/* What the sites of one plan share. */
struct program_settings {
    uint32_t tgid;  /* the one process, or 0: MAP_PROCESSES decides */
    bool discover;  /* trace the processes that MAP_PROCESSES lacks, and send their id mappings */
    bool inherited; /* the probes pass to children */
    bool map_thread_ids;   /* each thread's first slow call sends its id mapping */
    uint32_t attach_type;  /* from probe_set_attach_type() */
    bool notes_coroutines; /* the plan has a SITE_COROUTINE */
    bool notes_threads;    /* each goroutine's thread is noted too, for its CPU time */

    bool slow; /* calls are sent if they take threshold_ns, instead of being aggregated */
    uint64_t threshold_ns;
    bool stacks;
    bool scripts;      /* a user stack is sent with its script frames */
    bool entry_stacks; /* a kernel function's stack is also taken at its entry */
    bool timed, histograms;

    bool live;              /* blocks are followed until they are freed */
    bool walk_frames;       /* allocations are aggregated by frame-pointer stack */
    uint64_t sample_count;  /* one allocation in so many is recorded */
    bool sample_adaptively; /* as many are recorded as user space can take */
    bool keep_totals;       /* those that the ring has no room for go to MAP_STACKLESS */

    /*
     * Unless NULL, sites whose code comes out the same share a program. The caller clears it, and
     * until then keeps the descriptors open.
     */
    struct table *loaded;
};

/* Both return a descriptor. A program that several sites share takes their ids from the cookie. */
int program_load(struct maps *maps, const struct program_settings *settings,
                 const struct site *site, uint64_t ids);
int program_load_idle(void);
/* A program of script.bpf.c, of the type that suits this array of them. */
int program_load_capture(struct maps *maps, enum program_id id, enum map_id tail_calls);
