/* The input is a mangled name, the loader's cache and /proc/kallsyms, in turn. */
#include <stdlib.h>
#include <string.h>

#include "symbolize/elf/demangle.h"
#include "symbolize/space/kallsyms.h"
#include "symbolize/space/library.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = memcpy(calloc(size + 1, 1), data, size);
    const char *path = library_cache_find(text, size, "c");
    struct symbol *functions;
    size_t count;

    free(demangle(text));
    free(demangle_source_name(text));
    if ((path && strlen(path) > size) || kallsyms_parse(text, &functions, &count))
        abort();
    for (size_t i = 0; i < count; i++)
        if (!functions[i].name[0] || (i && functions[i - 1].address > functions[i].address))
            abort();
    free(functions);
    free(text);
    return 0;
}
