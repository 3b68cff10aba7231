/* Matches the return addresses that the kernel found by frame pointers with a copied stack. */
#pragma once

#include "symbolize/unwind/stack.h"

/* Where the chain has the caller of the frame whose bp this is; 0 if it has not. */
size_t call_chain_index(const struct stack_copy *copy, uint64_t frame_pointer);
/* The bp that the kernel began the chain from; 0 if no place in the copy fits. */
uint64_t call_chain_start(const struct stack_copy *copy);
