/*
 * A small JVM in this process's own memory, with the tables that describe it. Its fields are in
 * another order than HotSpot's, so it can only be read through those tables.
 *
 * Its stack has Shop.pack with Shop.wrap inlined, called by the interpreted Shop.main, called by
 * native code.
 */
#pragma once

#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "symbolize/java/hotspot.h"
#include "symbolize/space/space.h"

enum {
    MAIN,
    PACK,
    WRAP,
    METHOD_COUNT
};
enum {
    SEGMENT_SHIFT = 6,
    CALL_OFFSET = 9,
    NATIVE_CALLER = 0x1234,
    SAVED_BX = 0x5678
};

struct model_symbol {
    uint16_t length;
    char body[14];
};

struct model_klass {
    void *name, *next, *methods;
    int32_t layout;
};

struct model_pool {
    void *holder;
};

struct model_method {
    void *constant, *pool;
    uint16_t name_index;
};

struct model_space {
    void *low, *high;
};

struct model_heap {
    struct model_space memory, segments;
    int32_t shift;
};

struct model_array {
    void *data;
    int32_t length;
};

struct model_pc {
    int32_t scope, offset;
};

struct model_nmethod {
    void *code_begin, *code_end, *method, *deopt, *deopt_handle, *scopes;
    int32_t header_size, frame_size, compile_id, original_pc, metadata, pcs, pcs_end;
};

struct model_flag {
    const void *address, *name;
};

struct model_field {
    const char *type, *field;
    uint64_t is_static, value;
};

struct model {
    struct model_field fields[64], types[8];
    int32_t version, narrow_shift;
    void *narrow_base, *code_low, *code_high, *heaps, *interpreter, *call_stub_return;
    void *flags, *loaders;
    uint64_t flag_count, flag_value;
    struct model_flag flag;
    struct model_klass loader, shop, longs;
    struct model_symbol shop_name, longs_name, names[METHOD_COUNT];
    struct model_pool pool;
    void *constants[1 + METHOD_COUNT], *method_array[1 + METHOD_COUNT];
    struct model_method methods[METHOD_COUNT];
    struct model_array heap_array, queue;
    struct model_heap heap;
    void *heap_list[1];
    uint8_t segments[8];
    struct {
        uint64_t used;
        struct model_nmethod nmethod;
        void *metadata[2];
        struct model_pc pcs[2];
        uint8_t scopes[16], instructions[64], interpreter[64], call_stub[8];
    } code;
    uint64_t stack[32], objects[32];
};

static struct model model;

/* What libjvm exports, and the two flags that are found by their symbols. */
#define EXPORTED __attribute__((used, retain))
EXPORTED void *gHotSpotVMStructs = model.fields, *gHotSpotVMTypes = model.types;
EXPORTED uint64_t gHotSpotVMStructEntryArrayStride = sizeof(struct model_field),
                  gHotSpotVMStructEntryTypeNameOffset = offsetof(struct model_field, type),
                  gHotSpotVMStructEntryFieldNameOffset = offsetof(struct model_field, field),
                  gHotSpotVMStructEntryIsStaticOffset = offsetof(struct model_field, is_static),
                  gHotSpotVMStructEntryOffsetOffset = offsetof(struct model_field, value),
                  gHotSpotVMStructEntryAddressOffset = offsetof(struct model_field, value),
                  gHotSpotVMTypeEntryArrayStride = sizeof(struct model_field),
                  gHotSpotVMTypeEntryTypeNameOffset = offsetof(struct model_field, type),
                  gHotSpotVMTypeEntrySizeOffset = offsetof(struct model_field, value);
EXPORTED bool UseCompressedClassPointers = true;
EXPORTED int32_t ObjectAlignmentInBytes = 8;

#define FIELD(type, field, holder, member)                                                         \
    {                                                                                              \
        type, field, 0, offsetof(struct holder, member)                                            \
    }
#define STATIC(type, field, member)                                                                \
    {                                                                                              \
        type, field, 1, (uint64_t)&model.member                                                    \
    }

