/* The input is a perf map. It gives the same clean names whole and in pieces. */
#include <stdlib.h>
#include <string.h>

#include "symbolize/space/perf_map.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct perf_map *whole = perf_map_new(NULL), *pieces = perf_map_new(NULL);
    char *text = memcpy(calloc(size + 1, 1), data, size);

    perf_map_feed(whole, text, size);
    perf_map_feed(pieces, text, size / 3);
    perf_map_feed(pieces, text + size / 3, size - size / 3);
    for (const char *line = text; line; line = strchr(line + !!*line, '\n')) {
        uint64_t address = strtoull(line, NULL, 16);
        const char *name = perf_map_name(whole, address);

        if (name != perf_map_name(pieces, address) ||
            (name && (!*name || strpbrk(name, "\r\n\033"))))
            abort();
    }
    perf_map_free(whole);
    perf_map_free(pieces);
    free(text);
    return 0;
}
