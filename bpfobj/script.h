/*
 * Where an interpreter keeps its frames. BPF follows this description at a hit, and user space
 * follows it in live memory. Both yield the same raw words, which the runtime's unwinder names.
 */
#pragma once

#include "bpfobj/record.h"

#define SCRIPT_NONE 0x7fffffff /* in place of an offset */
#define SCRIPT_DIRECT_WORDS 4
#define SCRIPT_INDIRECT_WORDS 3

/*
 * BPF cannot read thread-local storage, and may not know a thread's id in its own pid namespace. So
 * a thread is found by its stack: each state holds an address at the top of its machine stack, its
 * key, and the thread that runs is the one with the nearest key above the stack pointer.
 *
 * Threads are listed in groups, such as Python's interpreters. The ints are offsets in bytes.
 */
struct script_threads {
    uint64_t groups;   /* holds a pointer to the first group; 0 if the runtime has no threads */
    uint64_t main_key; /* holds the key of the thread to take if none is above; or 0 */
    int next_group;    /* in a group, or SCRIPT_NONE */
    int first_thread;  /* in a group. The list ends at 0, or at the address of this field. */
    int next_thread;   /* in a thread */
    int state;         /* in a thread, of the pointer to its state; SCRIPT_NONE if they are one */
    int key;           /* in a state */
    int padding;
};

struct script_layout {
    struct script_threads threads;
    uint64_t state; /* the only state, of a runtime that has no threads */
    int top;        /* in a state, of the pointer to the innermost frame */
    int top_inner;  /* if that pointer leads to another one, its offset there; or SCRIPT_NONE */

    /* Frames are a list that ends at 0, or with a stride an array that ends at base + 8 * size. */
    int previous; /* in a frame */
    int stride;
    int array_base, array_size; /* in a state */

    /* Each is an offset, or SCRIPT_NONE. It need not be aligned, and may be negative. */
    int direct[SCRIPT_DIRECT_WORDS];     /* from the frame */
    int indirect[SCRIPT_INDIRECT_WORDS]; /* from script_untag(direct[0]) */
    int padding;
};

/* One frame. A word that is not described, or cannot be read, is 0. */
struct script_words {
    uint64_t address;
    uint64_t direct[SCRIPT_DIRECT_WORDS];
    uint64_t indirect[SCRIPT_INDIRECT_WORDS];
};

/* A runtime may keep flags in the low bits of a pointer. */
#define script_untag(pointer) ((pointer) & ~7ULL)

#define SCRIPT_FARTHEST (~0ULL)
/* No thread has a smaller stack, so a key this near is not that of a neighbour. */
#define SCRIPT_NEAR_BYTES (32 << 10)

/* The thread with the least distance runs on this stack. SCRIPT_FARTHEST rules a thread out. */
static inline __attribute__((always_inline)) uint64_t
script_distance(uint64_t key, uint64_t main_key, uint64_t stack_pointer)
{
    if (key > stack_pointer)
        return key - stack_pointer;
    return key && key == main_key ? SCRIPT_FARTHEST - 1 : SCRIPT_FARTHEST;
}

/* ---- The capture by BPF */

#define SCRIPT_MAX_FRAMES 512
#define SCRIPT_CHUNK_FRAMES 6
/* In place of a tgid. A new child is not listed yet, but has the layout of its parent. */
#define SCRIPT_ANY_PROCESS 0

/* MAP_SCRIPT_LAYOUTS, by tgid. */
struct script_description {
    struct script_layout layout;
    uint64_t id; /* a hash of the layout, by which user space knows that it was the right one */
};

/* MAP_SCRIPT_PROGRAMS */
enum script_program {
    SCRIPT_FIND_THREAD,
    SCRIPT_READ_FRAMES,
    SCRIPT_PROGRAM_COUNT,
};

/* MAP_SCRIPT_WALKS, one for each CPU: what one program hands to the next. */
struct script_walk {
    uint32_t busy;
    uint32_t owner; /* the key of the layout */
    uint64_t stack_pointer, main_key;
    uint64_t group, thread, state, list_end; /* group is 0 until the search has begun */
    struct {
        uint64_t state, key, distance;
    } candidate, nearest; /* of this round of the search, and of all so far */
    uint64_t frame, frames_end, depth;
    uint64_t record[RECORD_MAX_WORDS];
};

/* A record. The chunks of one capture come in order, just before the stack that they go with. */
struct script_chunk {
    uint32_t site;  /* RECORD_SCRIPT_FRAMES */
    uint16_t depth; /* of frames[0] */
    uint16_t is_last;
    uint64_t layout_id, state, key;
    struct script_words frames[SCRIPT_CHUNK_FRAMES]; /* an address of 0 ends them */
};
