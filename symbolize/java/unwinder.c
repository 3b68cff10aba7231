/* HotSpot as one of an address space's unwinders. */
#include "symbolize/java/hotspot.h"

static bool detect(const struct module *module)
{
    return elf_file_export(module->file, "gHotSpotVMStructs");
}

static void *open_jvm(struct process *process, const struct module *libjvm)
{
    struct hotspot *jvm;

    return hotspot_open(process, libjvm, &jvm) ? NULL : jvm;
}

static void close_jvm(void *jvm)
{
    hotspot_close(jvm);
}

static bool owns(void *jvm, uint64_t address, const struct module *module)
{
    (void)module;
    return hotspot_contains(jvm, address);
}

static enum frame_step unwind(void *jvm, const struct stack_copy *copy, bool interrupted,
                              struct registers *registers, struct stack *stack)
{
    int result = hotspot_unwind(jvm, copy, interrupted, registers, stack);

    return result > 0 ? STEP_TO_CALLER : result ? STEP_FAILED : STEP_OUTERMOST;
}

const struct unwinder hotspot_unwinder = {
    .detect = detect, .open = open_jvm, .close = close_jvm, .owns = owns, .unwind = unwind};
