/* The input is a stack, whose first words are also the kernel's chain. */
#include <stdlib.h>
#include <sys/param.h>

#include "symbolize/unwind/call_chain.h"

/* Low enough for one changed byte to make a pointer into the stack. */
#define STACK_ADDRESS 8

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint64_t chain[4];
    struct stack_copy copy = {.registers.value[CPU_SP] = STACK_ADDRESS,
                              .bytes = data,
                              .size = size,
                              .chain = chain,
                              .chain_length = MIN(size, sizeof(chain)) / sizeof(*chain)};

    memcpy(chain, data, copy.chain_length * sizeof(*chain));
    uint64_t start = copy.registers.value[CPU_BP] = call_chain_start(&copy);
    if (start && (start - STACK_ADDRESS >= size || call_chain_index(&copy, start) != 1))
        abort();
    call_chain_index(&copy, UINT64_MAX);
    return 0;
}
