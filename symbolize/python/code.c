#include "symbolize/python/code.h"

#include <stdlib.h>

#include "compat/util/clock.h"
#include "symbolize/python/lines.h"

enum {
    MAX_CACHE_BYTES = 8 << 20,
    MAX_LINE_TABLE_BYTES = 1 << 20,
    /*
     * A program that compiles code in a loop can get all the same addresses for another name. So
     * the name is read again whenever the entry's age has grown by this share.
     */
    RECHECK_SHARE = 16,
};

struct code {
    const char *name, *own_name, *file; /* own_name is as the object has it */
    uint8_t *line_table;                /* or NULL */
    size_t line_table_size;
    uint64_t last_offset; /* the outer frames of a stack stay where they are */
    uint32_t last_line;
    uint64_t loaded_ns, recheck_ns;
};

static void forget(struct code_cache *cache, struct code *code)
{
    cache->bytes -= sizeof(*code) + code->line_table_size;
    free(code->line_table);
    table_remove(&cache->entries, code);
}

void code_cache_clear(struct code_cache *cache)
{
    for (struct code *code; (code = table_first(&cache->entries));)
        forget(cache, code);
    qualified_names_clear(&cache->qualified);
}

/* A capture is named some time after the hit, when its code may have been freed. */
static bool still_exists(struct python_heap *heap, const struct code_identity *identity)
{
    const struct python_release *release = heap->release;
    uint64_t address = identity->address;
    /* A free block starts with a pointer or 0. From 3.14 a count has flags in its top 16 bits. */
    uint64_t references = python_word(heap, address, 0);

    return references && references % (1ULL << 48) <= UINT32_MAX &&
           python_kind(heap, address) == OBJECT_CODE &&
           python_word(heap, address, release->code.name) == identity->name &&
           python_word(heap, address, release->code.file) == identity->file &&
           (uint32_t)python_word(heap, address, release->code.first_line) == identity->first_line;
}

static struct code *load(struct code_cache *cache, struct python_heap *heap,
                         const struct code_identity *identity, uint64_t globals)
{
    if (!still_exists(heap, identity))
        return NULL;
    const char *name = python_string(heap, identity->name);
    if (!name)
        return NULL;
    while (cache->bytes > MAX_CACHE_BYTES)
        forget(cache, table_first(&cache->entries));

    struct code *code = table_put(&cache->entries, identity, sizeof(*identity), sizeof(*code));
    if (!code)
        return NULL;
    code->name = code->own_name = name;
    if (heap->release->minor < 11)
        code->name = qualified_name(&cache->qualified, heap, globals, identity->address, name);
    code->file = python_string(heap, identity->file);
    code->line_table =
        python_bytes(heap, python_word(heap, identity->address, heap->release->code.line_table),
                     MAX_LINE_TABLE_BYTES, &code->line_table_size);
    code->loaded_ns = clock_now_ns();
    cache->bytes += sizeof(*code) + code->line_table_size;
    return code;
}

/* What can no longer be read keeps the name that it had. */
static bool is_renamed(struct python_heap *heap, const struct code_identity *identity,
                       struct code *code)
{
    uint64_t now_ns = clock_now_ns();

    if (now_ns < code->recheck_ns)
        return false;
    code->recheck_ns = now_ns + (now_ns - code->loaded_ns) / RECHECK_SHARE;

    const char *name = python_string(heap, identity->name);
    return name && name != code->own_name && still_exists(heap, identity);
}

bool code_cache_describe(struct code_cache *cache, struct python_heap *heap,
                         const struct code_identity *identity, uint64_t globals, uint64_t offset,
                         struct script_frame *frame)
{
    struct code *code = table_get(&cache->entries, identity, sizeof(*identity));

    if (code && is_renamed(heap, identity, code)) {
        forget(cache, code);
        code = NULL;
    }
    if (!code && !(code = load(cache, heap, identity, globals)))
        return false;
    if (code->line_table && (!code->last_line || offset != code->last_offset)) {
        code->last_offset = offset;
        code->last_line =
            identity->first_line + python_line_offset(heap->release->minor, code->line_table,
                                                      code->line_table_size, offset);
    }
    frame->name = code->name;
    frame->file = code->file;
    frame->line = code->last_line;
    return true;
}
