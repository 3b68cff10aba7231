#include "tools/cli/format.h"

#include <string.h>

#include "compat/util/array.h"

static const struct {
    const char *name, *ending;
} FORMATS[] = {
    [FORMAT_TEXT] = {"text", ".txt"},        [FORMAT_JSON] = {"json", ".json"},
    [FORMAT_FOLDED] = {"folded", ".folded"}, [FORMAT_PPROF] = {"pprof", ".pb.gz"},
    [FORMAT_HTML] = {"html", ".html"},
};

const char *format_name(enum format format)
{
    return FORMATS[format].name;
}

static enum format format_of_file(const char *path)
{
    for (size_t i = 0; path && i < ARRAY_SIZE(FORMATS); i++) {
        size_t length = strlen(path), ending = strlen(FORMATS[i].ending);

        if (length >= ending && !strcmp(path + length - ending, FORMATS[i].ending))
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
