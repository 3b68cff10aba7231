/* What a page or a picture says about the run that it comes from. */
#pragma once

#include <stdint.h>

struct page_header {
    const char *title;
    const char *program, *command_line; /* of the first target; NULL if there is none */
    const char *host, *own_command;
    const char *quality; /* such as "exact", or "estimated, filtered" */
    const char *notes;   /* lines about losses and estimates */
    uint64_t start_wall_ns, elapsed_ns;
};
