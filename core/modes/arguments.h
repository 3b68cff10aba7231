/* A slow call's arguments, by the types that the user has given. */
#pragma once

#include "core/modes/modes.h"
#include "probes/bpf/maps.h"

struct argument_texts {
    char texts[SLOW_MAX_ARGUMENTS][ARGUMENT_BLOCKS * ARGUMENT_BLOCK_BYTES];
};

/* What BPF has kept of one call. */
struct stored_arguments {
    const uint64_t *words;
    uint32_t tgid, tid;
    uint64_t id;
    bool has_returned; /* so its strings are taken out of the map */
};

/* How many registers or stack words the arguments take. A Go string takes two. */
unsigned arguments_words(const struct argument_types *types, bool in_go);
/* Has the plan's sites copy the strings. */
void arguments_plan(const struct argument_types *types, struct plan *plan);

/* Fills in call->arguments, with their strings in texts. */
void arguments_read(const struct maps *maps, const struct argument_types *types,
                    const struct site *site, const struct stored_arguments *stored,
                    struct argument_texts *texts, struct slow_call *call);
/* Removes the strings of the calls that returned before this time, and whose records were lost. */
int arguments_sweep(const struct maps *maps, uint64_t before_ns);
