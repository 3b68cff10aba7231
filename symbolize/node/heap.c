#include "symbolize/node/heap.h"

#include <stdlib.h>
#include <sys/param.h>

#include "compat/util/text.h"

enum {
    MAX_ARRAY_BYTES = 4 << 20,
    MAX_TEXT = 1024,
    MAX_STRING_PIECES = 256,
};

/* The bits of a string's instance type. */
enum {
    STRING_SEQUENTIAL,
    STRING_CONS,
    STRING_EXTERNAL,
    STRING_SLICED,
    STRING_THIN = 5,
    STRING_REPRESENTATION = 7,
    STRING_ONE_BYTE = 8,
    STRING_UNCACHED = 16, /* an external string that does not say where its characters are */
    FIRST_NONSTRING = 128,
};

uint64_t v8_field(const struct v8_heap *heap, uint64_t object, int offset)
{
    uint64_t word;

    if (!v8_is_object(object) ||
        process_read(heap->process, v8_untag(object) + offset, &word, sizeof(word)))
        return 0;
    return word;
}

uint64_t v8_element(const struct v8_heap *heap, uint64_t array, int64_t index)
{
    if (index < 0 ||
        index >= MIN(v8_integer(v8_field(heap, array, V8_ARRAY_LENGTH)), MAX_ARRAY_BYTES))
        return 0;
    return v8_field(heap, array, (int)(V8_ARRAY_DATA + index * V8_WORD));
}

int v8_type(const struct v8_heap *heap, uint64_t object)
{
    uint64_t map = v8_field(heap, object, 0);
    uint16_t type;

    if (!v8_is_object(map) ||
        process_read(heap->process, v8_untag(map) + V8_MAP_TYPE, &type, sizeof(type)))
        return -1;
    return type;
}

uint8_t *v8_bytes(const struct v8_heap *heap, uint64_t array, int data, size_t *size)
{
    int32_t length = v8_integer(v8_field(heap, array, V8_ARRAY_LENGTH));
    uint8_t *bytes = length > 0 && length <= MAX_ARRAY_BYTES ? malloc(length) : NULL;

    if (bytes && !process_read(heap->process, v8_untag(array) + data, bytes, length)) {
        *size = length;
        return bytes;
    }
    free(bytes);
    *size = 0;
    return NULL;
}

static uint32_t string_length(const struct v8_heap *heap, uint64_t string)
{
    return v8_field(heap, string, V8_STRING_LENGTH - sizeof(uint32_t)) >> 32;
}

/* A part of a string, and where its characters go. */
struct piece {
    uint64_t string;
    size_t start, length;
    uint16_t *out;
};

static bool copy_flat(const struct v8_heap *heap, uint64_t address, int type, struct piece piece)
{
    if (!(type & STRING_ONE_BYTE))
        return !process_read(heap->process, address + piece.start * sizeof(uint16_t), piece.out,
                             piece.length * sizeof(uint16_t));

    uint8_t *bytes = (uint8_t *)piece.out;
    if (process_read(heap->process, address + piece.start, bytes, piece.length))
        return false;
    for (size_t i = piece.length; i-- > 0;)
        piece.out[i] = bytes[i];
    return true;
}

/* Copies the piece, or replaces it with those that it consists of. Returns how many, or -1. */
static int expand(const struct v8_heap *heap, struct piece pieces[2])
{
    struct piece piece = pieces[0];
    int type = v8_type(heap, piece.string);
    uint64_t detail = v8_field(heap, piece.string, V8_STRING_DETAIL);

    if (type < 0 || type >= FIRST_NONSTRING)
        return -1;
    pieces[0].string = v8_field(heap, piece.string, V8_STRING_DATA);
    switch (type & STRING_REPRESENTATION) {
    case STRING_SEQUENTIAL:
        return copy_flat(heap, v8_untag(piece.string) + V8_STRING_DATA, type, piece) ? 0 : -1;
    case STRING_EXTERNAL:
        return !(type & STRING_UNCACHED) && copy_flat(heap, detail, type, piece) ? 0 : -1;
    case STRING_SLICED:
        pieces[0].start += (uint32_t)v8_integer(detail);
        return 1;
    case STRING_THIN:
        return 1;
    case STRING_CONS: {
        size_t first = string_length(heap, pieces[0].string);
        size_t taken = first > piece.start ? MIN(first - piece.start, piece.length) : 0;

        pieces[0].length = taken;
        pieces[1] = (struct piece){detail, piece.start - MIN(first, piece.start),
                                   piece.length - taken, piece.out + taken};
        return 2;
    }
    default:
        return -1;
    }
}

uint16_t *v8_characters(const struct v8_heap *heap, uint64_t string, size_t limit, size_t *length)
{
    struct piece pieces[MAX_STRING_PIECES + 2];
    size_t count = 1;

    *length = string_length(heap, string);
    uint16_t *out = *length && *length <= limit ? malloc(*length * sizeof(*out)) : NULL;
    pieces[0] = (struct piece){string, 0, *length, out};
    for (int steps = 0; out && count && steps < MAX_STRING_PIECES; steps++) {
        int more = pieces[count - 1].length ? expand(heap, &pieces[count - 1]) : 0;

        if (more < 0)
            break;
        count = count - 1 + more;
    }
    if (!count)
        return out;
    free(out);
    return NULL;
}

const char *v8_text(const struct v8_heap *heap, uint64_t string)
{
    size_t length;
    uint16_t *characters = v8_characters(heap, string, MAX_TEXT, &length);
    const char *text =
        characters ? text_intern_wide(characters, length, sizeof(*characters)) : NULL;

    free(characters);
    return text;
}
