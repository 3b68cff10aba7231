#include "tools/cli/format.h"

#include <string.h>

#include "compat/util/array.h"

#define MAX_ENDINGS 2

static const struct {
    const char *name, *endings[MAX_ENDINGS];
} FORMATS[] = {
    [FORMAT_TEXT] = {"text", {".txt"}},          [FORMAT_JSON] = {"json", {".json", ".jsonl"}},
    [FORMAT_FOLDED] = {"folded", {".folded"}},   [FORMAT_PPROF] = {"pprof", {".pb.gz", ".pprof"}},
    [FORMAT_HTML] = {"html", {".html", ".htm"}}, [FORMAT_SVG] = {"svg", {".svg"}},
};

const char *format_name(enum format format)
{
    return FORMATS[format].name;
}

static bool ends_with(const char *path, const char *ending)
{
    return ending && strlen(path) >= strlen(ending) &&
           !strcasecmp(path + strlen(path) - strlen(ending), ending);
}

static enum format format_of_file(const char *path)
{
    for (size_t i = 0; path && i < ARRAY_SIZE(FORMATS); i++) {
        if (ends_with(path, FORMATS[i].endings[0]) || ends_with(path, FORMATS[i].endings[1]))
            return i;
    }
    return FORMAT_TEXT;
}

int format_choose(const struct invocation *invocation, bool folded, enum format *format)
{
    const struct command *command = invocation->command;
    const char *name = invocation->tracing.format, *path = invocation->tracing.output;

    *format = name ? FORMAT_TEXT : format_of_file(path);
    if (name && !options_has_choice(command->formats, name))
        return usage_error("--format takes %s for %s, not '%s'", command->formats, command->name,
                           name);
    for (size_t i = 0; name && i < ARRAY_SIZE(FORMATS); i++)
        if (!strcmp(FORMATS[i].name, name))
            *format = i;
    if (!options_has_choice(command->formats, format_name(*format)))
        return usage_error("the name %s asks for %s, and %s writes %s; rename it, or give --format",
                           path, format_name(*format), command->name, command->formats);

    if (folded && name && *format != FORMAT_FOLDED)
        return usage_error("-f contradicts --format %s; leave out one of them", name);
    if (folded && *format != FORMAT_FOLDED && *format != FORMAT_TEXT)
        return usage_error("-f contradicts the name %s, which asks for %s; leave out -f, or give "
                           "--format folded",
                           path, format_name(*format));
    if (folded)
        *format = FORMAT_FOLDED;
    return 0;
}
