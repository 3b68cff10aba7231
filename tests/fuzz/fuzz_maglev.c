/* The input is a header, and then the body of some code and each of its tables at once. */
#include <string.h>

#include "symbolize/node/x86_maglev.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct {
        uint8_t instruction_size, first_exit, offset, flags;
    } header;

    if (size < sizeof(header))
        return 0;
    memcpy(&header, data, sizeof(header));
    data += sizeof(header);
    size -= sizeof(header);

    const struct v8_release release = {.known.safepoint_count = header.flags & 4};
    const struct v8_maglev_code code = {.body = data,
                                        .size = size,
                                        .instruction_size = header.instruction_size,
                                        .first_exit = header.first_exit,
                                        .positions = data,
                                        .position_size = header.flags & 2 ? size : 0,
                                        .relocations = data,
                                        .relocation_size = size};
    v8_maglev_position(&release, &code, header.offset, header.flags & 1);
    return 0;
}
