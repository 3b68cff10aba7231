/*
 * A function's own pointer to its code is no help: after on-stack replacement or deoptimisation, it
 * is other code that runs. But instructions lie in a heap object, whose header comes before them on
 * the same page, so that header is searched for.
 */
#include "symbolize/node/code.h"

#include <stdlib.h>
#include <sys/param.h>

#include "compat/util/array.h"
#include "symbolize/node/x86_maglev.h"
#include "symbolize/unwind/name_cache.h"

enum {
    HEAP_PAGE_BYTES = 256 << 10,
    STREAM_ALIGNMENT = 16,
    SEARCH_BYTES = 4096,
    MAX_INLINED = 64,
    KIND_MASK = 15,
    /* The kinds are numbered in one order, but releases add to it. */
    REGEXP_KIND = 3,
    LAST_MAJOR_WITH_FIXED_KIND = 11,
    KINDS_FROM_REGEXP_TO_INTERPRETED = 6,
    INLINING_ENTRY_BYTES = 16,
    STREAM_RELOCATIONS = 16,
    FIRST_MAJOR_WITH_MAGLEV = 12,
    MAX_MAGLEV_BYTES = 1 << 20,
};

/* The room of dead code is used again, so an entry is checked after this long. */
#define ENTRY_LIFE_NS (50 * NS_PER_MS)

void v8_codes_clear(struct v8_codes *codes)
{
    v8_functions_clear(&codes->functions);
    table_clear(&codes->by_address);
}

static bool is_stream_map(struct v8_codes *codes, uint64_t word, uint64_t address)
{
    const struct v8_heap *heap = &codes->functions.heap;

    if (codes->stream_map && word == codes->stream_map)
        return true;
    /* Worker threads may have maps of their own. Few instructions look like a pointer. */
    if (word % V8_WORD != 1 || word >> 47 || word < UINT32_MAX ||
        v8_type(heap, address + 1) != heap->release->stream_type)
        return false;
    codes->stream_map = word;
    return true;
}

/* The nearest object with instructions before the address; or 0. */
static uint64_t find_stream(struct v8_codes *codes, uint64_t address)
{
    uint64_t words[SEARCH_BYTES / V8_WORD];

    for (uint64_t block = address - address % SEARCH_BYTES;; block -= SEARCH_BYTES) {
        if (process_read(codes->functions.heap.process, block, words, sizeof(words)))
            return 0;
        for (size_t at = SEARCH_BYTES; at;) {
            at -= STREAM_ALIGNMENT;
            if (block + at <= address && is_stream_map(codes, words[at / V8_WORD], block + at))
                return block + at + 1;
        }
        if (block % HEAP_PAGE_BYTES == 0)
            return 0;
    }
}

/* A field that differs between any two pieces of code that have had this place. */
static uint64_t identity_of(const struct v8_heap *heap, uint64_t stream)
{
    const struct v8_known *known = &heap->release->known;

    return v8_field(heap, stream, known->stream_code ?: known->code_deoptimization);
}

static uint64_t outer_function(const struct v8_heap *heap, uint64_t deoptimization)
{
    uint64_t outer = v8_element(heap, deoptimization, heap->release->known.inlining_outer);

    /* Some releases put it in a wrapper. */
    return v8_type(heap, outer) == heap->release->shared_type ? outer
                                                              : v8_field(heap, outer, V8_WORD);
}

/* Each inlined call has an entry: the position of the call, and the literal that is its callee. */
static size_t expand_inlining(struct v8_functions *functions, uint64_t deoptimization,
                              uint64_t outer, struct v8_position position,
                              struct frame frames[MAX_INLINED])
{
    const struct v8_heap *heap = &functions->heap;
    const struct v8_known *known = &heap->release->known;
    uint64_t literals = v8_element(heap, deoptimization, known->inlining_literals);
    uint64_t calls = v8_element(heap, deoptimization, known->inlining_positions);
    size_t depth = 0;

    for (; position.inlining != V8_NOT_INLINED && depth + 1 < MAX_INLINED; depth++) {
        int entry = V8_ARRAY_DATA + position.inlining * INLINING_ENTRY_BYTES;
        int32_t literal = (int32_t)v8_field(heap, calls, entry + V8_WORD);
        uint64_t callee = literal < 0 ? outer : v8_untag(v8_element(heap, literals, literal)) + 1;

        if (!v8_function_frame(functions, callee, position.offset, &frames[depth]))
            return 0;
        position = v8_position_of(v8_field(heap, calls, entry));
    }
    return v8_function_frame(functions, outer, position.offset, &frames[depth]) ? depth + 1 : 0;
}

static int32_t baseline_source(struct v8_functions *functions, uint64_t bytecodes,
                               const uint8_t *table, size_t size, uint64_t offset)
{
    const struct v8_release *release = functions->heap.release;
    size_t count;
    uint8_t *bytes = v8_bytes(&functions->heap, bytecodes, release->bytecode_data, &count);
    int64_t at = v8_baseline_bytecode_at(release, table, size, bytes, count, offset);

    free(bytes);
    return at < 0 ? -1 : v8_bytecode_source(functions, bytecodes, at);
}

