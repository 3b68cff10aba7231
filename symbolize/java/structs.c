/* Reads the tables in which HotSpot describes its own structures to debuggers. */
#include <stddef.h>

#include "compat/util/array.h"
#include "compat/util/text.h"
#include "symbolize/java/hotspot_vm.h"

#define MAX_ENTRIES 8192
#define MAX_ENTRY_SIZE 128

/* A slot of the layout and where it comes from: a field, or with none the type's size. */
struct source {
    size_t slot;
    const char *type, *field;
    bool optional; /* frames can be read without it */
};

#define SLOT(name) offsetof(struct hotspot_layout, name)

/* A slot that has moved between releases is listed once for each place. The first listed wins. */
static const struct source SOURCES[] = {
    {SLOT(major_version), "Abstract_VM_Version", "_vm_major_version", false},
    {SLOT(klass_name), "Klass", "_name", false},
    {SLOT(klass_layout), "Klass", "_layout_helper", true},
    {SLOT(symbol_length), "Symbol", "_length", false},
    {SLOT(symbol_body), "Symbol", "_body", false},
    {SLOT(narrow_klass_base), "Universe", "_narrow_klass._base", true},
    {SLOT(narrow_klass_base), "CompressedKlassPointers", "_narrow_klass._base", true},
    {SLOT(narrow_klass_shift), "Universe", "_narrow_klass._shift", true},
    {SLOT(narrow_klass_shift), "CompressedKlassPointers", "_narrow_klass._shift", true},
    {SLOT(narrow_klass_base), "CompressedKlassPointers", "_base", true},
    {SLOT(narrow_klass_shift), "CompressedKlassPointers", "_shift", true},
    {SLOT(method_const), "Method", "_constMethod", false},
    {SLOT(const_pool), "ConstMethod", "_constants", false},
    {SLOT(const_name_index), "ConstMethod", "_name_index", false},
    {SLOT(pool_holder), "ConstantPool", "_pool_holder", false},
    {SLOT(pool_size), "ConstantPool", NULL, false},
    {SLOT(const_size), "ConstMethod", NULL, true},
    {SLOT(const_flags), "ConstMethod", "_flags", true},
    {SLOT(const_flags), "ConstMethod", "_flags._flags", true},
    {SLOT(const_code_size), "ConstMethod", "_code_size", true},
    {SLOT(klass_source_index), "InstanceKlass", "_source_file_name_index", true},
    {SLOT(pool_source_index), "ConstantPool", "_source_file_name_index", true},
    {SLOT(blob_frame_complete), "CodeBlob", "_frame_complete_offset", true},
    {SLOT(thread_list), "ThreadsSMRSupport", "_java_thread_list", true},
    {SLOT(list_length), "ThreadsList", "_length", true},
    {SLOT(list_threads), "ThreadsList", "_threads", true},
    {SLOT(first_thread), "Threads", "_thread_list", true},
    {SLOT(thread_next), "JavaThread", "_next", true},
    {SLOT(code_low), "CodeCache", "_low_bound", false},
    {SLOT(code_high), "CodeCache", "_high_bound", false},
    {SLOT(code_heaps), "CodeCache", "_heaps", false},
    {SLOT(array_length), "GrowableArrayBase", "_len", false},
    {SLOT(array_length), "GenericGrowableArray", "_len", false},
    {SLOT(array_data), "GrowableArray<int>", "_data", false},
    {SLOT(heap_memory), "CodeHeap", "_memory", false},
    {SLOT(heap_segments), "CodeHeap", "_segmap", false},
    {SLOT(heap_segment_shift), "CodeHeap", "_log2_segment_size", false},
    {SLOT(space_low), "VirtualSpace", "_low", false},
    {SLOT(space_high), "VirtualSpace", "_high", false},
    {SLOT(block_used), "HeapBlock::Header", "_used", false},
    {SLOT(block_size), "HeapBlock", NULL, false},
    {SLOT(interpreter), "AbstractInterpreter", "_code", false},
    {SLOT(queue_buffer), "StubQueue", "_stub_buffer", false},
    {SLOT(queue_limit), "StubQueue", "_buffer_limit", false},
    {SLOT(call_stub_return), "StubRoutines", "_call_stub_return_address", false},
    {SLOT(blob_header_size), "CodeBlob", "_header_size", false},
    {SLOT(blob_frame_size), "CodeBlob", "_frame_size", false},
    {SLOT(blob_code_begin), "CodeBlob", "_code_begin", false},
    {SLOT(blob_code_end), "CodeBlob", "_code_end", false},
    {SLOT(nmethod_size), "nmethod", NULL, false},
    {SLOT(nmethod_method), "CompiledMethod", "_method", false},
    {SLOT(nmethod_compile_id), "nmethod", "_compile_id", false},
    {SLOT(nmethod_original_pc), "nmethod", "_orig_pc_offset", false},
    {SLOT(nmethod_deopt), "CompiledMethod", "_deopt_handler_begin", false},
    {SLOT(nmethod_deopt_handle), "CompiledMethod", "_deopt_mh_handler_begin", false},
    {SLOT(nmethod_scopes), "CompiledMethod", "_scopes_data_begin", false},
    {SLOT(nmethod_metadata), "nmethod", "_metadata_offset", false},
    {SLOT(nmethod_pcs), "nmethod", "_scopes_pcs_offset", false},
    {SLOT(nmethod_pcs_end), "nmethod", "_dependencies_offset", false},
    {SLOT(blob_code_begin), "CodeBlob", "_code_offset", false},
    {SLOT(blob_code_end), "CodeBlob", "_data_offset", false},
    {SLOT(blob_relocation_size), "CodeBlob", "_relocation_size", true},
    {SLOT(nmethod_immutable), "nmethod", "_immutable_data", true},
    {SLOT(nmethod_method), "nmethod", "_method", false},
    {SLOT(nmethod_deopt), "nmethod", "_deopt_handler_offset", false},
    {SLOT(nmethod_deopt_handle), "nmethod", "_deopt_mh_handler_offset", false},
    {SLOT(nmethod_scopes), "nmethod", "_scopes_data_offset", false},
    {SLOT(nmethod_metadata), "CodeBlob", "_mutable_data", false},
    {SLOT(nmethod_pcs_end), "nmethod", "_scopes_data_offset", false},
    {SLOT(only_heap), "CodeCache", "_heap", true},
    {SLOT(code_low), "CodeCache", "_heap", false},
    {SLOT(code_high), "CodeCache", "_heap", false},
    {SLOT(code_heaps), "CodeCache", "_heap", false},
    {SLOT(space_bottom), "VirtualSpace", "_low_boundary", true},
    {SLOT(space_top), "VirtualSpace", "_high_boundary", true},
    {SLOT(nmethod_deopt), "nmethod", "_deoptimize_offset", false},
    {SLOT(nmethod_deopt_handle), "nmethod", "_deoptimize_mh_offset", false},
    {SLOT(flags), "Flag", "flags", true},
    {SLOT(flag_count), "Flag", "numFlags", true},
    {SLOT(flag_size), "Flag", NULL, true},
    {SLOT(flag_name), "Flag", "_name", true},
    {SLOT(flag_address), "Flag", "_addr", true},
    {SLOT(flags), "JVMFlag", "flags", true},
    {SLOT(flag_count), "JVMFlag", "numFlags", true},
    {SLOT(flag_size), "JVMFlag", NULL, true},
    {SLOT(flag_name), "JVMFlag", "_name", true},
    {SLOT(flag_address), "JVMFlag", "_addr", true},
    {SLOT(loaders), "ClassLoaderDataGraph", "_head", true},
    {SLOT(loader_next), "ClassLoaderData", "_next", true},
    {SLOT(loader_classes), "ClassLoaderData", "_klasses", true},
    {SLOT(klass_next), "Klass", "_next_link", true},
    {SLOT(klass_methods), "InstanceKlass", "_methods", true},
    {SLOT(methods_data), "Array<Method*>", "_data", true},
    {SLOT(pc_size), "PcDesc", NULL, false},
    {SLOT(pc_offset), "PcDesc", "_pc_offset", false},
    {SLOT(pc_scope), "PcDesc", "_scope_decode_offset", false},
};