static void model_describe(void)
{
    const struct model_field fields[] = {
        STATIC("Abstract_VM_Version", "_vm_major_version", version),
        STATIC("CompressedKlassPointers", "_narrow_klass._base", narrow_base),
        STATIC("CompressedKlassPointers", "_narrow_klass._shift", narrow_shift),
        STATIC("CodeCache", "_low_bound", code_low),
        STATIC("CodeCache", "_high_bound", code_high),
        STATIC("CodeCache", "_heaps", heaps),
        STATIC("AbstractInterpreter", "_code", interpreter),
        STATIC("StubRoutines", "_call_stub_return_address", call_stub_return),
        STATIC("JVMFlag", "flags", flags),
        STATIC("JVMFlag", "numFlags", flag_count),
        STATIC("ClassLoaderDataGraph", "_head", loaders),
        FIELD("JVMFlag", "_name", model_flag, name),
        FIELD("JVMFlag", "_addr", model_flag, address),
        FIELD("ClassLoaderData", "_next", model_klass, next),
        FIELD("ClassLoaderData", "_klasses", model_klass, methods),
        FIELD("Klass", "_name", model_klass, name),
        FIELD("Klass", "_next_link", model_klass, next),
        FIELD("Klass", "_layout_helper", model_klass, layout),
        FIELD("InstanceKlass", "_methods", model_klass, methods),
        {"Array<Method*>", "_data", 0, sizeof(void *)},
        FIELD("Symbol", "_length", model_symbol, length),
        FIELD("Symbol", "_body", model_symbol, body),
        FIELD("Method", "_constMethod", model_method, constant),
        FIELD("ConstMethod", "_constants", model_method, pool),
        FIELD("ConstMethod", "_name_index", model_method, name_index),
        FIELD("ConstantPool", "_pool_holder", model_pool, holder),
        FIELD("GrowableArrayBase", "_len", model_array, length),
        FIELD("GrowableArray<int>", "_data", model_array, data),
        FIELD("StubQueue", "_stub_buffer", model_array, data),
        FIELD("StubQueue", "_buffer_limit", model_array, length),
        FIELD("CodeHeap", "_memory", model_heap, memory),
        FIELD("CodeHeap", "_segmap", model_heap, segments),
        FIELD("CodeHeap", "_log2_segment_size", model_heap, shift),
        FIELD("VirtualSpace", "_low", model_space, low),
        FIELD("VirtualSpace", "_high", model_space, high),
        {"HeapBlock::Header", "_used", 0, 0},
        FIELD("CodeBlob", "_header_size", model_nmethod, header_size),
        FIELD("CodeBlob", "_frame_size", model_nmethod, frame_size),
        FIELD("CodeBlob", "_code_begin", model_nmethod, code_begin),
        FIELD("CodeBlob", "_code_end", model_nmethod, code_end),
        FIELD("CompiledMethod", "_method", model_nmethod, method),
        FIELD("CompiledMethod", "_deopt_handler_begin", model_nmethod, deopt),
        FIELD("CompiledMethod", "_deopt_mh_handler_begin", model_nmethod, deopt_handle),
        FIELD("CompiledMethod", "_scopes_data_begin", model_nmethod, scopes),
        FIELD("nmethod", "_compile_id", model_nmethod, compile_id),
        FIELD("nmethod", "_orig_pc_offset", model_nmethod, original_pc),
        FIELD("nmethod", "_metadata_offset", model_nmethod, metadata),
        FIELD("nmethod", "_scopes_pcs_offset", model_nmethod, pcs),
        FIELD("nmethod", "_dependencies_offset", model_nmethod, pcs_end),
        FIELD("PcDesc", "_pc_offset", model_pc, offset),
        FIELD("PcDesc", "_scope_decode_offset", model_pc, scope),
    };
    const struct model_field types[] = {
        {"ConstantPool", NULL, 0, sizeof(struct model_pool)},
        {"HeapBlock", NULL, 0, sizeof(model.code.used)},
        {"nmethod", NULL, 0, sizeof(struct model_nmethod)},
        {"PcDesc", NULL, 0, sizeof(struct model_pc)},
        {"JVMFlag", NULL, 0, sizeof(struct model_flag)},
    };

    memcpy(model.fields, fields, sizeof(fields));
    memcpy(model.types, types, sizeof(types));
}

static void model_load_classes(void)
{
    model.shop_name = (struct model_symbol){8, "app/Shop"};
    model.longs_name = (struct model_symbol){2, "[J"};
    model.names[MAIN] = (struct model_symbol){4, "main"};
    model.names[PACK] = (struct model_symbol){4, "pack"};
    model.names[WRAP] = (struct model_symbol){4, "wrap"};
    model.loaders = &model.loader;
    model.loader.methods = &model.shop;
    model.shop = (struct model_klass){&model.shop_name, &model.longs, model.method_array, 40};
    model.longs = (struct model_klass){.name = &model.longs_name, .layout = (int32_t)0xc0100b03};
    model.narrow_base = &model;
    model.narrow_shift = 3;
    model.pool.holder = &model.shop;
    *(uint8_t *)model.method_array = METHOD_COUNT;
    for (int i = 0; i < METHOD_COUNT; i++) {
        model.constants[1 + i] = &model.names[i];
        model.method_array[1 + i] = &model.methods[i];
        model.methods[i] = (struct model_method){&model.methods[i], &model.pool, 1 + i};
    }
}

