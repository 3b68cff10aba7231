#include "symbolize/space/x86_frames.h"

#include "symbolize/x86/decode.h"

enum {
    MAX_PROLOGUE_INSTRUCTIONS = 48,
    DIRECT_CALL_LENGTH = 5,
    MAX_CALL_LENGTH = 8,
};

static bool decode_at(struct elf_file *file, uint64_t address, struct x86_instruction *instruction)
{
    size_t available;
    const uint8_t *bytes = elf_file_bytes(file, address, &available);

    return bytes && x86_decode(bytes, available, address, instruction);
}

static bool copies_sp_to(const struct x86_instruction *instruction, enum cpu_register destination)
{
    return instruction->effect == X86_COPY && instruction->source == CPU_SP &&
           instruction->destination == destination;
}

uint64_t x86_fixed_frame_size(struct elf_file *file, uint64_t function)
{
    struct x86_instruction at = {.address = function};
    bool has_frame = false;
    uint64_t size = 0;

    for (int i = 0; i < MAX_PROLOGUE_INSTRUCTIONS && decode_at(file, x86_next(&at), &at); i++) {
        if (!has_frame)
            has_frame = copies_sp_to(&at, CPU_BP);
        else if (at.flow != X86_NEXT)
            break;
        else if (copies_sp_to(&at, CPU_SP) && at.value < 0)
            return size - at.value;
        /* Other pushes may be the arguments of a call. */
        else if (at.effect == X86_PUSH && at.source <= CPU_BX)
            size += X86_WORD;
    }
    return size;
}

/* An entry of the PLT is an indirect jump, perhaps after endbr64. */
static bool is_stub(struct elf_file *file, uint64_t address)
{
    struct x86_instruction at;

    return decode_at(file, address, &at) &&
           (at.effect != X86_NOTHING || at.flow != X86_NEXT ||
            decode_at(file, x86_next(&at), &at)) &&
           x86_jumps_indirectly(&at);
}

static bool is_call(struct elf_file *file, uint64_t end, uint8_t length,
                    struct x86_instruction *call)
{
    return decode_at(file, end - length, call) && call->flow == X86_CALL && call->length == length;
}

bool x86_call_ends_at(struct elf_file *file, uint64_t address, uint64_t *callee)
{
    struct x86_instruction call;

    *callee = 0;
    if (is_call(file, address, DIRECT_CALL_LENGTH, &call) && !call.indirect &&
        elf_file_is_code(file, call.value)) {
        *callee = is_stub(file, call.value) ? 0 : call.value;
        return true;
    }
    for (int length = 2; length <= MAX_CALL_LENGTH; length++) {
        if (is_call(file, address, length, &call) && call.indirect)
            return true;
    }
    return false;
}
