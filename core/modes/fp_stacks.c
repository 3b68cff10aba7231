#include "core/modes/fp_stacks.h"

/* Chunks are linked from the outermost, and a stack starts with the innermost. */
static void name_chunks(const struct maps *maps, struct space *space, uint64_t hash,
                        struct stack *stack)
{
    struct chunk chunks[STACK_CHUNKS];
    size_t count = 0;

    while (hash && count < STACK_CHUNKS && maps_lookup(maps, MAP_CHUNKS, &hash, &chunks[count]))
        hash = chunks[count++].inner;
    stack->depth = 0;
    stack->cut = hash != 0;
    while (count-- && !stack->cut) {
        const uint64_t *frames = chunks[count].frames;

        for (int i = 0; i < CHUNK_FRAMES && frames[i]; i++) {
            if (!space_push_frame(space, frames[i], stack->depth > 0, stack))
                return;
        }
    }
}

static size_t used_bytes(const struct stack *stack)
{
    return offsetof(struct stack, frames) + stack->depth * sizeof(*stack->frames);
}

void walked_stack(struct table *cache, const struct maps *maps, const struct target *target,
                  uint64_t hash, struct stack *stack)
{
    const uint64_t key[] = {target->tgid, hash};
    void *known = cache ? table_get(cache, key, sizeof(key)) : NULL;

    if (known) {
        memcpy(stack, known, offsetof(struct stack, frames));
        memcpy(stack, known, used_bytes(stack));
        return;
    }
    name_chunks(maps, target->space, hash, stack);
    known = cache ? table_put(cache, key, sizeof(key), used_bytes(stack)) : NULL;
    if (known)
        memcpy(known, stack, used_bytes(stack));
}
