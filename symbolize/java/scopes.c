/* Inlined methods, from the records that the JIT compilers keep for deoptimization. */
#include <stdlib.h>

#include "symbolize/java/hotspot_vm.h"

#define MAX_TABLE_BYTES (4 << 20)
#define MAX_NUMBER_BYTES 5
/* From this release on, the streams leave out the byte 0. */
#define VERSION_WITHOUT_ZERO 20

#define CALL_BYTES 5
#define OPCODE_CALL 0xe8
#define OPCODE_JUMP 0xe9
#define OPCODE_SHORT_JUMP 0xeb

/* The table that gives a scope for each call that can reach a safepoint. */
struct pc_table {
    uint8_t *bytes;
    size_t count;
    uint64_t code_begin;
};

/* Bytes of 192 and above go on; each one counts 64 times as much as the one before. */
size_t hotspot_decode_number(const uint8_t *bytes, size_t size, uint32_t version, uint32_t *number)
{
    uint32_t excluded = version >= VERSION_WITHOUT_ZERO;

    *number = 0;
    for (size_t i = 0; i < size && bytes[i] >= excluded; i++) {
        *number += (bytes[i] - excluded) << (6 * i);
        if (bytes[i] < 192 || i == MAX_NUMBER_BYTES - 1)
            return i + 1;
    }
    return 0;
}

/* Where an nmethod keeps its records. */
struct records {
    uint64_t pc_base, stream, methods;
};

static struct records records_of(struct hotspot *jvm, uint64_t nmethod)
{
    const struct hotspot_layout *layout = &jvm->layout;

    if (jvm->version < HOTSPOT_SPLIT_VERSION)
        return (struct records){
            .pc_base = nmethod,
            .stream = hotspot_blob_address(jvm, nmethod, layout->nmethod_scopes),
            .methods = nmethod + hotspot_read(jvm, nmethod, layout->nmethod_metadata, 4),
        };

    uint64_t immutable = hotspot_read(jvm, nmethod, layout->nmethod_immutable, 8);
    return (struct records){
        .pc_base = immutable,
        .stream = immutable + hotspot_read(jvm, nmethod, layout->nmethod_scopes, 4),
        .methods = hotspot_read(jvm, nmethod, layout->nmethod_metadata, 8) +
                   hotspot_read(jvm, nmethod, layout->blob_relocation_size, 4),
    };
}

static bool read_pc_table(struct hotspot *jvm, uint64_t nmethod, uint64_t base,
                          struct pc_table *table)
{
    const struct hotspot_layout *layout = &jvm->layout;
    uint64_t begin = hotspot_read(jvm, nmethod, layout->nmethod_pcs, 4);
    uint64_t size = hotspot_read(jvm, nmethod, layout->nmethod_pcs_end, 4) - begin;

    if (!size || size > MAX_TABLE_BYTES || layout->pc_size < 4 ||
        layout->pc_offset > layout->pc_size - 4 || layout->pc_scope > layout->pc_size - 4)
        return false;
    table->code_begin = hotspot_blob_address(jvm, nmethod, layout->blob_code_begin);
    table->count = size / layout->pc_size;
    table->bytes = malloc(size);
    return table->bytes && !process_read(jvm->process, base + begin, table->bytes, size);
}

static uint32_t table_field(const struct hotspot *jvm, const struct pc_table *table, size_t index,
                            uint64_t offset)
{
    uint32_t value;

    memcpy(&value, table->bytes + index * jvm->layout.pc_size + offset, sizeof(value));
    return value;
}

static bool is_same_place(struct hotspot *jvm, uint64_t place, uint64_t pc)
{
    (void)jvm;
    return place == pc;
}

/*
 * C1 records nothing for the call that reports an inline allocation. But the slow path of the same
 * allocation has a record, and jumps from there to the very same return address.
 */
static bool jumps_to(struct hotspot *jvm, uint64_t place, uint64_t pc)
{
    uint64_t code = place > pc ? hotspot_read_static(jvm, place, 5) : 0;

    if ((uint8_t)code == OPCODE_JUMP)
        return place + 5 + (int32_t)(code >> 8) == pc;
    return (uint8_t)code == OPCODE_SHORT_JUMP && place + 2 + (int8_t)(code >> 8) == pc;
}

static bool follows(struct hotspot *jvm, uint64_t place, uint64_t pc)
{
    (void)jvm;
    return place > pc;
}

/* The scope's offset in the stream; 0 is none. */
static uint32_t find_scope(struct hotspot *jvm, const struct pc_table *table, uint64_t pc,
                           bool (*matches)(struct hotspot *jvm, uint64_t place, uint64_t pc))
{
    for (size_t i = 0; i < table->count; i++) {
        uint32_t scope = table_field(jvm, table, i, jvm->layout.pc_scope);
        uint64_t place = table->code_begin + table_field(jvm, table, i, jvm->layout.pc_offset);

        if (scope && matches(jvm, place, pc))
            return scope;
    }
    return 0;
}

/* A scope begins with its caller's offset, its method's index and its bci. Those two count from 1.
 */
enum scope_number {
    SCOPE_CALLER,
    SCOPE_METHOD,
    SCOPE_BCI,
    SCOPE_NUMBERS,
};

static bool read_scope(struct hotspot *jvm, uint64_t address, uint32_t numbers[SCOPE_NUMBERS])
{
    uint8_t bytes[SCOPE_NUMBERS * MAX_NUMBER_BYTES];
    size_t at = 0, used = 1;

    if (process_read(jvm->process, address, bytes, sizeof(bytes)))
        return false;
    for (int i = 0; used && i < SCOPE_NUMBERS; i++, at += used)
        used = hotspot_decode_number(bytes + at, sizeof(bytes) - at, jvm->version, &numbers[i]);
    return used && numbers[SCOPE_METHOD];
}

static bool follow_scopes(struct hotspot *jvm, const struct records *records, uint32_t scope,
                          struct hotspot_code *code)
{
    const struct hotspot_layout *layout = &jvm->layout;
    uint64_t method = 0;

    for (code->depth = 0; scope && code->depth < HOTSPOT_MAX_INLINED; code->depth++) {
        uint32_t numbers[SCOPE_NUMBERS];

        if (!read_scope(jvm, records->stream + scope, numbers))
            return false;
        scope = numbers[SCOPE_CALLER];
        method = hotspot_read(jvm, records->methods, (numbers[SCOPE_METHOD] - 1) * 8ULL, 8);
        code->places[code->depth] = hotspot_place_of(jvm, method, (int64_t)numbers[SCOPE_BCI] - 1);
    }
    /* A chain that was read correctly ends in the method that was compiled. */
    return !scope && method &&
           method == hotspot_read(jvm, code->nmethod, layout->nmethod_method, 8);
}

bool hotspot_expand_scopes(struct hotspot *jvm, uint64_t pc, struct hotspot_code *code)
{
    struct records records = records_of(jvm, code->nmethod);
    struct pc_table table = {0};
    uint32_t scope = 0;

    if (read_pc_table(jvm, code->nmethod, records.pc_base, &table)) {
        scope = find_scope(jvm, &table, pc, is_same_place);
        if (!scope && hotspot_read_static(jvm, pc - CALL_BYTES, 1) == OPCODE_CALL)
            scope = find_scope(jvm, &table, pc, jumps_to);
        if (!scope && !code->lacks_frame)
            scope = find_scope(jvm, &table, pc, follows);
    }
    free(table.bytes);
    return follow_scopes(jvm, &records, scope, code);
}
