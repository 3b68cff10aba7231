#include "symbolize/python/objects.h"

#include "compat/util/array.h"
#include "compat/util/text.h"

enum {
    MAX_TYPES = 4096,
    MAX_CHARACTERS = 1024,
    BYTES_DATA = 32,
    STRING_STATE_KIND_SHIFT = 2,
    STRING_STATE_COMPACT = 1 << 5,
    STRING_STATE_ASCII = 1 << 6,
};

#define TYPE_FLAG_METACLASS (1U << 31)

struct object_header {
    uint64_t references, type, size;
};

void python_heap_clear(struct python_heap *heap)
{
    table_clear(&heap->kinds);
}

uint64_t python_word(struct python_heap *heap, uint64_t object, int offset)
{
    uint64_t word;

    return object && !process_read(heap->process, object + offset, &word, sizeof(word)) ? word : 0;
}

/* By name, because a program that embeds Python may hold its own copy of a type's symbol. */
static enum object_kind read_kind(struct python_heap *heap, uint64_t type)
{
    static const struct {
        const char *name;
        enum object_kind kind;
    } types[] = {
        {"str", OBJECT_STRING},
        {"bytes", OBJECT_BYTES},
        {"code", OBJECT_CODE},
        {"function", OBJECT_FUNCTION},
        {"cell", OBJECT_WRAPPER},
        {"property", OBJECT_WRAPPER},
        {"staticmethod", OBJECT_WRAPPER},
        {"classmethod", OBJECT_WRAPPER},
    };
    char name[16] = "";

    process_read(heap->process, python_word(heap, type, TYPE_NAME), name, sizeof(name) - 1);
    for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
        if (!strcmp(name, types[i].name))
            return types[i].kind;
    }
    return python_word(heap, type, TYPE_FLAGS) & TYPE_FLAG_METACLASS ? OBJECT_CLASS : OBJECT_OTHER;
}

static enum object_kind kind_of_type(struct python_heap *heap, uint64_t type)
{
    enum object_kind *known = table_get(&heap->kinds, &type, sizeof(type));

    if (known)
        return *known;
    if (table_count(&heap->kinds) >= MAX_TYPES)
        table_clear(&heap->kinds);
    known = table_put(&heap->kinds, &type, sizeof(type), sizeof(*known));
    return known ? *known = read_kind(heap, type) : OBJECT_OTHER;
}

enum object_kind python_kind(struct python_heap *heap, uint64_t object)
{
    return kind_of_type(heap, python_word(heap, object, OBJECT_TYPE));
}

const char *python_string(struct python_heap *heap, uint64_t object)
{
    struct {
        struct object_header header;
        uint64_t hash, state;
    } string;
    uint8_t characters[MAX_CHARACTERS * sizeof(uint32_t)];

    if (process_read(heap->process, object, &string, sizeof(string)) ||
        kind_of_type(heap, string.header.type) != OBJECT_STRING ||
        !(string.state & STRING_STATE_COMPACT))
        return NULL;
    size_t width = string.state >> STRING_STATE_KIND_SHIFT & 7;
    size_t count = string.header.size < MAX_CHARACTERS ? string.header.size : MAX_CHARACTERS;
    int start = string.state & STRING_STATE_ASCII ? heap->release->string.ascii
                                                  : heap->release->string.other;
    if ((width != 1 && width != 2 && width != 4) ||
        process_read(heap->process, object + start, characters, count * width))
        return NULL;
    return text_intern_wide(characters, count, width);
}

uint8_t *python_bytes(struct python_heap *heap, uint64_t object, size_t limit, size_t *size)
{
    struct object_header header;

    if (process_read(heap->process, object, &header, sizeof(header)) ||
        kind_of_type(heap, header.type) != OBJECT_BYTES || header.size > limit)
        return NULL;
    uint8_t *bytes = malloc(header.size + 1);
    if (bytes && process_read(heap->process, object + BYTES_DATA, bytes, header.size)) {
        free(bytes);
        return NULL;
    }
    *size = header.size;
    return bytes;
}