/* A walk over one of the tables. Exported variables tell where an entry keeps each part. */
struct cursor {
    struct hotspot *jvm;
    uint64_t address, stride;
    size_t seen;
    bool failed;
    bool of_fields;
    uint64_t type_at, field_at, is_static_at, value_at, address_at;

    const char *type, *field;
    uint64_t value;
};

static uint64_t exported(struct hotspot *jvm, const char *name)
{
    return hotspot_read_variable(jvm, name, sizeof(uint64_t));
}

static struct cursor fields_of(struct hotspot *jvm)
{
    return (struct cursor){
        .jvm = jvm,
        .of_fields = true,
        .address = exported(jvm, "gHotSpotVMStructs"),
        .stride = exported(jvm, "gHotSpotVMStructEntryArrayStride"),
        .type_at = exported(jvm, "gHotSpotVMStructEntryTypeNameOffset"),
        .field_at = exported(jvm, "gHotSpotVMStructEntryFieldNameOffset"),
        .is_static_at = exported(jvm, "gHotSpotVMStructEntryIsStaticOffset"),
        .value_at = exported(jvm, "gHotSpotVMStructEntryOffsetOffset"),
        .address_at = exported(jvm, "gHotSpotVMStructEntryAddressOffset"),
    };
}

static struct cursor types_of(struct hotspot *jvm)
{
    return (struct cursor){
        .jvm = jvm,
        .address = exported(jvm, "gHotSpotVMTypes"),
        .stride = exported(jvm, "gHotSpotVMTypeEntryArrayStride"),
        .type_at = exported(jvm, "gHotSpotVMTypeEntryTypeNameOffset"),
        .value_at = exported(jvm, "gHotSpotVMTypeEntrySizeOffset"),
    };
}

