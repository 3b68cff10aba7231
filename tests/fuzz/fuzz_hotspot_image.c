/* The input is a libjvm. Whatever it holds, an offset is -1 or small enough for a probe. */
#include <stdlib.h>

#include "symbolize/java/hotspot_vm.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *image = size ? malloc(size) : NULL;
    struct elf_file *file;

    if (!image || elf_file_open_memory(memcpy(image, data, size), size, "input", &file))
        return 0;

    int32_t offset = hotspot_image_field_offset(file, "Symbol", "_body");
    if (offset < -1 || offset > INT16_MAX)
        abort();
    elf_file_close(file);
    return 0;
}
