/* The inside of struct space, for symbolize/ alone. */
#pragma once

#include "symbolize/space/languages.h"
#include "symbolize/space/perf_map.h"
#include "symbolize/space/space.h"

enum region_kind {
    REGION_FILE,
    REGION_VDSO,
    REGION_GENERATED, /* a JIT's code, or a file that cannot be read */
    REGION_UPROBES,   /* the kernel's page with the trampoline of uretprobes */
};

/* An executable range of addresses. */
struct region {
    uint64_t start, end;
    enum region_kind kind;
    const struct module *module; /* of REGION_FILE and REGION_VDSO */
    const char *path;            /* interned */
    uint64_t origin;             /* where offset 0 of the file would lie; 0 if anonymous */
    ino_t inode;
};

struct space {
    struct process *process;
    bool own_root; /* it may see other files than we do */

    struct region *regions; /* sorted, and never overlapping */
    size_t region_count;
    uint64_t next_search_ns;

    struct module **modules; /* every one that was ever mapped */
    size_t module_count;
    const struct module **listed; /* one for each file */
    size_t listed_count;

    struct perf_map *perf_map;

    void *unwinder_states[MAX_UNWINDERS]; /* by language_unwinders; NULL without that runtime */
    size_t detected_count;                /* how many listed modules the unwinders have seen */
};

/* NULL if no code is known there. Valid until the next call on the space. */
const struct region *space_region_at(struct space *space, uint64_t address);
/* The same, but it does not look for mappings that are new. */
const struct region *space_known_region(const struct space *space, uint64_t address);
/* Opens the unwinders of the runtimes that have been mapped since the last call. */
void space_open_unwinders(struct space *space);