static struct v8_position maglev_position(const struct v8_heap *heap, uint64_t stream,
                                          uint64_t object, const uint8_t *table, size_t table_size,
                                          size_t offset, bool is_return)
{
    const struct v8_known *known = &heap->release->known;
    uint64_t deoptimization = v8_field(heap, object, known->code_deoptimization);
    /* The size of the instructions, and then that of the tables that follow them. */
    uint64_t sizes = v8_field(heap, object, known->code_size);
    struct v8_maglev_code code = {
        .instruction_size = (uint32_t)sizes,
        .size = (uint32_t)sizes + (sizes >> 32),
        .positions = table,
        .position_size = table_size,
        .first_exit = v8_integer(v8_element(heap, deoptimization, known->first_exit))};
    uint8_t *body = code.size <= MAX_MAGLEV_BYTES ? malloc(code.size) : NULL;
    uint8_t *relocations = v8_bytes(heap, v8_field(heap, stream, STREAM_RELOCATIONS), V8_ARRAY_DATA,
                                    &code.relocation_size);

    if (!body ||
        process_read(heap->process, v8_untag(stream) + known->stream_header, body, code.size))
        code.size = 0;
    code.body = body;
    code.relocations = relocations;

    struct v8_position position = v8_maglev_position(heap->release, &code, offset, is_return);
    free(relocations);
    free(body);
    return position;
}

static void read_code(struct v8_codes *codes, uint64_t address, bool is_return,
                      struct v8_code *code, struct frame frames[MAX_INLINED])
{
    struct v8_functions *functions = &codes->functions;
    const struct v8_heap *heap = &functions->heap;
    const struct v8_release *release = heap->release;
    const struct v8_known *known = &release->known;
    uint64_t stream = find_stream(codes, address);
    uint64_t object = known->stream_code ? v8_field(heap, stream, known->stream_code) : stream;
    uint64_t offset = address - v8_untag(stream) - known->stream_header;
    int kind = (int)(v8_field(heap, object, known->code_flags) & KIND_MASK);

    if (offset >= (uint32_t)v8_field(heap, object, known->code_size))
        return;
    codes->lowest = codes->lowest ? MIN(codes->lowest, address) : address;
    codes->highest = MAX(codes->highest, address);
    code->stream = stream;
    code->identity = identity_of(heap, stream);
    if (kind == (known->major > LAST_MAJOR_WITH_FIXED_KIND
                     ? release->interpreted_kind - KINDS_FROM_REGEXP_TO_INTERPRETED
                     : REGEXP_KIND))
        code->kind = V8_CODE_REGEXP;
    if (kind < release->baseline_kind)
        return;

    size_t size;
    uint64_t data = v8_field(heap, object, known->code_deoptimization);
    uint8_t *table =
        v8_bytes(heap, v8_field(heap, object, known->code_positions), V8_ARRAY_DATA, &size);
    if (kind == release->baseline_kind) {
        code->kind = V8_CODE_BASELINE;
        code->source_offset = baseline_source(functions, data, table, size, offset);
    } else {
        struct v8_position position =
            kind == release->baseline_kind + 1 && known->major >= FIRST_MAJOR_WITH_MAGLEV
                ? maglev_position(heap, stream, object, table, size, offset + is_return, is_return)
                : v8_position_at(release, table, size, (int64_t)offset);

        code->shared = outer_function(heap, data);
        code->depth = expand_inlining(functions, data, code->shared, position, frames);
        code->kind = code->depth ? V8_CODE_OPTIMISED : V8_CODE_NONE;
    }
    free(table);
}

bool v8_may_be_code(const struct v8_codes *codes, uint64_t address)
{
    return address / HEAP_PAGE_BYTES >= codes->lowest / HEAP_PAGE_BYTES &&
           address / HEAP_PAGE_BYTES <= codes->highest / HEAP_PAGE_BYTES && codes->lowest;
}

const struct v8_code *v8_code_at(struct v8_codes *codes, uint64_t ip, bool is_return)
{
    static const struct v8_code none;
    uint64_t address = ip - is_return;
    struct v8_code *known = table_get(&codes->by_address, &address, sizeof(address));
    uint64_t now_ns = clock_coarse_ns();

    if (known &&
        now_ns - known->checked_ns < (known->stream ? ENTRY_LIFE_NS : NAME_CACHE_LIFETIME_NS))
        return known;
    if (known) {
        known->checked_ns = now_ns;
        if (known->kind && known->identity == identity_of(&codes->functions.heap, known->stream))
            return known;
    }

    struct frame frames[MAX_INLINED] = {0};
    struct v8_code fresh = {.checked_ns = now_ns};
    read_code(codes, address, is_return, &fresh, frames);
    /* Code that has gone keeps its names: the sample is older than that. */
    if (known && !fresh.kind)
        return known;
    if (known)
        table_remove(&codes->by_address, known);
    if (table_count(&codes->by_address) >= NAME_CACHE_MAX_ENTRIES)
        table_clear(&codes->by_address);
    known = table_put(&codes->by_address, &address, sizeof(address),
                      sizeof(fresh) + fresh.depth * sizeof(*frames));
    if (!known)
        return &none;
    *known = fresh;
    memcpy(known->frames, frames, fresh.depth * sizeof(*frames));
    return known;
}
