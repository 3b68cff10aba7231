#include "probes/perf/script_chunks.h"

static void add_chunk(struct script_chunks *chunks, const struct event *event)
{
    struct script_capture *capture = &chunks->capture;
    struct script_chunk chunk;

    memcpy(&chunk, event->raw, sizeof(chunk));
    if (!chunk.depth) {
        chunks->tid = event->tid;
        capture->layout_id = chunk.layout_id;
        capture->state = chunk.state;
        capture->key = chunk.key;
        capture->depth = 0;
    }
    if (chunks->tid != event->tid || chunk.depth != capture->depth)
        return;
    capture->truncated = !chunk.is_last;
    for (size_t i = 0; i < SCRIPT_CHUNK_FRAMES && chunk.frames[i].address; i++) {
        if (capture->depth == SCRIPT_MAX_FRAMES)
            capture->truncated = true;
        else
            capture->frames[capture->depth++] = chunk.frames[i];
    }
}

void script_chunks_take(struct script_chunks *chunks, struct event *event)
{
    if (event->kind == EVENT_RECORD && event->raw_size >= sizeof(struct script_chunk) &&
        (uint32_t)event->data[0] == RECORD_SCRIPT_FRAMES) {
        add_chunk(chunks, event);
        event->kind = EVENT_OTHER;
    } else if (event->kind == EVENT_DROPPED) {
        /* Their stack may be among the lost, and they must not pass for those of the next. */
        chunks->tid = 0;
    } else if (event->has_user_stack && chunks->tid && chunks->tid == event->tid) {
        event->user_stack.tid = event->tid;
        event->user_stack.script = &chunks->capture;
        chunks->tid = 0;
    }
}
