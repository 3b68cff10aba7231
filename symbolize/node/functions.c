#include "symbolize/node/functions.h"

#include <stdlib.h>

#include "compat/util/text.h"
#include "symbolize/node/source.h"
#include "symbolize/unwind/name_cache.h"

enum {
    MAX_SOURCE_CHARACTERS = 32 << 20,
    MAX_SCRIPTS = 16384,
    MAX_INDEXED_LINES = 4 << 20,
    /* From so many locals on, a ScopeInfo keeps their names in one hash table. */
    MANY_LOCALS = 75,
    MAX_LOCALS = 1 << 20,
};

/* The collector moves a script, so it is known by these. Each worker thread has ids of its own. */
struct script_key {
    const char *file;
    uint64_t id;
};

struct script {
    struct source_index index;
    int32_t first_line;
    bool is_indexed;
};

struct function {
    uint64_t expires_ns;
    const char *name;
    struct script_key script;
};

struct source_offset {
    uint64_t expires_ns;
    int32_t offset;
};

static void forget_scripts(struct v8_functions *functions)
{
    for (struct script *each = table_first(&functions->scripts); each; each = table_next(each))
        source_index_clear(&each->index);
    table_clear(&functions->scripts);
    functions->indexed_lines = 0;
}

void v8_functions_clear(struct v8_functions *functions)
{
    forget_scripts(functions);
    table_clear(&functions->names);
    table_clear(&functions->lines);
}

static const char *file_of(const struct v8_heap *heap, uint64_t script)
{
    static const char SCHEME[] = "file://";
    const char *name = v8_text(heap, v8_field(heap, script, V8_SCRIPT_NAME)) ?: "[eval]";

    return text_format("%s", name + (strncmp(name, SCHEME, strlen(SCHEME)) ? 0 : strlen(SCHEME)));
}

/* NULL for one of V8's own functions, which has no script. */
static const struct script *index_script(struct v8_functions *functions, uint64_t shared,
                                         struct script_key *key)
{
    const struct v8_heap *heap = &functions->heap;
    uint64_t object = v8_field(heap, shared, heap->release->known.shared_script);

    if (v8_type(heap, object) != heap->release->script_type)
        return NULL;
    *key = (struct script_key){file_of(heap, object), v8_field(heap, object, V8_SCRIPT_ID)};

    struct script *script = table_get(&functions->scripts, key, sizeof(*key));
    if (script)
        return script;
    if (table_count(&functions->scripts) >= MAX_SCRIPTS ||
        functions->indexed_lines >= MAX_INDEXED_LINES)
        forget_scripts(functions);
    if (!(script = table_put(&functions->scripts, key, sizeof(*key), sizeof(*script))))
        return NULL;

    size_t length;
    uint16_t *text = v8_characters(heap, v8_field(heap, object, V8_SCRIPT_SOURCE),
                                   MAX_SOURCE_CHARACTERS, &length);
    script->is_indexed = text && source_index_build(&script->index, text, length);
    script->first_line = v8_integer(v8_field(heap, object, V8_SCRIPT_FIRST_LINE));
    functions->indexed_lines += script->index.line_count + script->index.range_count;
    free(text);
    return script;
}

/*
 * A compiled function keeps its name in its ScopeInfo. After the names and details of the locals
 * come the name, a slot's number, and the name that the parser inferred, such as "exports.load".
 */
static const char *read_scope(const struct v8_heap *heap, uint64_t scope, bool *inferred,
                              int32_t *start)
{
    const struct v8_release *release = heap->release;
    int locals = v8_integer(v8_field(heap, scope, V8_SCOPE_LOCAL_COUNT));

    if (locals < 0 || locals > MAX_LOCALS)
        return NULL;

    int at =
        V8_WORD * (1 + release->scope_first_local + (locals < MANY_LOCALS ? locals : 1) + locals);
    const char *name = v8_text(heap, v8_field(heap, scope, at));
    *start = v8_integer(v8_field(heap, scope,
                                 release->known.range_comes_first ? V8_SCOPE_LOCAL_COUNT + V8_WORD
                                                                  : at + 3 * V8_WORD));
    *inferred = !name;
    return name ?: v8_text(heap, v8_field(heap, scope, at + 2 * V8_WORD));
}

static bool read_function(struct v8_functions *functions, uint64_t shared,
                          struct function *function)
{
    const struct v8_heap *heap = &functions->heap;
    struct script_key key = {0};
    bool inferred = false;
    int32_t start = -1;

    if (v8_type(heap, shared) != heap->release->shared_type)
        return false;

    uint64_t name_or_scope = v8_field(heap, shared, heap->release->known.shared_name);
    const char *name = v8_type(heap, name_or_scope) == heap->release->scope_type
                           ? read_scope(heap, name_or_scope, &inferred, &start)
                           : v8_text(heap, name_or_scope);
    const struct script *script = index_script(functions, shared, &key);
    const char *class_name =
        script && start > 0 && name && !inferred ? source_class(&script->index, start) : NULL;

    function->script = key;
    function->name = !class_name          ? text_format("%s", name ?: "<anonymous>")
                     : name == class_name ? text_format("%s.constructor", class_name)
                                          : text_format("%s.%s", class_name, name);
    return true;
}

static void *cache_entry(struct table *cache, const void *key, size_t key_size, size_t size)
{
    if (table_count(cache) >= NAME_CACHE_MAX_ENTRIES)
        table_clear(cache);
    return table_put(cache, key, key_size, size);
}

bool v8_function_frame(struct v8_functions *functions, uint64_t shared, int32_t offset,
                       struct frame *frame)
{
    struct function *function =
        cache_entry(&functions->names, &shared, sizeof(shared), sizeof(*function));
    uint64_t now_ns = clock_coarse_ns();

    /* What can no longer be read keeps its name: the sample is older than that. */
    if (function && now_ns >= function->expires_ns && read_function(functions, shared, function))
        function->expires_ns = now_ns + NAME_CACHE_LIFETIME_NS;
    if (!function || !function->name)
        return false;

    const struct script *script =
        table_get(&functions->scripts, &function->script, sizeof(function->script));
    frame->kind = FRAME_SCRIPT;
    frame->name = function->name;
    frame->file = function->script.file;
    frame->line = script && script->is_indexed && offset >= 0
                      ? (uint32_t)script->first_line + source_line(&script->index, offset)
                      : 0;
    return true;
}

int32_t v8_bytecode_source(struct v8_functions *functions, uint64_t bytecodes, int64_t offset)
{
    const struct v8_heap *heap = &functions->heap;
    const uint64_t key[] = {bytecodes, offset};
    struct source_offset *known = cache_entry(&functions->lines, key, sizeof(key), sizeof(*known));
    uint64_t now_ns = clock_coarse_ns();
    size_t size;

    if (known && now_ns < known->expires_ns)
        return known->offset;
    if (!known || v8_type(heap, bytecodes) != heap->release->bytecode_type)
        return known && known->expires_ns ? known->offset : -1;

    uint8_t *table =
        v8_bytes(heap, v8_field(heap, bytecodes, heap->release->known.bytecode_positions),
                 V8_ARRAY_DATA, &size);
    known->offset = v8_position_at(heap->release, table, size, offset).offset;
    known->expires_ns = now_ns + NAME_CACHE_LIFETIME_NS;
    free(table);
    return known->offset;
}
