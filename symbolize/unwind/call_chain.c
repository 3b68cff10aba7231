#include "symbolize/unwind/call_chain.h"

/* The live stack may have changed since the kernel walked it. */
static bool copied_word(const struct stack_copy *copy, uint64_t address, uint64_t *word)
{
    const struct stack_copy copied = {copy->registers, copy->bytes, .size = copy->size};

    return stack_copy_word(&copied, address, word);
}

size_t call_chain_index(const struct stack_copy *copy, uint64_t frame_pointer)
{
    uint64_t pointer = copy->registers.value[CPU_BP];

    /* No frame in the copy began the chain, so the first bp that the walk has come upon did. */
    if (copy->only_sp_and_ip && !pointer)
        pointer = frame_pointer;
    for (size_t i = 1; i < copy->chain_length; i++) {
        if (pointer == frame_pointer)
            return i;
        if (!copied_word(copy, pointer, &pointer))
            break;
    }
    return 0;
}

/* How many frames agree with the chain before either ends; 0 if one does not. */
static size_t matching_frames(const struct stack_copy *copy, uint64_t pointer)
{
    uint64_t return_address;
    size_t i = 1;

    for (; i < copy->chain_length && copied_word(copy, pointer + sizeof(pointer), &return_address);
         i++) {
        if (return_address != copy->chain[i] || !copied_word(copy, pointer, &pointer))
            return 0;
    }
    return i - 1;
}

/* An earlier call may have left the same return address behind, so the longest match wins. */
uint64_t call_chain_start(const struct stack_copy *copy)
{
    uint64_t sp = copy->registers.value[CPU_SP], start = 0;
    size_t longest = 0;

    for (size_t offset = 0; offset < copy->size && longest + 1 < copy->chain_length;
         offset += sizeof(sp)) {
        size_t length = matching_frames(copy, sp + offset);

        if (length > longest) {
            longest = length;
            start = sp + offset;
        }
    }
    return start;
}
