/* The input is a list of changes to a JVM's memory. Whatever they are, reading it ends safely. */
#include "symbolize/java/hotspot_vm.h"
#include "tests/unit/hotspot_model.h"

#define VERSIONS 3

struct change {
    uint16_t place, value;
    uint8_t is_pointer;
} __attribute__((packed));

static void apply(const struct change *change)
{
    size_t place = change->place % sizeof(model);
    uint8_t *bytes = (uint8_t *)&model;
    /* Pointers into the model make cycles and confuse its types; random ones would only fault. */
    uint64_t pointer = (uint64_t)(bytes + change->value % sizeof(model));

    if (change->is_pointer % 2)
        memcpy(bytes + place / 8 * 8, &pointer, sizeof(pointer));
    else
        bytes[place] = change->value;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const int32_t versions[VERSIONS] = {17, 21, 25};
    static struct stack stack;
    struct hotspot *jvm = model_open();
    struct hotspot_object object;
    struct registers frame;
    struct hotspot_run runs[4];
    uint64_t value;

    jvm->warned = true;
    model.version = versions[size % VERSIONS];
    for (; size >= sizeof(struct change); size -= sizeof(struct change)) {
        apply((const struct change *)data);
        data += sizeof(struct change);
    }
    for (size_t offset = CALL_OFFSET; offset < 64; offset += 17) {
        if (model_unwind(jvm, offset, ARRAY_SIZE(model.stack), &frame, &stack) == 1)
            model_require(frame.value[CPU_SP] > (uint64_t)model.stack);
        for (size_t i = 0; i < stack.depth; i++)
            model_require(stack.frames[i].name[0] && stack.frames[i].kind == FRAME_MANAGED);
    }
    if (hotspot_object_of(jvm, &model.objects[1], &object))
        model_require(object.class_name[0]);
    size_t count = hotspot_read_objects(jvm, (uint64_t)model.objects, sizeof(model.objects), runs,
                                        ARRAY_SIZE(runs));
    for (size_t i = 0; i < count; i++)
        model_require(runs[i].count && runs[i].object.size && runs[i].object.class_name);
    hotspot_flag(jvm, "UseTLAB", 1, &value);
    hotspot_preload_names(jvm);
    jvm->unnamed = 0;
    hotspot_close(jvm);
    return 0;
}
