/* From the size that was asked for to the allocator's span class, and back. */
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/runtime/go/go.h"

/* Go 1.16 added this one. */
#define LATE_SIZE 24
/* Since Go 1.22, an object with pointers that is larger than this has a header. */
#define LARGEST_WITHOUT_HEADER 512
#define HEADER_SIZE 8

struct size_key {
    const char *function;
    uint64_t class;
};

struct sizes {
    double objects, bytes;
};

/* Of the size classes from 1 on. */
static const uint16_t slot_sizes[] = {
    8,     16,    24,    32,    48,    64,    80,    96,    112,   128,   144,   160,
    176,   192,   208,   224,   240,   256,   288,   320,   352,   384,   416,   448,
    480,   512,   576,   640,   704,   768,   896,   1024,  1152,  1280,  1408,  1536,
    1792,  2048,  2304,  2688,  3072,  3200,  3456,  4096,  4864,  5376,  6144,  6528,
    6784,  6912,  8192,  9472,  9728,  10240, 10880, 12288, 13568, 14336, 16384, 18432,
    19072, 20480, 21760, 24576, 27264, 28672, 32768,
};

int go_span_class(int version, uint64_t size, bool has_pointers)
{
    int size_class = 0;

    if (!size ||
        (version >= 22 && size > (uint64_t)slot_sizes[ARRAY_SIZE(slot_sizes) - 1] - HEADER_SIZE))
        return -1;
    if (!has_pointers && size < GO_TINY_BLOCK)
        size = GO_TINY_BLOCK;
    if (version >= 22 && has_pointers && size > LARGEST_WITHOUT_HEADER)
        size += HEADER_SIZE;
    for (size_t i = 0; i < ARRAY_SIZE(slot_sizes); i++) {
        if (version < 16 && slot_sizes[i] == LATE_SIZE)
            continue;
        size_class++;
        /* Go 1.9 gave objects without pointers spans of their own. */
        if (size <= slot_sizes[i])
            return version >= 9 ? size_class << 1 | !has_pointers : size_class;
    }
    return -1;
}

int go_tiny_class(int version)
{
    return go_span_class(version, 1, false);
}

static bool is_runtime(const char *function)
{
    return strncmp(function, "runtime.", strlen("runtime.")) == 0 ||
           strncmp(function, "internal/runtime/", strlen("internal/runtime/")) == 0;
}

static struct size_key size_key_of(uint8_t class, const struct stack *stack)
{
    size_t i = 0;

    while (i + 1 < stack->depth && is_runtime(stack->frames[i]))
        i++;
    return (struct size_key){stack->depth ? stack->frames[i] : NULL, class};
}

int go_learn_size(struct go_state *go, uint8_t class, const struct allocation *allocation)
{
    struct size_key key = size_key_of(class, allocation->stack);
    struct sizes *sizes = table_put(&go->sizes, &key, sizeof(key), sizeof(*sizes));

    if (!sizes)
        return error_no_memory();
    sizes->objects += allocation->objects;
    sizes->bytes += allocation->bytes;
    return 0;
}

double go_learnt_size(const struct go_state *go, uint8_t class, const struct stack *stack,
                      double otherwise)
{
    struct size_key key = size_key_of(class, stack);
    const struct sizes *sizes = table_get(&go->sizes, &key, sizeof(key));

    return sizes ? sizes->bytes / sizes->objects : otherwise;
}
