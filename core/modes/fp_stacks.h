/* The stacks that BPF walked by frame pointer, and stored in MAP_CHUNKS under a hash. */
#pragma once

#include "probes/bpf/maps.h"
#include "symbolize/space/space.h"

void fp_stack_read(const struct maps *maps, struct space *space, uint64_t hash,
                   struct stack *stack);
