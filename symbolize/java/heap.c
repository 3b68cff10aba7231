/* Objects in the Java heap: their classes and sizes, from their headers. */
#include <sys/param.h>

#include "symbolize/java/hotspot_vm.h"

#define HEADER_BYTES (HOTSPOT_HEADER_WORDS * sizeof(uint64_t))
/* With compact object headers, the class is in the high bits of the mark word. */
#define COMPACT_CLASS_SHIFT 42
#define CHUNK_BYTES 16384
#define MAX_RUN_BYTES (1 << 20)
#define RECENT_CLASSES 61

/* Spares a walk over thousands of objects as many look-ups. */
struct recent_class {
    uint64_t klass;
    const char *name;
    int32_t layout;
};

bool hotspot_load_heap_format(struct hotspot *jvm)
{
    if (!jvm->has_heap_format && hotspot_load_layout(jvm)) {
        jvm->narrow_klasses = hotspot_read_variable(jvm, "UseCompressedClassPointers", 1);
        jvm->compact_headers = hotspot_read_variable(jvm, "UseCompactObjectHeaders", 1);
        jvm->narrow_klass_base = hotspot_read_static(jvm, jvm->layout.narrow_klass_base, 8);
        jvm->narrow_klass_shift = hotspot_read_static(jvm, jvm->layout.narrow_klass_shift, 4) % 32;
        jvm->object_alignment = hotspot_read_variable(jvm, "ObjectAlignmentInBytes", 4);
        jvm->has_heap_format = jvm->object_alignment;
    }
    return jvm->has_heap_format;
}

/*
 * An instance's layout is its size, with bit 0 set if only the runtime can allocate it. An array's
 * is negative, with the header's size in byte 2 and the logarithm of an element's in byte 0.
 */
static uint64_t object_size(const struct hotspot *jvm, int32_t layout, uint32_t length)
{
    if (layout >= 0)
        return layout & 1 ? 0 : layout;

    uint64_t size = ((uint32_t)layout >> 16 & 0xff) + ((uint64_t)length << (layout & 3));
    return (size + jvm->object_alignment - 1) / jvm->object_alignment * jvm->object_alignment;
}

static bool read_header(struct hotspot *jvm, struct recent_class recent[RECENT_CLASSES],
                        const uint64_t words[HOTSPOT_HEADER_WORDS], struct hotspot_object *object)
{
    uint64_t klass = words[1];
    uint32_t length = words[2];

    if (!hotspot_load_heap_format(jvm))
        return false;
    if (jvm->narrow_klasses) {
        klass = jvm->compact_headers ? words[0] >> COMPACT_CLASS_SHIFT : (uint32_t)words[1];
        klass = jvm->narrow_klass_base + (klass << jvm->narrow_klass_shift);
        length = jvm->compact_headers ? words[1] : words[1] >> 32;
    }

    struct recent_class *class = &recent[klass % RECENT_CLASSES];
    if (class->klass != klass) {
        class->klass = klass;
        class->name = hotspot_class_at(jvm, klass, &class->layout);
    }
    *object = (struct hotspot_object){class->name, object_size(jvm, class->layout, length)};
    return class->name;
}

bool hotspot_object_of(struct hotspot *jvm, const uint64_t words[HOTSPOT_HEADER_WORDS],
                       struct hotspot_object *object)
{
    struct recent_class recent[RECENT_CLASSES] = {0};
    bool known = read_header(jvm, recent, words, object);

    jvm->unnamed += !known;
    return known;
}

uint64_t hotspot_walk_objects(struct hotspot *jvm, uint64_t start, uint64_t size,
                              hotspot_object_fn visit, void *context)
{
    struct recent_class recent[RECENT_CLASSES] = {0};
    uint8_t chunk[CHUNK_BYTES];
    uint64_t chunk_at = 0, chunk_end = 0, at = 0;

    while (at + HEADER_BYTES <= size) {
        struct hotspot_object object;
        uint64_t words[HOTSPOT_HEADER_WORDS];

        if (at + HEADER_BYTES > chunk_end) {
            chunk_at = at;
            chunk_end = MIN(at + sizeof(chunk), size);
            if (process_read(jvm->process, start + at, chunk, chunk_end - at))
                break;
        }
        memcpy(words, chunk + (at - chunk_at), sizeof(words));
        if (!read_header(jvm, recent, words, &object) || !object.size ||
            !visit(context, &object, at))
            break;
        at += object.size;
    }
    return at;
}

struct run_list {
    struct hotspot_run *runs;
    size_t count, capacity;
};

static bool add_to_runs(void *context, const struct hotspot_object *object, uint64_t offset)
{
    struct run_list *list = context;

    if (offset >= MAX_RUN_BYTES)
        return false;
    if (!list->count || !hotspot_objects_alike(&list->runs[list->count - 1].object, object)) {
        if (list->count == list->capacity)
            return false;
        list->runs[list->count++] = (struct hotspot_run){.object = *object};
    }
    list->runs[list->count - 1].count++;
    return true;
}

size_t hotspot_read_objects(struct hotspot *jvm, uint64_t start, uint64_t size,
                            struct hotspot_run *runs, size_t capacity)
{
    struct run_list list = {runs, 0, capacity};

    hotspot_walk_objects(jvm, start, size, add_to_runs, &list);
    return list.count;
}
