/* Follows a script_layout through the memory of a live process, as BPF does at a hit. */
#pragma once

#include "bpfobj/script.h"
#include "compat/proc/process.h"
#include "symbolize/unwind/stack.h"

/* The raw frames of one thread. */
struct script_capture {
    uint64_t state, key; /* of the thread that was found; state is 0 if none was */
    uint64_t layout_id;  /* of the layout that BPF followed */
    size_t depth;
    bool truncated;
    struct script_words frames[SCRIPT_MAX_FRAMES]; /* innermost first */
};

struct script_reader;

uint64_t script_layout_id(const struct script_layout *layout);

/* NULL without memory. The layout is not copied. */
struct script_reader *script_reader_new(struct process *process,
                                        const struct script_layout *layout);
void script_reader_free(struct script_reader *reader);

/*
 * The frames that go with this copy of a stack: those that were captured with it, or else those
 * that the thread has now. Valid until the next call on any reader.
 *
 * A thread that runs no script would be taken for its neighbour, so look at its machine stack
 * first.
 */
const struct script_capture *script_reader_frames(struct script_reader *reader,
                                                  const struct stack_copy *copy);
