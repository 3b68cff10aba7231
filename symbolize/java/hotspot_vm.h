/*
 * What the files of this folder share. The JVM's memory is untrusted, and it changes while it is
 * read: every length is bounded, and every walk makes progress or stops.
 */
#pragma once

#include "compat/util/table.h"
#include "symbolize/java/hotspot.h"

#define HOTSPOT_MISSING UINT64_MAX
#define HOTSPOT_MAX_INLINED 64
#define HOTSPOT_OLDEST_VERSION 8
#define HOTSPOT_SPLIT_VERSION 25

/* Offsets of fields, addresses of static ones and sizes of types; each may be HOTSPOT_MISSING. */
struct hotspot_layout {
    uint64_t major_version;
    uint64_t klass_name, klass_layout, symbol_length, symbol_body;
    uint64_t narrow_klass_base, narrow_klass_shift;
    uint64_t method_const, const_pool, const_name_index, pool_holder, pool_size;
    uint64_t const_size, const_flags, const_code_size, klass_source_index, pool_source_index;
    uint64_t code_low, code_high, code_heaps, array_length, array_data;
    uint64_t only_heap, space_bottom, space_top; /* Java 8 has one code heap, and no bounds */
    uint64_t heap_memory, heap_segments, heap_segment_shift, space_low, space_high;
    uint64_t block_used, block_size;
    uint64_t interpreter, queue_buffer, queue_limit, call_stub_return;
    uint64_t blob_header_size, blob_frame_size, blob_frame_complete, blob_code_begin, blob_code_end;
    uint64_t nmethod_size, nmethod_method, nmethod_compile_id, nmethod_original_pc;
    uint64_t nmethod_deopt, nmethod_deopt_handle, nmethod_scopes, nmethod_metadata;
    uint64_t nmethod_pcs, nmethod_pcs_end;
    uint64_t pc_size, pc_offset, pc_scope;
    /* From HOTSPOT_SPLIT_VERSION on, a method's records lie outside the code cache. */
    uint64_t blob_relocation_size, nmethod_immutable;
    uint64_t flags, flag_count, flag_size, flag_name, flag_address;
    uint64_t loaders, loader_next, loader_classes, klass_next, klass_methods, methods_data;
    uint64_t thread_list, list_length, list_threads, first_thread, thread_next;
};

/* A place in a method. The strings are interned, and file and line may be missing. */
struct hotspot_place {
    const char *name, *file;
    uint32_t line;
};

/* What an address in the code cache stands for. */
struct hotspot_code {
    uint64_t nmethod;    /* 0 for a stub */
    uint32_t frame_size; /* in bytes, with the return address; 0 if only bp tells */
    bool deoptimized;    /* the true return address is in the frame, at original_pc_offset */
    bool lacks_frame; /* a method is here before it has built its frame, or after it has left it */
    int32_t original_pc_offset;
    size_t depth;
    struct hotspot_place *places; /* innermost first; at most HOTSPOT_MAX_INLINED */
    uint64_t compile_id, checked_ns;
};

struct hotspot {
    struct process *process;
    struct module libjvm;

    bool has_layout, warned, preloaded;
    struct hotspot_layout layout;
    const char *missing; /* the first field that frames need and this JVM lacks, or NULL */

    /* These do not change once the JVM has set them. */
    uint32_t version;
    uint64_t code_low, code_high, interpreter_low, interpreter_high;
    uint64_t call_stub_return, return_barrier;
    bool has_heap_format, narrow_klasses, compact_headers;
    uint64_t narrow_klass_base;
    uint32_t narrow_klass_shift, object_alignment;

    struct table methods, classes, code, places;
    uint64_t unnamed; /* frames and classes that could not be named */
};

/* hotspot.c */

/* An unsigned field of up to 8 bytes. 0 if it cannot be read, or if either part is missing. */
uint64_t hotspot_read(struct hotspot *jvm, uint64_t object, uint64_t offset, size_t size);
/* The same for a static field, and for a variable of libjvm's symbol table. */
uint64_t hotspot_read_static(struct hotspot *jvm, uint64_t address, size_t size);
uint64_t hotspot_read_variable(struct hotspot *jvm, const char *symbol, size_t size);
/* A new zeroed entry for an address. A cache that has grown too large starts afresh. */
void *hotspot_cache_put(struct table *cache, uint64_t address, size_t size);

/* structs.c */

/* Reads the tables, once the JVM has filled them in. False until then. */
bool hotspot_load_layout(struct hotspot *jvm);

/* image.c */

/* A string in libjvm's file, by its link-time address, or NULL. */
const char *hotspot_image_string(struct elf_file *file, uint64_t address);
int32_t hotspot_image_field_offset(struct elf_file *file, const char *type, const char *field);

/* names.c */

/* "pkg/Class.method", or a name that says it is unknown. Interned. */
const char *hotspot_method_name(struct hotspot *jvm, uint64_t method);
/* The text of an entry in a constant pool: interned, or NULL. */
const char *hotspot_constant(struct hotspot *jvm, uint64_t pool, uint64_t index);
const char *hotspot_unknown_method(struct hotspot *jvm);

/* Interned, or NULL; with Klass::_layout_helper. The layout must have been loaded. */
const char *hotspot_class_at(struct hotspot *jvm, uint64_t klass, int32_t *layout);

/* lines.c */

/* bci is the index of a bytecode, or negative if that is not known. */
struct hotspot_place hotspot_place_of(struct hotspot *jvm, uint64_t method, int64_t bci);
/* The same by the bytecode's address, which is how the interpreter keeps it. */
struct hotspot_place hotspot_place_at(struct hotspot *jvm, uint64_t method, uint64_t bytecode);

/* heap.c */

/* It is settled before the first object is made, so call this only once there is one. */
bool hotspot_load_heap_format(struct hotspot *jvm);

/* code.c */

/* An address inside a blob, from a field that holds either it or its offset. */
uint64_t hotspot_blob_address(struct hotspot *jvm, uint64_t blob, uint64_t field);
/* NULL if no code is there. Valid until the next call. */
const struct hotspot_code *hotspot_code_at(struct hotspot *jvm, uint64_t pc);

/* x86_frames.c */

/* True if only `pop rbp` and a safepoint poll lie between this instruction and a return. */
bool hotspot_is_epilogue(struct hotspot *jvm, uint64_t pc);

/* scopes.c */

/*
 * Fills in the methods that are inlined at pc in code->nmethod. The compilers record that only at
 * calls and safepoint polls, so any other instruction goes by the next of those. False if none
 * does.
 */
bool hotspot_expand_scopes(struct hotspot *jvm, uint64_t pc, struct hotspot_code *code);
/* One number of a compressed stream. Returns the bytes used, or 0 if it is malformed. */
size_t hotspot_decode_number(const uint8_t *bytes, size_t size, uint32_t version, uint32_t *number);