#define IN_NMETHOD(member) ((char *)model.code.member - (char *)&model.code.nmethod)

static void model_compile(void)
{
    /* At 1, the first method with no caller. At 4, the second, called from the scope at 1. */
    static const uint8_t scopes[] = {0xff, 0, 1, 1, 1, 2, 1};

    model.code_low = &model.code;
    model.code_high = &model.code + 1;
    model.heaps = &model.heap_array;
    model.heap_array = (struct model_array){model.heap_list, 1};
    model.heap_list[0] = &model.heap;
    model.heap = (struct model_heap){
        {model.code_low, model.code_high}, {model.segments, NULL}, SEGMENT_SHIFT};
    memset(model.segments + 1, 1, sizeof(model.segments) - 1);
    model.interpreter = &model.queue;
    model.queue = (struct model_array){model.code.interpreter, sizeof(model.code.interpreter)};
    model.call_stub_return = model.code.call_stub;
    model.code.used = true;
    model.code.nmethod = (struct model_nmethod){
        .code_begin = model.code.instructions,
        .code_end = model.code.interpreter,
        .method = &model.methods[PACK],
        .deopt = model.code.instructions + 60,
        .scopes = model.code.scopes,
        .header_size = sizeof(struct model_nmethod),
        .frame_size = 4,
        .compile_id = 1,
        .metadata = IN_NMETHOD(metadata),
        .pcs = IN_NMETHOD(pcs),
        .pcs_end = IN_NMETHOD(scopes),
    };
    model.code.metadata[0] = &model.methods[PACK];
    model.code.metadata[1] = &model.methods[WRAP];
    model.code.pcs[1] = (struct model_pc){.scope = 4, .offset = CALL_OFFSET};
    memcpy(model.code.scopes, scopes, sizeof(scopes));
}

static void model_call(void)
{
    uint64_t *stack = model.stack;

    stack[2] = (uint64_t)&stack[12];
    stack[3] = (uint64_t)model.code.interpreter;
    stack[9] = (uint64_t)&model.methods[MAIN];
    stack[11] = (uint64_t)&stack[14];
    stack[12] = (uint64_t)&stack[24];
    stack[13] = (uint64_t)model.code.call_stub;
    stack[17] = SAVED_BX;
    stack[25] = NATIVE_CALLER;
}

/* Two of app/Shop, then an array of five longs. */
static void model_allocate(void)
{
    model.objects[1] = model.objects[6] = offsetof(struct model, shop) / 8;
    model.objects[11] = offsetof(struct model, longs) / 8 | 5ULL << 32;
}

static void model_require(bool condition)
{
    if (!condition)
        abort();
}

/* Builds the model afresh. Nothing is read until the handle is used. */
static struct hotspot *model_open(void)
{
    static struct process *process;
    static struct space *space;
    struct hotspot *jvm;

    model = (struct model){.version = 17, .flags = &model.flag, .flag_count = 1, .flag_value = 1};
    model.flag = (struct model_flag){&model.flag_value, "UseTLAB"};
    model_describe();
    model_load_classes();
    model_compile();
    model_call();
    model_allocate();
    model_require(space || (!process_open(getpid(), &process) && !space_open(process, &space)));
    model_require(!hotspot_open(process, space_module(space, 0), &jvm));
    return jvm;
}

/* Unwinds from this place in Shop.pack, with so many words of the stack copied. */
static int model_unwind(struct hotspot *jvm, size_t offset, size_t words, struct registers *frame,
                        struct stack *stack)
{
    struct stack_copy copy = {.bytes = (const uint8_t *)model.stack, .size = words * 8};

    copy.registers.value[CPU_SP] = (uint64_t)model.stack;
    copy.registers.value[CPU_IP] = (uint64_t)model.code.instructions + offset;
    *frame = copy.registers;
    stack->depth = 0;
    return hotspot_unwind(jvm, &copy, false, frame, stack);
}
