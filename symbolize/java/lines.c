/* From a bytecode to its file and line, by the table that follows a method's bytecodes. */
#include <sys/param.h>
#include <sys/user.h>

#include "symbolize/java/hotspot_vm.h"

#define MAX_PLACES 131072
#define MAX_TABLE_BYTES 16384
#define HAS_LINE_TABLE 1
/* An entry is one byte, with 5 bits to add to the bci and 3 to the line; or this and two numbers.
 */
#define LONG_ENTRY 0xff

/* A method's address can be used again, but hardly by another of the same name. */
struct place_key {
    uint64_t method, position;
    const char *name;
};

static int32_t take_signed(const struct hotspot *jvm, const uint8_t *table, size_t size, size_t *at)
{
    uint32_t number;
    size_t used = hotspot_decode_number(table + *at, size - *at, jvm->version, &number);

    *at = used ? *at + used : size;
    return (int32_t)(number >> 1 ^ -(number & 1));
}

/* The entries are in no particular order. */
static uint32_t find_line(const struct hotspot *jvm, const uint8_t *table, size_t size,
                          uint32_t wanted)
{
    uint32_t bci = 0, line = 0, best_bci = 0, best_line = 0;

    for (size_t at = 0; at < size && table[at];) {
        uint8_t entry = table[at++];

        bci += entry == LONG_ENTRY ? take_signed(jvm, table, size, &at) : entry >> 3;
        line += entry == LONG_ENTRY ? take_signed(jvm, table, size, &at) : entry & 7;
        if (bci == wanted)
            return line;
        if (bci < wanted && bci >= best_bci) {
            best_bci = bci;
            best_line = line;
        }
    }
    return best_line;
}

static uint32_t read_line(struct hotspot *jvm, uint64_t constant, uint64_t bci)
{
    const struct hotspot_layout *layout = &jvm->layout;
    uint64_t code_size = hotspot_read(jvm, constant, layout->const_code_size, 2);
    uint64_t start = constant + layout->const_size + code_size;
    uint8_t table[MAX_TABLE_BYTES];
    size_t size = 0;

    if (bci >= code_size || !(hotspot_read(jvm, constant, layout->const_flags, 1) & HAS_LINE_TABLE))
        return 0;
    /* Its length is not recorded, and the memory may end soon after it. */
    for (size_t step; size < MIN(sizeof(table), 2 * code_size + 16); size += step) {
        step = MIN(PAGE_SIZE - (start + size) % PAGE_SIZE, sizeof(table) - size);
        if (process_read(jvm->process, start + size, table + size, step))
            break;
    }
    return find_line(jvm, table, size, bci);
}

static const char *read_file(struct hotspot *jvm, uint64_t constant)
{
    const struct hotspot_layout *layout = &jvm->layout;
    uint64_t pool = hotspot_read(jvm, constant, layout->const_pool, 8);
    uint64_t holder = hotspot_read(jvm, pool, layout->pool_holder, 8);

    return hotspot_constant(jvm, pool,
                            hotspot_read(jvm, pool, layout->pool_source_index, 2)
                                ?: hotspot_read(jvm, holder, layout->klass_source_index, 2));
}

static struct hotspot_place look_up(struct hotspot *jvm, uint64_t method, uint64_t position,
                                    bool is_address)
{
    const struct place_key key = {method, position, hotspot_method_name(jvm, method)};
    struct hotspot_place *known = table_get(&jvm->places, &key, sizeof(key));

    if (known)
        return *known;

    uint64_t constant = hotspot_read(jvm, method, jvm->layout.method_const, 8);
    uint64_t bci = is_address ? position - constant - jvm->layout.const_size : position;
    struct hotspot_place place = {key.name, read_file(jvm, constant),
                                  read_line(jvm, constant, bci)};

    if (table_count(&jvm->places) >= MAX_PLACES)
        table_clear(&jvm->places);
    if ((known = table_put(&jvm->places, &key, sizeof(key), sizeof(*known))))
        *known = place;
    return place;
}

struct hotspot_place hotspot_place_of(struct hotspot *jvm, uint64_t method, int64_t bci)
{
    return look_up(jvm, method, bci, false);
}

struct hotspot_place hotspot_place_at(struct hotspot *jvm, uint64_t method, uint64_t bytecode)
{
    return look_up(jvm, method, bytecode, true);
}
