/* The code cache: from an address to the blob that holds it, and to its methods. */
#include "compat/util/clock.h"
#include "symbolize/java/hotspot_vm.h"

/* A flushed method's room is used again, so an entry is checked after this long. */
#define ENTRY_LIFE_NS (50 * NS_PER_MS)
#define MAX_HEAPS 8
#define MAX_SEGMENT_HOPS 4096
#define MAX_FRAME_WORDS 65536
#define FREE_SEGMENT 0xff

/* A byte for each segment tells how far back its block begins, perhaps in several hops. */
static uint64_t find_block(struct hotspot *jvm, uint64_t heap, uint64_t low, uint64_t pc)
{
    const struct hotspot_layout *layout = &jvm->layout;
    uint64_t map = hotspot_read(jvm, heap + layout->heap_segments, layout->space_low, 8);
    uint64_t shift = hotspot_read(jvm, heap, layout->heap_segment_shift, 4) % 32;
    uint64_t segment = (pc - low) >> shift;

    for (int hops = 0; hops < MAX_SEGMENT_HOPS; hops++) {
        uint8_t back;

        if (process_read(jvm->process, map + segment, &back, 1) || back == FREE_SEGMENT ||
            back > segment)
            break;
        if (!back)
            return low + (segment << shift);
        segment -= back;
    }
    return 0;
}

static uint64_t find_blob(struct hotspot *jvm, uint64_t pc)
{
    const struct hotspot_layout *layout = &jvm->layout;
    uint64_t count = 1, heaps = layout->only_heap;

    if (heaps == HOTSPOT_MISSING) {
        uint64_t array = hotspot_read_static(jvm, layout->code_heaps, 8);

        count = hotspot_read(jvm, array, layout->array_length, 4);
        heaps = hotspot_read(jvm, array, layout->array_data, 8);
    }
    for (uint64_t i = 0; i < count && i < MAX_HEAPS; i++) {
        uint64_t heap = hotspot_read(jvm, heaps, i * 8, 8);
        uint64_t low = hotspot_read(jvm, heap + layout->heap_memory, layout->space_low, 8);

        if (pc < low || pc >= hotspot_read(jvm, heap + layout->heap_memory, layout->space_high, 8))
            continue;
        uint64_t block = find_block(jvm, heap, low, pc);
        return hotspot_read(jvm, block, layout->block_used, 1) ? block + layout->block_size : 0;
    }
    return 0;
}

uint64_t hotspot_blob_address(struct hotspot *jvm, uint64_t blob, uint64_t field)
{
    if (jvm->version > HOTSPOT_OLDEST_VERSION && jvm->version < HOTSPOT_SPLIT_VERSION)
        return hotspot_read(jvm, blob, field, 8);
    return blob + (int32_t)hotspot_read(jvm, blob, field, 4);
}

static uint64_t compile_id_of(struct hotspot *jvm, uint64_t nmethod)
{
    return hotspot_read(jvm, nmethod, jvm->layout.nmethod_compile_id, 4);
}

static void read_nmethod(struct hotspot *jvm, uint64_t pc, struct hotspot_code *code)
{
    const struct hotspot_layout *layout = &jvm->layout;
    uint64_t nmethod = code->nmethod;

    code->original_pc_offset = (int32_t)hotspot_read(jvm, nmethod, layout->nmethod_original_pc, 4);
    code->deoptimized = pc == hotspot_blob_address(jvm, nmethod, layout->nmethod_deopt) ||
                        pc == hotspot_blob_address(jvm, nmethod, layout->nmethod_deopt_handle);
    code->lacks_frame =
        pc < hotspot_blob_address(jvm, nmethod, layout->blob_code_begin) +
                 (int16_t)hotspot_read(jvm, nmethod, layout->blob_frame_complete, 2) ||
        hotspot_is_epilogue(jvm, pc);
    if (code->deoptimized || !hotspot_expand_scopes(jvm, pc, code)) {
        uint64_t method = hotspot_read(jvm, nmethod, layout->nmethod_method, 8);

        code->places[0] = hotspot_place_of(jvm, method, -1);
        code->depth = 1;
    }
}

static bool read_code(struct hotspot *jvm, uint64_t pc, struct hotspot_code *code)
{
    const struct hotspot_layout *layout = &jvm->layout;
    uint64_t blob = find_blob(jvm, pc);
    uint64_t words = hotspot_read(jvm, blob, layout->blob_frame_size, 4);
    bool is_nmethod = hotspot_read(jvm, blob, layout->blob_header_size, 2) == layout->nmethod_size;

    if (pc < hotspot_blob_address(jvm, blob, layout->blob_code_begin) ||
        pc >= hotspot_blob_address(jvm, blob, layout->blob_code_end))
        return false;
    code->frame_size = words <= MAX_FRAME_WORDS ? words * 8 : 0;
    if (!is_nmethod)
        return true;
    code->nmethod = blob;
    code->compile_id = compile_id_of(jvm, blob);
    read_nmethod(jvm, pc, code);
    /* Otherwise it was replaced, or the JVM exited, halfway through. */
    return code->compile_id == compile_id_of(jvm, blob);
}

const struct hotspot_code *hotspot_code_at(struct hotspot *jvm, uint64_t pc)
{
    struct hotspot_code *known = table_get(&jvm->code, &pc, sizeof(pc));
    uint64_t now_ns = clock_coarse_ns();

    if (known && now_ns - known->checked_ns < ENTRY_LIFE_NS)
        return known;
    if (known) {
        known->checked_ns = now_ns;
        if (known->compile_id && known->compile_id == compile_id_of(jvm, known->nmethod))
            return known;
    }

    struct hotspot_place places[HOTSPOT_MAX_INLINED];
    struct hotspot_code fresh = {.checked_ns = now_ns, .places = places};
    /* Code that has gone keeps its names: the sample is older than that. */
    if (!read_code(jvm, pc, &fresh))
        return known;

    size_t places_size = fresh.depth * sizeof(places[0]);
    known = hotspot_cache_put(&jvm->code, pc, sizeof(*known) + places_size);
    if (known) {
        *known = fresh;
        known->places = memcpy(known + 1, places, places_size);
    }
    return known;
}
