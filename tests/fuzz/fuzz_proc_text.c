/* Every parser of /proc text, and of the kernel's version, on the same input. */
#include <stdlib.h>
#include <string.h>

#include "compat/kernel/kernel_version.h"
#include "compat/kernel/proc_text.h"
#include "compat/util/text.h"

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void read_mappings(const char *text, size_t size)
{
    struct mapping *mappings;
    size_t count;

    if (proc_parse_mappings(text, &mappings, &count))
        return;
    for (size_t i = 0; i < count; i++)
        require(mappings[i].start < mappings[i].end && strlen(mappings[i].path) <= size);
    free(mappings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = calloc(1, size + 1);
    struct proc_mount mount;
    struct proc_stat stat;
    uint64_t value;

    memcpy(text, data, size);
    read_mappings(text, size);
    if (proc_parse_stat(text, &stat))
        require(stat.name + stat.name_length < text + size);
    proc_parse_field(text, "NStgid", 10, &value);
    proc_parse_last_cpu(text, &value);
    const char *found = proc_parse_environment(text, size, "PATH");
    require(!found || found + strlen(found) <= text + size);
    require(!proc_list_has(text, proc_list_last(text) + 1) || proc_list_last(text) == UINT64_MAX);
    kernel_code_from_names(text, text, text);
    kernel_code_from_vdso(data, size);
    for (char *rest = text; proc_next_mount(&rest, &mount);)
        require(strlen(mount.root) + strlen(mount.point) + strlen(mount.options) <= size);
    text_clean(text, size);
    require(strlen(text) == size);
    free(text);
    return 0;
}
