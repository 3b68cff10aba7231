/* The output formats, and how the command line chooses one. */
#pragma once

#include "tools/cli/commands.h"

enum format {
    FORMAT_TEXT,
    FORMAT_JSON,
    FORMAT_FOLDED,
    FORMAT_PPROF,
    FORMAT_HTML,
    FORMAT_SVG,
};

/* folded is -f. Returns 0 or EXIT_USAGE. */
int format_choose(const struct invocation *invocation, bool folded, enum format *format);
const char *format_name(enum format format);

/* True for a format that is one document, which nothing can be appended to. */
static inline bool format_is_document(enum format format)
{
    return format == FORMAT_PPROF || format == FORMAT_HTML || format == FORMAT_SVG;
}
