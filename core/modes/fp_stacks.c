#include "core/modes/fp_stacks.h"

/* Chunks are linked from the outermost, and a stack starts with the innermost. */
void fp_stack_read(const struct maps *maps, struct space *space, uint64_t hash, struct stack *stack)
{
    struct chunk chunks[STACK_CHUNKS];
    size_t count = 0;

    while (hash && count < STACK_CHUNKS && maps_chunk(maps, hash, &chunks[count]))
        hash = chunks[count++].inner;
    stack->depth = 0;
    stack->truncated = hash != 0;
    while (count-- && !stack->truncated) {
        const uint64_t *frames = chunks[count].frames;

        for (int i = 0; i < CHUNK_FRAMES && frames[i]; i++) {
            if (!space_push_frame(space, frames[i], stack->depth > 0, stack))
                return;
        }
    }
}
