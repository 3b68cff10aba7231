#include "symbolize/unwind/script_reader.h"

#include <zlib.h>

#include "compat/util/array.h"
#include "compat/util/table.h"
#include "symbolize/unwind/script_memory.h"

enum {
    MAX_THREADS = 65536,
    MAX_HISTORIES = 4096,
};

struct thread {
    uint64_t address, key;
};

/* What the last walk of a thread found. */
struct history {
    uint64_t key; /* in a list that was fresh */
    struct footprint footprint;
};

struct script_reader {
    struct process *process;
    const struct script_layout *layout;
    struct thread *threads; /* as they were last listed */
    size_t thread_count;
    uint64_t main_key;
    struct table histories; /* by tid */
};

_Static_assert(SCRIPT_MAX_FRAMES <= STACK_MAX_FRAMES, "a capture has to fit a script_stack");

uint64_t script_layout_id(const struct script_layout *layout)
{
    return crc32(0, (const void *)layout, sizeof(*layout)) + 1;
}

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
    table_clear(&reader->histories);
    free(reader);
}

/* 0 if it is not described, or cannot be read. */
static uint64_t field(uint64_t base, int offset)
{
    uint64_t word = 0;

    if (base && offset != SCRIPT_NONE)
        script_memory_read(base + offset, &word);
    return word;
}

static uint64_t state_of(struct script_reader *reader, uint64_t thread)
{
    int offset = reader->layout->threads.state;

    return offset == SCRIPT_NONE ? thread : field(thread, offset);
}

static uint64_t key_of(struct script_reader *reader, uint64_t thread)
{
    return field(state_of(reader, thread), reader->layout->threads.key);
}

static uint64_t top_frame(struct script_reader *reader, uint64_t state)
{
    const struct script_layout *layout = reader->layout;
    uint64_t top = field(state, layout->top);

    return layout->top_inner == SCRIPT_NONE ? top : field(top, layout->top_inner);
}

static void list_threads(struct script_reader *reader)
{
    const struct script_threads *lists = &reader->layout->threads;
    uint64_t group = field(lists->groups, 0);
    size_t steps = 0;

    reader->thread_count = 0;
    reader->main_key = field(lists->main_key, 0);
    for (; group && group != lists->groups && steps++ < MAX_THREADS;
         group = field(group, lists->next_group)) {
        uint64_t address = field(group, lists->first_thread);

        while (address && address != group + lists->first_thread && steps++ < MAX_THREADS) {
            struct thread *thread = array_push(reader->threads, reader->thread_count);

            if (!thread)
                return;
            *thread = (struct thread){address, key_of(reader, address)};
            address = field(address, lists->next_thread);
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
                           uint64_t stack_pointer, const struct history *history)
{
    return (thread->key - stack_pointer < SCRIPT_NEAR_BYTES || thread->key == history->key) &&
           key_of(reader, thread->address) == thread->key &&
           top_frame(reader, state_of(reader, thread->address));
}

static const struct thread *find_thread(struct script_reader *reader, uint64_t stack_pointer,
                                        struct history *history)
{
    const struct thread *thread = nearest_thread(reader, stack_pointer);

    if (thread && is_still_right(reader, thread, stack_pointer, history))
        return thread;
    script_memory_begin(reader->process, 0, NULL);
    list_threads(reader);
    thread = nearest_thread(reader, stack_pointer);
    history->key = thread ? thread->key : 0;
    return thread;
}

static struct history *history_of(struct script_reader *reader, pid_t tid)
{
    struct history *history = table_get(&reader->histories, &tid, sizeof(tid));

    if (!history && table_count(&reader->histories) == MAX_HISTORIES)
        table_remove(&reader->histories, table_first(&reader->histories));
    return history ? history : table_put(&reader->histories, &tid, sizeof(tid), sizeof(*history));
}

/* False if the frame is unreadable. */
static bool read_frame(struct script_reader *reader, uint64_t address, struct script_words *words)
{
    const struct script_layout *layout = reader->layout;

    words->address = address;
    if (!script_memory_read(address + layout->direct[0], &words->direct[0]))
        return false;
    for (size_t i = 1; i < SCRIPT_DIRECT_WORDS; i++)
        words->direct[i] = field(address, layout->direct[i]);
    for (size_t i = 0; i < SCRIPT_INDIRECT_WORDS; i++)
        words->indirect[i] = field(script_untag(words->direct[0]), layout->indirect[i]);
    return true;
}

static void read_frames(struct script_reader *reader, struct script_capture *capture)
{
    const struct script_layout *layout = reader->layout;
    uint64_t frame = top_frame(reader, capture->state), end = UINT64_MAX;

    if (layout->stride)
        end = field(capture->state, layout->array_base) +
              field(capture->state, layout->array_size) * sizeof(uint64_t);
    while (frame && frame < end) {
        if (capture->depth == SCRIPT_MAX_FRAMES ||
            !read_frame(reader, frame, &capture->frames[capture->depth])) {
            capture->truncated = true;
            return;
        }
        capture->depth++;
        frame = layout->stride ? frame + layout->stride : field(frame, layout->previous);
    }
}

const struct script_capture *script_reader_frames(struct script_reader *reader,
                                                  const struct stack_copy *copy)
{
    static struct script_capture capture;

    if (copy->script && copy->script->layout_id == script_layout_id(reader->layout))
        return copy->script;
    capture.state = capture.key = capture.depth = 0;
    capture.truncated = false;

    bool is_live = reader->process && (!copy->script || copy->current);
    struct history *history = is_live ? history_of(reader, copy->tid) : NULL;
    if (!history)
        return &capture;
    script_memory_begin(reader->process, copy->tid, &history->footprint);
    if (reader->layout->threads.groups) {
        const struct thread *thread = find_thread(reader, copy->registers.value[CPU_SP], history);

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
