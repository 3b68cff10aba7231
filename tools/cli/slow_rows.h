/* One slow call in each of the formats. */
#pragma once

#include "core/modes/modes.h"
#include "tools/cli/tracing.h"

struct slow_options {
    struct number min_ms, min_us, arguments;
    const char *argument_list, *by;
    struct words methods, spans;
    struct stack_options stacks;
    bool time, timestamp, user_stacks, kernel_stacks, folded, cpu, histograms;
};

/* The types that -a or --args ask for. */
int slow_argument_types(const struct slow_options *options, struct argument_types *types);

void slow_add_heading(const struct slow_options *options, struct buffer *out);
/* The row from COMM on, and its stacks. Unless shown is NULL, a stack that it has is only referred
 * to. */
void slow_add_text(const struct slow_options *options, const struct slow_call *call,
                   struct table *shown, struct buffer *out);
void slow_add_running(const struct slow_options *options, const struct slow_call *call,
                      struct buffer *out);
void slow_add_json_fields(const struct tracing *tracing, const struct slow_call *call,
                          struct buffer *out);
