/* The stacks of a call that has just returned. Each has the function itself innermost. */
#pragma once

#include "core/target.h"
#include "probes/event.h"

void call_stack_user(const struct target *target, const struct site *site,
                     const struct event *event, struct stack *stack);
/* return_address is the one that was seen at the function's entry. */
void call_stack_kernel(const struct site *site, const struct event *event, uint64_t return_address,
                       struct stack *stack);
