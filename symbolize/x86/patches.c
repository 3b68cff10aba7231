#include "symbolize/x86/patches.h"

#include "symbolize/x86/decode.h"

#define BREAKPOINT 0xcc
#define CALL_SIZE 5

bool x86_is_patched(const uint8_t *original, const uint8_t *present, size_t size, bool optimized)
{
    for (size_t i = 0; i < size; i++) {
        struct x86_instruction instruction;

        if (present[i] == original[i])
            continue;
        if (optimized && x86_decode(original + i, size - i, 0, &instruction) &&
            instruction.effect == X86_NOTHING && instruction.length >= CALL_SIZE)
            i += instruction.length - 1;
        else if (present[i] != BREAKPOINT)
            return true;
    }
    return false;
}
