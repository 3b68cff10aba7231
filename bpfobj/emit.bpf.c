/* Sends a site's operands and strings to user space. */
#include "bpfobj/strings.h"

PROGRAM("kprobe", emit)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    uint64_t first = string_intern(&hit, 0);
    uint64_t second = string_intern(&hit, 1);

    struct hit_record record;
    hit_fill(&hit, &record, first, second);
    hit_send(&hit, MAP_OUTPUT, &record);
    return 0;
}

/* Does nothing: with it, a probe costs what the trap costs. */
PROGRAM("kprobe", idle)
{
    (void)context;
    return 0;
}
