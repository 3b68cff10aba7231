/* Names the stacks that BPF has walked and stored (bpfobj/walk.h). */
#pragma once

#include "core/targets/target.h"

/* Unless it is NULL, the cache keeps the names until it is cleared. */
void walked_stack(struct table *cache, const struct maps *maps, const struct target *target,
                  uint64_t hash, struct stack *stack);
