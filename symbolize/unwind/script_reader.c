#include "symbolize/unwind/script_reader.h"

#include "compat/util/array.h"
#include "compat/util/table.h"

enum {
    MAX_THREADS = 65536,
    /* No thread has a smaller stack, so a key this near cannot be that of a neighbour. */
    NEAR_BYTES = 64 << 10,
    /* Frames lie close together, and a system call costs more than copying a block. */
    BLOCK_BYTES = 2048,
    BLOCK_COUNT = 64,
};

struct thread {
    uint64_t address, key;
};

struct script_reader {
    struct process *process;
    const struct script_layout *layout;
    struct thread *threads; /* as they were last listed */
    size_t thread_count;
    uint64_t main_key;
    struct table keys; /* tid -> the key that it had in a fresh list */
};

/* What has been read during one walk. */
static struct block {
    uint64_t address, walk;
    uint8_t bytes[BLOCK_BYTES];
} blocks[BLOCK_COUNT];
static uint64_t current_walk;

struct script_reader *script_reader_new(struct process *process, const struct script_layout *layout)
{
    struct script_reader *reader = calloc(1, sizeof(*reader));

    if (reader)
        *reader = (struct script_reader){.process = process, .layout = layout};
    return reader;
}

void script_reader_free(struct script_reader *reader)
{
    if (!reader)
        return;
    free(reader->threads);
    table_clear(&reader->keys);
    free(reader);
}

/* False, with *word at 0, if it cannot be read. */
static bool read_field(struct script_reader *reader, uint64_t base, int offset, uint64_t *word)
{
    uint64_t address = base + offset, within = address % BLOCK_BYTES;
    struct block *block = &blocks[address / BLOCK_BYTES % BLOCK_COUNT];

    *word = 0;
    if (!base || offset == SCRIPT_NONE)
        return false;
    if (within > BLOCK_BYTES - sizeof(*word))
        return !process_read(reader->process, address, word, sizeof(*word));
    if (block->walk != current_walk || block->address != address - within) {
        block->walk = 0;
        if (process_read(reader->process, address - within, block->bytes, BLOCK_BYTES))
            return false;
        block->walk = current_walk;
        block->address = address - within;
    }
    memcpy(word, block->bytes + within, sizeof(*word));
    return true;
}

static uint64_t field(struct script_reader *reader, uint64_t base, int offset)
{
    uint64_t word;

    read_field(reader, base, offset, &word);
    return word;
}

static uint64_t state_of(struct script_reader *reader, uint64_t thread)
{
    int offset = reader->layout->threads.state;

    return offset == SCRIPT_NONE ? thread : field(reader, thread, offset);
}

static uint64_t key_of(struct script_reader *reader, uint64_t thread)
{
    return field(reader, state_of(reader, thread), reader->layout->threads.key);
}

static uint64_t top_frame(struct script_reader *reader, uint64_t state)
{
    const struct script_layout *layout = reader->layout;
    uint64_t top = field(reader, state, layout->top);

    return layout->top_inner == SCRIPT_NONE ? top : field(reader, top, layout->top_inner);
}

static void list_threads(struct script_reader *reader)
{
    const struct script_threads *lists = &reader->layout->threads;
    uint64_t group = field(reader, lists->groups, 0);
    size_t steps = 0;

    reader->thread_count = 0;
    reader->main_key = field(reader, lists->main_key, 0);
    for (; group && steps++ < MAX_THREADS; group = field(reader, group, lists->next_group)) {
        uint64_t address = field(reader, group, lists->first_thread);

        while (address && address != group + lists->first_thread && steps++ < MAX_THREADS) {
            struct thread *thread = array_push(reader->threads, reader->thread_count);

            if (!thread)
                return;
            *thread = (struct thread){address, key_of(reader, address)};
            address = field(reader, address, lists->next_thread);
        }
    }
}

/* A thread has a state in each group that it has entered. The one with frames is preferred. */
static const struct thread *nearest_thread(struct script_reader *reader, uint64_t stack_pointer)
{
    const struct thread *nearest = NULL;
    uint64_t least = SCRIPT_FARTHEST;

    for (size_t i = 0; i < reader->thread_count; i++) {
        const struct thread *thread = &reader->threads[i];
        uint64_t distance = script_distance(thread->key, reader->main_key, stack_pointer);

        if (distance < least || (nearest && distance == least &&
                                 !top_frame(reader, state_of(reader, nearest->address)))) {
            nearest = thread;
            least = distance;
        }
    }
    return nearest;
}

/* The last list may lack this thread, or hold a state that has been freed since. */
static bool is_still_right(struct script_reader *reader, const struct thread *thread,
                           const struct stack_copy *copy)
{
    const uint64_t *known = table_get(&reader->keys, &copy->tid, sizeof(copy->tid));
    bool is_near = thread->key - copy->registers.value[CPU_SP] < NEAR_BYTES;

    return (is_near || (known && *known == thread->key)) &&
           key_of(reader, thread->address) == thread->key &&
           top_frame(reader, state_of(reader, thread->address));
}

static const struct thread *find_thread(struct script_reader *reader, const struct stack_copy *copy)
{
    const struct thread *thread = nearest_thread(reader, copy->registers.value[CPU_SP]);

    if (thread && is_still_right(reader, thread, copy))
        return thread;
    list_threads(reader);
    thread = nearest_thread(reader, copy->registers.value[CPU_SP]);
    if (table_count(&reader->keys) > 2 * reader->thread_count)
        table_clear(&reader->keys);

    uint64_t *known = table_put(&reader->keys, &copy->tid, sizeof(copy->tid), sizeof(*known));
    if (known)
        *known = thread ? thread->key : 0;
    return thread;
}

/* False if the frame is unreadable. */
static bool read_frame(struct script_reader *reader, uint64_t address, struct script_words *words)
{
    const struct script_layout *layout = reader->layout;

    words->address = address;
    if (!read_field(reader, address, layout->direct[0], &words->direct[0]))
        return false;
    for (size_t i = 1; i < SCRIPT_DIRECT_WORDS; i++)
        words->direct[i] = field(reader, address, layout->direct[i]);
    for (size_t i = 0; i < SCRIPT_INDIRECT_WORDS; i++)
        words->indirect[i] = field(reader, words->direct[0], layout->indirect[i]);
    return true;
}

static void read_frames(struct script_reader *reader, struct script_capture *capture)
{
    const struct script_layout *layout = reader->layout;
    uint64_t frame = top_frame(reader, capture->state), end = UINT64_MAX;

    if (layout->stride)
        end = field(reader, capture->state, layout->array_base) +
              field(reader, capture->state, layout->array_size) * sizeof(uint64_t);
    while (frame && frame < end) {
        if (capture->depth == STACK_MAX_FRAMES ||
            !read_frame(reader, frame, &capture->frames[capture->depth])) {
            capture->truncated = true;
            return;
        }
        capture->depth++;
        frame = layout->stride ? frame + layout->stride : field(reader, frame, layout->previous);
    }
}

const struct script_capture *script_reader_frames(struct script_reader *reader,
                                                  const struct stack_copy *copy)
{
    static struct script_capture capture;

    if (copy->script)
        return copy->script;
    current_walk++;
    capture.state = capture.key = capture.depth = 0;
    capture.truncated = false;
    if (!reader->process)
        return &capture;
    if (reader->layout->threads.groups) {
        const struct thread *thread = find_thread(reader, copy);

        if (!thread)
            return &capture;
        capture.state = state_of(reader, thread->address);
        capture.key = thread->key;
    } else {
        capture.state = reader->layout->state;
    }
    read_frames(reader, &capture);
    return &capture;
}
