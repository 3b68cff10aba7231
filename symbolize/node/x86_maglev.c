#include "symbolize/node/x86_maglev.h"

#include <endian.h>
#include <string.h>
#include <sys/param.h>

#include "symbolize/x86/decode.h"

#define FILL_OF_DEAD_CODE 0xccccccccU

enum {
    EXIT_BYTES = 4,
    SAFEPOINT_HEADER_BYTES = 16,
    MAX_INSTRUCTIONS = 128,
    NO_EXIT = -1,
    STILL_RUNNING = -2,
};

/* Relocations are written backwards, so those of the last exit come first, and big-endian. */
struct exit_relocations {
    uint8_t index[4], index_head[2];
    uint8_t reason, reason_head[2];
    uint8_t inlining[4], inlining_head[2];
    uint8_t source_offset[4], source_offset_head[2];
};

static int32_t big_endian(const uint8_t bytes[4])
{
    uint32_t number;

    memcpy(&number, bytes, sizeof(number));
    return (int32_t)be32toh(number);
}

static struct v8_position position_of_exit(const struct v8_maglev_code *code, int64_t exit)
{
    const struct exit_relocations *exits = (const void *)code->relocations;
    int64_t count = (int64_t)(code->relocation_size / sizeof(*exits));
    int64_t at = count && exit >= 0 ? big_endian(exits->index) - exit : -1;

    if (at < 0 || at >= count || big_endian(exits[at].index) != exit)
        return (struct v8_position){-1, V8_NOT_INLINED};
    return (struct v8_position){big_endian(exits[at].source_offset),
                                big_endian(exits[at].inlining)};
}

/* 0 past the end of the body. */
static uint64_t number_at(const struct v8_maglev_code *code, size_t at, size_t size)
{
    uint64_t number = 0;

    if (at + size <= code->size)
        memcpy(&number, code->body + at, size);
    return number;
}

/*
 * A safepoint has its return offset, its exit's index plus one, that exit's offset, a byte and a
 * mask of registers. The word after their count says if there are exits, and gives the sizes.
 */
static int64_t exit_of_call(const struct v8_release *release, const struct v8_maglev_code *code,
                            size_t return_offset)
{
    size_t count_at = code->instruction_size + release->known.safepoint_count;
    uint32_t count = number_at(code, count_at, sizeof(count));
    uint32_t sizes = number_at(code, count_at + sizeof(count), sizeof(sizes));
    size_t mask_size = sizes >> 1 & 7, offset_size = sizes >> 4 & 7, index_size = sizes >> 7 & 7;
    size_t at = code->instruction_size + SAFEPOINT_HEADER_BYTES;

    for (; sizes & 1 && count && at < code->size; count--) {
        if (number_at(code, at, offset_size) == return_offset)
            return (int64_t)number_at(code, at + offset_size, index_size) - 1;
        at += 2 * offset_size + index_size + 1 + mask_size;
    }
    return NO_EXIT;
}

/* False if the next instruction cannot be known: at a return, a trap or an indirect jump. */
static bool decode(const struct v8_maglev_code *code, size_t at, struct x86_instruction *out)
{
    return at < code->first_exit && x86_decode(code->body + at, code->first_exit - at, at, out) &&
           out->flow != X86_RETURN && out->flow != X86_STOP && !x86_jumps_indirectly(out);
}

/* Follows jumps, and branches only to an exit. farthest is the largest target of the others. */
static int64_t run_to_exit(const struct v8_release *release, const struct v8_maglev_code *code,
                           size_t at, size_t *farthest)
{
    for (int i = 0; i < MAX_INSTRUCTIONS; i++) {
        struct x86_instruction instruction;

        if (at >= code->first_exit)
            return (int64_t)((at - code->first_exit) / EXIT_BYTES);
        if (!decode(code, at, &instruction))
            return NO_EXIT;
        at = x86_next(&instruction);

        int64_t exit = instruction.flow == X86_CALL ? exit_of_call(release, code, at) : NO_EXIT;
        if (exit >= 0)
            return exit;
        if (!x86_jumps_directly(&instruction))
            continue;
        size_t target = instruction.value;
        if (instruction.flow == X86_JUMP || target >= code->first_exit)
            at = target;
        else
            *farthest = MAX(*farthest, target);
    }
    return STILL_RUNNING;
}

/* Of the call that returns to this offset, or else of the next check or call from there. */
static struct v8_position position_by_exits(const struct v8_release *release,
                                            const struct v8_maglev_code *code, size_t offset,
                                            bool is_return)
{
    int64_t exit = is_return ? exit_of_call(release, code, offset) : NO_EXIT;
    size_t farthest = 0;

    if (exit < 0)
        exit = run_to_exit(release, code, offset, &farthest);
    /* A loop with no check still polls for interrupts, by a branch to a slow path with a call. */
    if (exit == STILL_RUNNING && farthest)
        exit = run_to_exit(release, code, farthest, &farthest);
    return position_of_exit(code, exit);
}

/* Where the slow path at this offset goes back to the main part; 0 if it is none. */
static size_t end_of_slow_path(const struct v8_maglev_code *code, size_t at, size_t last_entry)
{
    struct x86_instruction instruction;

    for (int i = 0; at > last_entry && i < MAX_INSTRUCTIONS && decode(code, at, &instruction);
         i++) {
        size_t target = x86_jumps_directly(&instruction) ? (size_t)instruction.value : SIZE_MAX;

        if (target <= last_entry)
            return target;
        at = instruction.flow == X86_JUMP ? target : x86_next(&instruction);
    }
    return 0;
}

struct v8_position v8_maglev_position(const struct v8_release *release,
                                      const struct v8_maglev_code *code, size_t offset,
                                      bool is_return)
{
    if (code->first_exit > code->instruction_size || code->instruction_size > code->size ||
        number_at(code, offset, sizeof(uint32_t)) == FILL_OF_DEAD_CODE)
        return position_of_exit(code, NO_EXIT);
    if (!code->position_size)
        return position_by_exits(release, code, offset, is_return);

    size_t last_entry = v8_last_position_entry(release, code->positions, code->position_size);
    size_t end = end_of_slow_path(code, offset, last_entry);
    return v8_position_at(release, code->positions, code->position_size,
                          (int64_t)(end ? end - 1 : offset - is_return));
}
