/*
 * Captures the frames of an interpreter, by the script_layout that user space has given for it.
 *
 * Linux 4.5 has no loops, so each program does as many unrolled steps as fit, saves its place in
 * MAP_SCRIPT_WALKS and tail-calls the next. When the kernel's 32 tail calls are used up, the call
 * fails and the capture ends with what it has.
 */
#include "bpfobj/script_start.h"

#define THREADS_PER_CALL 48
#define CHUNKS_PER_CALL 4

/* The two are never needed at once, and the stack has no room for both. */
union output {
    struct script_chunk chunk;
    uint64_t record[RECORD_MAX_WORDS];
};

/*
 * False, with *word at 0, if it cannot be read. In assembly and through the operands' scratch word,
 * because the compiler gives each unrolled call stack slots of its own.
 */
INLINE int try_peek(uint64_t address, uint64_t *word)
{
    register uint64_t failed __asm__("r0"), value __asm__("r3") = address;

    __asm__ volatile("r1 = 0\n*(u64 *)(r10 - %2) = r1\nr1 = r10\nr1 += -%2\nr2 = 8\ncall 4\n"
                     "r3 = *(u64 *)(r10 - %2)"
                     : "=&r"(failed), "+r"(value)
                     : "i"(-OPERAND_SCRATCH_OFFSET)
                     : "r1", "r2", "r4", "r5");
    *word = value;
    return !(uint32_t)failed;
}

INLINE uint64_t peek(uint64_t address)
{
    uint64_t word;

    try_peek(address, &word);
    return word;
}

/* A read that faults is slow, so none is tried for a word that is not described. */
INLINE void read_into(volatile uint64_t *word, uint64_t base, int offset)
{
    if (offset != SCRIPT_NONE)
        *word = peek(base + offset);
}

INLINE uint64_t follow(uint64_t base, int offset)
{
    return offset == SCRIPT_NONE ? base : peek(base + offset);
}

INLINE uint64_t top_frame(const struct script_layout *layout, uint64_t state)
{
    return follow(peek(state + load(layout, top)), load(layout, top_inner));
}

/* A timer's program returns 1, so that perf takes its sample. */
INLINE int finish(void *context, struct script_walk *walk, uint64_t record[RECORD_MAX_WORDS])
{
    if (param(PARAM_TIMER)) {
        store(walk, busy, 0);
        return 1;
    }
    UNROLL
    for (int i = 0; i < RECORD_MAX_WORDS; i++)
        record[i] = load(walk, record[i]);
    store(walk, busy, 0);
    uint64_t cpu = helper_cpu();
    helper_output(context, param(MAP_STACK_OUTPUT), cpu, record,
                  RECORD_MAX_WORDS * sizeof(*record));
    return 0;
}

INLINE const struct script_description *description_of(const struct script_walk *walk)
{
    uint32_t owner = load(walk, owner);

    return map_lookup(MAP_SCRIPT_LAYOUTS, &owner);
}

INLINE void enter_group(struct script_walk *walk, const struct script_layout *layout,
                        uint64_t group)
{
    store(walk, group, group);
    store(walk, list_end, group + load(layout, threads.first_thread));
    store(walk, thread, group ? peek(load(walk, list_end)) : 0);
}

INLINE int list_has_ended(const struct script_walk *walk)
{
    uint64_t thread = load(walk, thread);

    return !thread || thread == load(walk, list_end);
}

/* Stops at a thread that is near enough. Of two states of one thread, it keeps the later. */
INLINE void search_threads(struct script_walk *walk, const struct script_layout *layout)
{
    store(walk, candidate.distance, SCRIPT_FARTHEST);
    UNROLL
    for (int i = 0; i < THREADS_PER_CALL; i++) {
        if (list_has_ended(walk))
            return;
        store(walk, state, follow(load(walk, thread), load(layout, threads.state)));
        store(walk, thread, peek(load(walk, thread) + load(layout, threads.next_thread)));
        uint64_t key = peek(load(walk, state) + load(layout, threads.key));
        uint64_t distance = script_distance(key, load(walk, main_key), load(walk, stack_pointer));

        if (distance <= load(walk, candidate.distance)) {
            store(walk, candidate.state, load(walk, state));
            store(walk, candidate.key, key);
            store(walk, candidate.distance, distance);
        }
        if (distance < SCRIPT_NEAR_BYTES)
            return;
    }
}

/* One round of the search. True once there is no need for another. */
INLINE int find_thread(struct script_walk *walk, const struct script_layout *layout)
{
    if (!load(walk, group)) {
        store(walk, frame, 0);
        store(walk, nearest.distance, SCRIPT_FARTHEST);
        store(walk, main_key,
              load(layout, threads.main_key) ? peek(load(layout, threads.main_key)) : 0);
        enter_group(walk, layout, peek(load(layout, threads.groups)));
    }
    search_threads(walk, layout);

    uint64_t distance = load(walk, candidate.distance);
    if (distance < load(walk, nearest.distance) ||
        (distance == load(walk, nearest.distance) && distance != SCRIPT_FARTHEST &&
         !load(walk, frame))) {
        store(walk, nearest.state, load(walk, candidate.state));
        store(walk, nearest.key, load(walk, candidate.key));
        store(walk, nearest.distance, distance);
        store(walk, frame, top_frame(layout, load(walk, nearest.state)));
    }
    if (list_has_ended(walk))
        enter_group(walk, layout,
                    load(layout, threads.next_group) == SCRIPT_NONE
                        ? 0
                        : peek(load(walk, group) + load(layout, threads.next_group)));
    return !load(walk, group) ||
           (load(walk, frame) && load(walk, nearest.distance) < SCRIPT_NEAR_BYTES);
}

