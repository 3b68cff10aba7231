/* How a JVM was set up: its flags, and its memory pools. */
#include "compat/util/text.h"
#include "symbolize/java/hotspot_vm.h"

#define MAX_FLAGS 8192
#define POOL_NAME 8 /* VMStructs does not list it: it is the first field after the vtable */

/* Both kinds of name are constants, so they are taken from libjvm's file. */
static const char *constant_at(struct hotspot *jvm, uint64_t object, uint64_t offset)
{
    uint64_t pointer = hotspot_read(jvm, object, offset, 8);

    return pointer ? hotspot_image_string(jvm->libjvm.file, pointer - jvm->libjvm.bias) : NULL;
}

bool hotspot_flag(struct hotspot *jvm, const char *name, size_t size, uint64_t *value)
{
    const struct hotspot_layout *layout = &jvm->layout;

    if (!hotspot_started(jvm))
        return false;
    uint64_t flag = hotspot_read_static(jvm, layout->flags, 8);
    uint64_t count = hotspot_read_static(jvm, layout->flag_count, 8);
    for (uint64_t i = 0; i < count && i < MAX_FLAGS; i++, flag += layout->flag_size) {
        const char *its_name = constant_at(jvm, flag, layout->flag_name);

        if (its_name && strcmp(its_name, name) == 0) {
            *value = 0;
            return !process_read(jvm->process, hotspot_read(jvm, flag, layout->flag_address, 8),
                                 value, size);
        }
    }
    return false;
}

size_t hotspot_pool_names(struct hotspot *jvm, const char **names, size_t capacity)
{
    /* Until the JVM is up, the list may still grow. */
    if (!hotspot_started(jvm) || !hotspot_read_variable(jvm, "_ZL15_init_completed", 1))
        return 0;
    uint64_t list = hotspot_read_variable(jvm, "_ZN13MemoryService11_pools_listE", 8);
    uint64_t count = hotspot_read(jvm, list, jvm->layout.array_length, 4);
    uint64_t pools = hotspot_read(jvm, list, jvm->layout.array_data, 8);

    if (count > capacity)
        return 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = constant_at(jvm, hotspot_read(jvm, pools, i * 8, 8), POOL_NAME);

        if (!name)
            return 0;
        names[i] = text_intern(name, strlen(name));
    }
    return count;
}
