/* The names of Java's methods and classes. */
#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "symbolize/java/hotspot_vm.h"

/* An unloaded class's memory is used again, so names are read anew after this long. */
#define NAME_LIFE_NS (250 * NS_PER_MS)
#define MAX_NAME 1024
#define PRELOAD_NS (100 * NS_PER_MS)

struct cached_name {
    uint64_t read_ns;
    const char *name;
    int32_t layout; /* of a class */
};

typedef void (*name_reader)(struct hotspot *jvm, uint64_t address, struct cached_name *entry);

/* Returns the length, or 0 if this is no name. */
static size_t read_symbol(struct hotspot *jvm, uint64_t symbol, char text[MAX_NAME])
{
    size_t length = hotspot_read(jvm, symbol, jvm->layout.symbol_length, 2);

    if (length > MAX_NAME)
        length = MAX_NAME;
    if (!length || jvm->layout.symbol_body == HOTSPOT_MISSING ||
        process_read(jvm->process, symbol + jvm->layout.symbol_body, text, length))
        return 0;
    /* Java's modified UTF-8 has no zero bytes; most other memory does. */
    return memchr(text, 0, length) ? 0 : length;
}

/* A hidden class, such as a lambda's, has its address in its name, which differs in every run. */
static size_t drop_address(char *text, size_t length)
{
    char *mark = length ? memmem(text + 1, length - 1, "+0x", 3) : NULL;

    if (!mark)
        return length;
    if (text[length - 1] == ';')
        *mark++ = ';';
    return mark - text;
}

static size_t read_class_name(struct hotspot *jvm, uint64_t klass, char text[MAX_NAME])
{
    uint64_t symbol = hotspot_read(jvm, klass, jvm->layout.klass_name, 8);

    return drop_address(text, read_symbol(jvm, symbol, text));
}

const char *hotspot_plain_name(const char *class_name)
{
    char text[MAX_NAME];
    size_t length = strnlen(class_name, sizeof(text));
    size_t plain = drop_address(memcpy(text, class_name, length), length);

    return plain < length ? text_intern_name(text, plain) : class_name;
}

static void read_class(struct hotspot *jvm, uint64_t klass, struct cached_name *entry)
{
    char text[MAX_NAME];

    entry->layout = (int32_t)hotspot_read(jvm, klass, jvm->layout.klass_layout, 4);
    size_t length = read_class_name(jvm, klass, text);
    entry->name = length ? text_intern_name(text, length) : NULL;
}

const char *hotspot_constant(struct hotspot *jvm, uint64_t pool, uint64_t index)
{
    char text[MAX_NAME];
    uint64_t symbol = index ? hotspot_read(jvm, pool, jvm->layout.pool_size + index * 8, 8) : 0;
    size_t length = read_symbol(jvm, symbol, text);

    return length ? text_intern_name(text, length) : NULL;
}

static void read_method(struct hotspot *jvm, uint64_t method, struct cached_name *entry)
{
    const struct hotspot_layout *layout = &jvm->layout;
    uint64_t constant = hotspot_read(jvm, method, layout->method_const, 8);
    uint64_t pool = hotspot_read(jvm, constant, layout->const_pool, 8);
    uint64_t index = hotspot_read(jvm, constant, layout->const_name_index, 2);
    uint64_t symbol = hotspot_read(jvm, pool, layout->pool_size + index * 8, 8);
    char text[2 * MAX_NAME + 1];

    size_t dot = read_class_name(jvm, hotspot_read(jvm, pool, layout->pool_holder, 8), text);
    size_t length = dot && index ? read_symbol(jvm, symbol, text + dot + 1) : 0;
    text[dot] = '.';
    entry->name = length ? text_intern_name(text, dot + 1 + length) : NULL;
}

/* What can no longer be read keeps the name that it had. */
static struct cached_name look_up(struct hotspot *jvm, struct table *cache, uint64_t address,
                                  name_reader reader)
{
    struct cached_name *known = table_get(cache, &address, sizeof(address));
    struct cached_name fresh = {.read_ns = clock_coarse_ns()};

    if (known && fresh.read_ns - known->read_ns < NAME_LIFE_NS)
        return *known;
    reader(jvm, address, &fresh);
    if (known && !fresh.name) {
        known->read_ns = fresh.read_ns;
        return *known;
    }
    if (fresh.name && (known || (known = hotspot_cache_put(cache, address, sizeof(*known)))))
        *known = fresh;
    return fresh;
}

const char *hotspot_unknown_method(struct hotspot *jvm)
{
    jvm->unnamed++;
    return text_format("[unknown Java method]");
}

const char *hotspot_method_name(struct hotspot *jvm, uint64_t method)
{
    const char *name = look_up(jvm, &jvm->methods, method, read_method).name;

    return name ? name : hotspot_unknown_method(jvm);
}

const char *hotspot_class_at(struct hotspot *jvm, uint64_t klass, int32_t *layout)
{
    struct cached_name class = look_up(jvm, &jvm->classes, klass, read_class);

    *layout = class.layout;
    return class.name;
}

const char *hotspot_class_name(struct hotspot *jvm, uint64_t klass)
{
    const char *name =
        hotspot_load_layout(jvm) ? look_up(jvm, &jvm->classes, klass, read_class).name : NULL;

    jvm->unnamed += !name;
    return name;
}

static void preload_class(struct hotspot *jvm, uint64_t klass, uint64_t deadline_ns)
{
    const struct hotspot_layout *layout = &jvm->layout;

    /* An array class has no methods. */
    if (look_up(jvm, &jvm->classes, klass, read_class).layout <= 0 ||
        layout->methods_data == HOTSPOT_MISSING)
        return;
    uint64_t methods = hotspot_read(jvm, klass, layout->klass_methods, 8);
    uint64_t count = hotspot_read(jvm, methods, 0, 2);
    for (uint64_t i = 0; i < count && clock_now_ns() < deadline_ns; i++) {
        uint64_t method = hotspot_read(jvm, methods, layout->methods_data + i * 8, 8);

        look_up(jvm, &jvm->methods, method, read_method);
    }
}

/* The newest loader comes first, and so does its newest class. The deadline also ends a cycle. */
void hotspot_preload_names(struct hotspot *jvm)
{
    const struct hotspot_layout *layout = &jvm->layout;
    bool is_first = !jvm->preloaded;

    jvm->preloaded = true;
    if (!is_first || !hotspot_frames_readable(jvm))
        return;
    uint64_t deadline_ns = clock_now_ns() + PRELOAD_NS;
    uint64_t loader = hotspot_read_static(jvm, layout->loaders, 8);
    /* With a second loader, Java code has run. */
    if (hotspot_read(jvm, loader, layout->loader_next, 8) && hotspot_load_heap_format(jvm))
        hotspot_contains(jvm, jvm->code_low);
    while (loader && clock_now_ns() < deadline_ns) {
        uint64_t klass = hotspot_read(jvm, loader, layout->loader_classes, 8);

        while (klass && clock_now_ns() < deadline_ns) {
            preload_class(jvm, klass, deadline_ns);
            klass = hotspot_read(jvm, klass, layout->klass_next, 8);
        }
        loader = hotspot_read(jvm, loader, layout->loader_next, 8);
    }
}