static uint64_t entry_word(const uint8_t *entry, uint64_t offset)
{
    uint64_t word = 0;

    if (offset <= MAX_ENTRY_SIZE - sizeof(word))
        memcpy(&word, entry + offset, sizeof(word));
    return word;
}

static const char *entry_string(const struct cursor *cursor, const uint8_t *entry, uint64_t offset)
{
    const struct module *libjvm = &cursor->jvm->libjvm;
    const char *text = hotspot_image_string(libjvm->file, entry_word(entry, offset) - libjvm->bias);

    return text ? text : "";
}

/* The strides are 0 until libjvm's constructors have filled in the tables. */
static bool cursor_next(struct cursor *cursor)
{
    uint8_t entry[MAX_ENTRY_SIZE] = {0};

    cursor->failed = !cursor->stride || cursor->stride > sizeof(entry) ||
                     process_read(cursor->jvm->process, cursor->address, entry, cursor->stride);
    if (cursor->failed || !entry_word(entry, cursor->type_at) || cursor->seen++ == MAX_ENTRIES)
        return false;
    cursor->address += cursor->stride;

    bool is_static = cursor->of_fields && (uint32_t)entry_word(entry, cursor->is_static_at);
    cursor->type = entry_string(cursor, entry, cursor->type_at);
    cursor->field = cursor->of_fields ? entry_string(cursor, entry, cursor->field_at) : NULL;
    cursor->value = entry_word(entry, is_static ? cursor->address_at : cursor->value_at);
    return true;
}

static bool cursor_is_at(const struct cursor *cursor, const char *type, const char *field)
{
    if (!field != !cursor->field || strcmp(cursor->type, type))
        return false;
    return !field || !strcmp(cursor->field, field);
}

static uint64_t *slot_of(struct hotspot_layout *layout, const struct source *source)
{
    return (uint64_t *)((char *)layout + source->slot);
}

static bool find_sources(struct cursor cursor, uint64_t values[ARRAY_SIZE(SOURCES)])
{
    while (cursor_next(&cursor)) {
        for (size_t i = 0; i < ARRAY_SIZE(SOURCES); i++) {
            if (cursor_is_at(&cursor, SOURCES[i].type, SOURCES[i].field))
                values[i] = cursor.value;
        }
    }
    return !cursor.failed;
}

bool hotspot_load_layout(struct hotspot *jvm)
{
    struct hotspot_layout *layout = &jvm->layout;
    uint64_t values[ARRAY_SIZE(SOURCES)];

    if (jvm->has_layout)
        return true;
    memset(layout, 0xff, sizeof(*layout));
    memset(values, 0xff, sizeof(values));
    if (!find_sources(types_of(jvm), values) || !find_sources(fields_of(jvm), values))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(SOURCES); i++) {
        if (*slot_of(layout, &SOURCES[i]) == HOTSPOT_MISSING)
            *slot_of(layout, &SOURCES[i]) = values[i];
    }
    for (size_t i = 0; i < ARRAY_SIZE(SOURCES) && !jvm->missing; i++) {
        const struct source *source = &SOURCES[i];

        if (!source->optional && *slot_of(layout, source) == HOTSPOT_MISSING)
            jvm->missing =
                source->field ? text_format("%s::%s", source->type, source->field) : source->type;
    }
    jvm->has_layout = true;
    return true;
}

int32_t hotspot_field_offset(struct hotspot *jvm, const char *type, const char *field)
{
    struct cursor cursor = fields_of(jvm);

    while (cursor_next(&cursor)) {
        if (cursor_is_at(&cursor, type, field))
            return cursor.value <= INT16_MAX ? (int32_t)cursor.value : -1;
    }
    return cursor.failed ? hotspot_image_field_offset(jvm->libjvm.file, type, field) : -1;
}
