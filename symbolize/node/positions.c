#include "symbolize/node/positions.h"

enum {
    BYTECODE_WIDE,
    BYTECODE_EXTRA_WIDE,
};

struct stream {
    const uint8_t *at, *end;
};

/* Seven bits to a byte, the lowest first. */
static uint64_t take_number(struct stream *stream)
{
    uint64_t number = 0;

    for (unsigned shift = 0; stream->at < stream->end && shift < 64; shift += 7) {
        uint8_t byte = *stream->at++;

        number |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            break;
    }
    return number;
}

struct v8_position v8_position_of(uint64_t packed)
{
    /* Bit 0 marks a place in V8's own C++. Both fields are stored one higher than they are. */
    return (struct v8_position){packed & 1 ? -1 : (int32_t)(packed >> 1 & 0x3fffffff) - 1,
                                (int32_t)(packed >> 31 & 0xffff) - 1};
}

static uint32_t take_code_step(const struct v8_release *release, struct stream *stream)
{
    return (uint32_t)take_number(stream) >> (release->known.positions_have_flags ? 2 : 1);
}

/* Each entry is two steps: in the code, with flags; and in the position, with its sign in bit 0. */
struct v8_position v8_position_at(const struct v8_release *release, const uint8_t *table,
                                  size_t size, int64_t code_offset)
{
    struct stream stream = {table, table ? table + size : NULL};
    uint64_t packed = 0;

    for (int64_t at = 0; stream.at < stream.end;) {
        at += take_code_step(release, &stream);
        if (at > code_offset)
            break;

        uint64_t step = take_number(&stream);
        packed += step >> 1 ^ -(step & 1);
    }
    return v8_position_of(packed);
}

size_t v8_last_position_entry(const struct v8_release *release, const uint8_t *table, size_t size)
{
    struct stream stream = {table, table + size};
    size_t at = 0;

    for (; stream.at < stream.end; take_number(&stream))
        at += take_code_step(release, &stream);
    return at;
}

int64_t v8_baseline_bytecode_at(const struct v8_release *release, const uint8_t *table, size_t size,
                                const uint8_t *bytecodes, size_t count, uint64_t code_offset)
{
    struct stream stream = {table, table ? table + size : NULL};
    uint64_t end = take_number(&stream); /* of the prologue */

    for (size_t at = 0; at < count && stream.at < stream.end;) {
        size_t scale = bytecodes[at] <= BYTECODE_EXTRA_WIDE ? bytecodes[at] + 1 : 0;
        size_t opcode = at + (scale > 0);

        end += take_number(&stream);
        if (code_offset < end)
            return (int64_t)at;
        if (opcode >= count || bytecodes[opcode] >= release->bytecode_count)
            break;
        at = opcode + release->bytecode_sizes[scale * release->bytecode_count + bytecodes[opcode]];
    }
    return -1;
}
