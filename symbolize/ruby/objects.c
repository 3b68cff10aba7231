#include "symbolize/ruby/objects.h"

#include "compat/util/text.h"

enum {
    MAX_TEXT_BYTES = 1024,
    MAX_VARIABLES = 256, /* of a class, that are searched */

    /* Indexes into an object's fields, which begin with its class. */
    LENGTH = 1,
    STRING_POINTER = 2,
    ARRAY_POINTER = 3,
    RSTRING_NOEMBED = 1 << 13,
    RARRAY_EMBED_FLAG = 1 << 13,
    EMBEDDED_AT = 16,

    SYMBOLS_IDS = 16,
    ID_ENTRY_UNIT = 512,
    ID_ENTRY_SIZE = 2,
    ID_SCOPE_SHIFT = 4,
    /* An operator's ID is its serial number. The last differs by release, but is far below this. */
    MIN_SHIFTED_ID = 1024,

    /* Up to 3.1. */
    CLASS_EXTENSION = 24,
    EXTENSION_IV_TBL = 8,
    TABLE_ENTRIES_START = 32,

    /* 3.2. */
    CLASS_IV_PTR = 32,
    VM_SHAPE_LIST = 376,
    VM_ROOT_SHAPE = 384,
    SHAPE_IVAR = 1,
};

uint64_t ruby_word(const struct ruby_vm *vm, uint64_t address)
{
    uint64_t word;

    return process_read(vm->process, address, &word, sizeof(word)) ? 0 : word;
}

int ruby_object(const struct ruby_vm *vm, uint64_t value, struct ruby_object *object)
{
    if (!value || value % sizeof(value) ||
        process_read(vm->process, value, object, sizeof(*object)))
        return 0;
    return (int)(object->flags & RUBY_T_MASK);
}

uint64_t ruby_array_element(const struct ruby_vm *vm, uint64_t array, uint64_t index)
{
    struct ruby_object object;

    if (ruby_object(vm, array, &object) != RUBY_T_ARRAY)
        return 0;

    bool is_embedded = object.flags & RARRAY_EMBED_FLAG;
    uint64_t length = is_embedded ? object.flags >> 15 & 0x7f : object.fields[LENGTH];
    uint64_t elements = is_embedded ? array + EMBEDDED_AT : object.fields[ARRAY_POINTER];
    return index < length ? ruby_word(vm, elements + index * sizeof(uint64_t)) : 0;
}

const char *ruby_string(const struct ruby_vm *vm, uint64_t value)
{
    struct ruby_object object;
    char text[MAX_TEXT_BYTES];

    if (ruby_object(vm, value, &object) != RUBY_T_STRING)
        return NULL;

    uint64_t length = object.fields[LENGTH], bytes = value + EMBEDDED_AT + sizeof(length);
    if (object.flags & RSTRING_NOEMBED) {
        bytes = object.fields[STRING_POINTER];
    } else if (vm->release->version < 302) {
        length = object.flags >> 14 & 0x1f;
        bytes = value + EMBEDDED_AT;
    }
    if (length > sizeof(text))
        length = sizeof(text);
    return process_read(vm->process, bytes, text, length) ? NULL : text_intern_name(text, length);
}

const char *ruby_id_name(const struct ruby_vm *vm, uint64_t id)
{
    uint64_t serial = id < MIN_SHIFTED_ID ? id : id >> ID_SCOPE_SHIFT;
    uint64_t ids = ruby_word(vm, vm->symbols + SYMBOLS_IDS);
    uint64_t unit = ruby_array_element(vm, ids, serial / ID_ENTRY_UNIT);

    return ruby_string(vm, ruby_array_element(vm, unit, serial % ID_ENTRY_UNIT * ID_ENTRY_SIZE));
}

static bool id_is(const struct ruby_vm *vm, uint64_t id, const char *name)
{
    const char *found = ruby_id_name(vm, id);

    return found && !strcmp(found, name);
}

static uint64_t variable_in_table(const struct ruby_vm *vm, uint64_t class, const char *name)
{
    uint64_t table = ruby_word(vm, ruby_word(vm, class + CLASS_EXTENSION) + EXTENSION_IV_TBL);
    struct {
        uint64_t start, bound, address;
    } entries;
    struct {
        uint64_t hash, key, record;
    } entry;

    if (process_read(vm->process, table + TABLE_ENTRIES_START, &entries, sizeof(entries)))
        return 0;
    for (uint64_t i = entries.start; i < entries.bound && i < MAX_VARIABLES; i++) {
        if (process_read(vm->process, entries.address + i * sizeof(entry), &entry, sizeof(entry)))
            break;
        if (id_is(vm, entry.key, name))
            return entry.record;
    }
    return 0;
}

/* A shape names the variable that was added last, and its parent the one before. */
static uint64_t variable_in_shape(const struct ruby_vm *vm, uint64_t class, const char *name)
{
    uint64_t shapes = ruby_word(vm, vm->address + VM_SHAPE_LIST);
    struct {
        uint64_t edges, edge_name;
        uint32_t next_iv_index, capacity;
        uint8_t type;
        uint32_t parent_id;
    } shape = {.parent_id = ruby_word(vm, class) >> 32};

    if (shapes != ruby_word(vm, vm->address + VM_ROOT_SHAPE))
        return 0;
    for (int i = 0; i < MAX_VARIABLES && shape.parent_id; i++) {
        if (process_read(vm->process, shapes + shape.parent_id * sizeof(shape), &shape,
                         sizeof(shape)))
            break;
        if (shape.type == SHAPE_IVAR && id_is(vm, shape.edge_name, name))
            return ruby_word(vm, ruby_word(vm, class + CLASS_IV_PTR) +
                                     (shape.next_iv_index - 1) * sizeof(uint64_t));
    }
    return 0;
}

static uint64_t class_field(const struct ruby_vm *vm, uint64_t class, const char *variable,
                            int offset)
{
    switch (vm->release->class_storage) {
    case CLASS_IN_TABLE:
        return variable_in_table(vm, class, variable);
    case CLASS_IN_SHAPE:
        return variable_in_shape(vm, class, variable);
    default:
        return ruby_word(vm, class + offset);
    }
}

const char *ruby_class_name(const struct ruby_vm *vm, uint64_t class)
{
    const struct ruby_release *release = vm->release;
    struct ruby_object object;
    int type = ruby_object(vm, class, &object);

    if (type == RUBY_T_CLASS && (object.flags & release->singleton_flag)) {
        class = class_field(vm, class, "__attached__", release->attached_object);
        type = ruby_object(vm, class, &object);
    }
    if (type != RUBY_T_CLASS && type != RUBY_T_MODULE)
        return NULL;
    return ruby_string(vm, class_field(vm, class, "__classpath__", release->classpath));
}
