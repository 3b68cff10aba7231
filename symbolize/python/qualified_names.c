#include "symbolize/python/qualified_names.h"

#include "compat/util/array.h"
#include "compat/util/clock.h"

enum {
    MAX_NAMES = 65536,
    MAX_OBJECTS = 16384, /* in one search */
    MAX_ITEMS = 4096,    /* in one tuple or dictionary */

    /* Offsets in 3.8 to 3.10. */
    TYPE_DICTIONARY = 264,
    DICTIONARY_KEYS = 32,
    TUPLE_ITEMS = 24,
    WRAPPED_OBJECT = 16,
    CODE_CONSTANTS = 56,
};

/* A module that was still being imported is worth another search after this long. */
#define SEARCH_PAUSE_NS NS_PER_SECOND
/* Only garbage takes this long. */
#define MAX_SEARCH_NS (2 * NS_PER_SECOND)

struct function_layout {
    int globals, code, closure, qualified_name;
};

struct search {
    struct qualified_names *names;
    struct python_heap *heap;
    uint64_t globals;
    struct table queue; /* of objects, as keys; so none is visited twice */
};

void qualified_names_clear(struct qualified_names *names)
{
    table_clear(&names->by_code);
    table_clear(&names->searched);
}

static bool qualifies(const char *name, const char *bare)
{
    const char *dot = name ? strrchr(name, '.') : NULL;

    return dot && bare && !strcmp(dot + 1, bare);
}

static void enqueue(struct search *search, uint64_t object)
{
    if (object && table_count(&search->queue) < MAX_OBJECTS)
        table_put(&search->queue, &object, sizeof(object), 0);
}

/* False if the name is not that of this code, as where functools.wraps has replaced it. */
static bool record(struct search *search, uint64_t code, uint64_t string)
{
    struct python_heap *heap = search->heap;
    const char *name = python_string(heap, string);

    if (!qualifies(name, python_string(heap, python_word(heap, code, heap->release->code.name))))
        return false;
    const char **known = table_put(&search->names->by_code, &code, sizeof(code), sizeof(*known));
    if (known)
        *known = name;
    return true;
}

static size_t read_tuple(struct python_heap *heap, uint64_t tuple, uint64_t items[MAX_ITEMS])
{
    uint64_t count = python_word(heap, tuple, OBJECT_SIZE);

    if (count > MAX_ITEMS)
        count = MAX_ITEMS;
    return process_read(heap->process, tuple + TUPLE_ITEMS, items, count * sizeof(*items)) ? 0
                                                                                           : count;
}

/* A keys object is a header, a table of indexes as wide as its size needs, and the entries. */
static void visit_dictionary(struct search *search, uint64_t dictionary)
{
    static struct {
        uint64_t hash, key, value;
    } entries[MAX_ITEMS];
    struct {
        uint64_t references, size, lookup, usable, count;
    } header;
    uint64_t keys = python_word(search->heap, dictionary, DICTIONARY_KEYS);

    if (process_read(search->heap->process, keys, &header, sizeof(header)))
        return;
    size_t width = header.size <= UINT8_MAX ? 1 : header.size <= UINT16_MAX ? 2 : 4;
    size_t count = header.count < MAX_ITEMS ? header.count : MAX_ITEMS;
    if (process_read(search->heap->process, keys + sizeof(header) + header.size * width, entries,
                     count * sizeof(*entries)))
        return;
    for (size_t i = 0; i < count; i++)
        enqueue(search, entries[i].value);
}

/* A decorator from another module keeps the function that it wraps in its closure. */
static void visit_function(struct search *search, uint64_t function)
{
    static const struct function_layout before_3_10 = {24, 16, 48, 104}, in_3_10 = {16, 48, 72, 40};
    struct python_heap *heap = search->heap;
    const struct function_layout *layout = heap->release->minor < 10 ? &before_3_10 : &in_3_10;
    uint64_t items[MAX_ITEMS];

    for (size_t i = read_tuple(heap, python_word(heap, function, layout->closure), items); i--;)
        enqueue(search, items[i]);
    if (python_word(heap, function, layout->globals) != search->globals)
        return;
    uint64_t code = python_word(heap, function, layout->code);
    record(search, code, python_word(heap, function, layout->qualified_name));
    enqueue(search, code);
}

/*
 * The code of a nested function is a constant of the outer one, and the next constant is its
 * qualified name. A second function of that name, such as a lambda, shares the first one's.
 */
static void visit_code(struct search *search, uint64_t code)
{
    struct python_heap *heap = search->heap;
    uint64_t items[MAX_ITEMS], names[4] = {0};
    size_t count = read_tuple(heap, python_word(heap, code, CODE_CONSTANTS), items), found = 0;

    for (size_t i = 0; i < count && table_count(&search->queue) < MAX_OBJECTS; i++) {
        if (python_kind(heap, items[i]) != OBJECT_CODE)
            continue;
        enqueue(search, items[i]);
        if (i + 1 < count && record(search, items[i], items[i + 1])) {
            names[found++ % ARRAY_SIZE(names)] = items[i + 1];
            continue;
        }
        for (size_t j = 0; j < ARRAY_SIZE(names) && names[j]; j++)
            record(search, items[i], names[j]);
    }
}

static void search_module(struct qualified_names *names, struct python_heap *heap, uint64_t globals)
{
    struct search search = {.names = names, .heap = heap, .globals = globals};
    uint64_t end_ns = clock_now_ns() + MAX_SEARCH_NS;

    visit_dictionary(&search, globals);
    for (void *item = table_first(&search.queue); item && clock_now_ns() < end_ns;
         item = table_next(item)) {
        uint64_t object = *(const uint64_t *)table_key(item, NULL);
        enum object_kind kind = python_kind(heap, object);

        if (kind == OBJECT_FUNCTION)
            visit_function(&search, object);
        else if (kind == OBJECT_CODE)
            visit_code(&search, object);
        else if (kind == OBJECT_CLASS)
            visit_dictionary(&search, python_word(heap, object, TYPE_DICTIONARY));
        else if (kind == OBJECT_WRAPPER)
            enqueue(&search, python_word(heap, object, WRAPPED_OBJECT));
    }
    table_clear(&search.queue);
}

static const char *look_up(const struct qualified_names *names, uint64_t code, const char *bare)
{
    const char **known = table_get(&names->by_code, &code, sizeof(code));

    return known && qualifies(*known, bare) ? *known : bare;
}

const char *qualified_name(struct qualified_names *names, struct python_heap *heap,
                           uint64_t globals, uint64_t code, const char *bare)
{
    if (table_count(&names->by_code) + table_count(&names->searched) > MAX_NAMES)
        qualified_names_clear(names);

    uint64_t *searched_ns =
        table_put(&names->searched, &globals, sizeof(globals), sizeof(*searched_ns));
    if (searched_ns && look_up(names, code, bare) == bare &&
        (!*searched_ns || clock_now_ns() - *searched_ns > SEARCH_PAUSE_NS)) {
        search_module(names, heap, globals);
        *searched_ns = clock_now_ns();
    }
    return look_up(names, code, bare);
}
