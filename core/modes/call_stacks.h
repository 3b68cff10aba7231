/* The stacks of a timed call. Once it has returned, each has the function itself innermost. */
#pragma once

#include "core/targets/target.h"
#include "probes/bpf/maps.h"
#include "probes/perf/event.h"

void call_stack_kernel(const struct maps *maps, const struct site *site, const struct event *event,
                       const struct slow_record *record, struct stack *stack);
/* For a call that has not returned. text is its thread's /proc/PID/task/TID/stack. */
void call_stack_kernel_running(const struct maps *maps, const struct site *site,
                               const struct slow_entry *call, const char *text,
                               struct stack *stack);
/* Whether kernel stacks must be taken at each entry, because those at a return are cut short. */
bool call_stack_kernel_needs_entry(void);
/* Pushes the frames in the text of /proc/PID/stack, which leaves out the scheduler's own. */
void call_stack_parse_kernel(const char *text, struct stack *stack);