/* The program to go on with. */
INLINE uint64_t locate_frames(struct script_walk *walk, const struct script_layout *layout)
{
    if (!load(layout, threads.groups)) {
        store(walk, nearest.state, load(layout, state));
        store(walk, nearest.key, 0);
        store(walk, frame, top_frame(layout, load(layout, state)));
    } else if (!load(walk, stack_pointer)) {
        return SCRIPT_PROGRAM_COUNT;
    } else if (!find_thread(walk, layout)) {
        return SCRIPT_FIND_THREAD;
    }
    store(walk, depth, 0);
    store(walk, frames_end, ~0ULL);
    if (load(layout, stride))
        store(walk, frames_end,
              peek(load(walk, nearest.state) + load(layout, array_base)) +
                  peek(load(walk, nearest.state) + load(layout, array_size)) * sizeof(uint64_t));
    return SCRIPT_READ_FRAMES;
}

PROGRAM("kprobe", script_find_thread)
{
    struct script_walk *walk = script_walk_here();
    uint64_t record[RECORD_MAX_WORDS];

    if (!walk)
        return 0;
    opaque(walk);
    const struct script_description *description = description_of(walk);
    if (description) {
        opaque(description);
        uint64_t next = locate_frames(walk, &description->layout);
        helper_tail_call(context, param(MAP_SCRIPT_PROGRAMS), next);
    }
    return finish(context, walk, record);
}

INLINE int frames_have_ended(const struct script_walk *walk)
{
    return !load(walk, frame) || load(walk, frame) >= load(walk, frames_end);
}

/* False at the end of the frames, and at one that cannot be read. */
INLINE int read_frame(struct script_walk *walk, const struct script_layout *layout,
                      volatile struct script_words *words)
{
    uint64_t first;

    if (frames_have_ended(walk) || !try_peek(load(walk, frame) + load(layout, direct[0]), &first))
        return 0;
    words->address = load(walk, frame);
    words->direct[0] = first;
    UNROLL
    for (int i = 1; i < SCRIPT_DIRECT_WORDS; i++)
        read_into(&words->direct[i], load(walk, frame), load(layout, direct[i]));
    UNROLL
    for (int i = 0; i < SCRIPT_INDIRECT_WORDS; i++)
        read_into(&words->indirect[i], script_untag(words->direct[0]), load(layout, indirect[i]));
    store(walk, frame,
          load(layout, stride) ? load(walk, frame) + load(layout, stride)
                               : peek(load(walk, frame) + load(layout, previous)));
    return 1;
}

/* False if no more are to be sent. */
INLINE int send_chunk(void *context, struct script_walk *walk,
                      const struct script_description *description, struct script_chunk *chunk)
{
    *chunk = (struct script_chunk){.site = RECORD_SCRIPT_FRAMES,
                                   .layout_id = load(description, id),
                                   .depth = load(walk, depth),
                                   .state = load(walk, nearest.state),
                                   .key = load(walk, nearest.key)};
    UNROLL
    for (int i = 0; i < SCRIPT_CHUNK_FRAMES; i++) {
        if (!read_frame(walk, &description->layout, &chunk->frames[i]))
            break;
    }
    chunk->is_last = frames_have_ended(walk);
    store(walk, depth, load(walk, depth) + SCRIPT_CHUNK_FRAMES);

    uint64_t cpu = helper_cpu();
    helper_output(context, param(MAP_OUTPUT), cpu, chunk, sizeof(*chunk));
    return !chunk->is_last && chunk->frames[SCRIPT_CHUNK_FRAMES - 1].address;
}

PROGRAM("kprobe", script_read_frames)
{
    struct script_walk *walk = script_walk_here();
    union output output;

    if (!walk)
        return 0;
    opaque(walk);
    const struct script_description *description = description_of(walk);
    if (!description)
        return finish(context, walk, output.record);
    opaque(description);
    UNROLL
    for (int i = 0; i < CHUNKS_PER_CALL; i++) {
        if (!send_chunk(context, walk, description, &output.chunk))
            return finish(context, walk, output.record);
    }
    if (load(walk, depth) < SCRIPT_MAX_FRAMES)
        helper_tail_call(context, param(MAP_SCRIPT_PROGRAMS), SCRIPT_READ_FRAMES);
    return finish(context, walk, output.record);
}

/* Linux 4.9: runs on a timer, just before perf takes its sample. */
PROGRAM("perf_event", script_sample)
{
    script_start(context, helper_tgid_tid() >> 32, 0, 0);
    return 1;
}
