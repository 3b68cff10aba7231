/* Names for addresses, and the walk through a copied stack. */
#include <inttypes.h>

#include "compat/util/text.h"
#include "symbolize/space/space_internal.h"
#include "symbolize/unwind/frame_info.h"

struct walk {
    struct space *space;
    const struct stack_copy *copy;
    struct stack *stack;
    struct registers frame;
    bool
        is_return; /* the frame's IP follows a call, which may be its function's last instruction */
};

static const char *name_without_file(struct space *space, const struct region *region,
                                     uint64_t address)
{
    const char *name = space->perf_map ? perf_map_name(space->perf_map, address) : NULL;

    if (name)
        return name;
    return text_format("%s+%#" PRIx64,
                       !region         ? "[unknown]"
                       : *region->path ? basename(region->path)
                                       : "[anon]",
                       region ? address - region->origin : address);
}

static const struct frame_info *info_in(const struct region *region, uint64_t address)
{
    const struct module *module = region ? region->module : NULL;

    return module ? frame_info_at(module->file, address - module->bias) : NULL;
}

/* The trampoline is the first byte of its page, so the address before it is in no region of ours.
 */
static const struct region *caller_region(struct space *space, uint64_t return_address)
{
    const struct region *region = space_region_at(space, return_address);

    if (region && region->kind == REGION_UPROBES)
        return NULL;
    return region && return_address > region->start ? region
                                                    : space_region_at(space, return_address - 1);
}

/* info is NULL for code that belongs to no file. */
static bool push_frames(struct space *space, const struct region *region,
                        const struct frame_info *info, uint64_t address, uint64_t stack_pointer,
                        struct stack *stack)
{
    for (size_t i = 0; i < (info ? info->depth : 1); i++) {
        struct frame frame =
            info ? info->frames[i]
                 : (struct frame){.name = name_without_file(space, region, address)};

        frame.address = address;
        frame.stack_pointer = stack_pointer;
        if (!stack_push(stack, &frame))
            return false;
    }
    return true;
}

bool space_push_frame(struct space *space, uint64_t address, bool is_return, struct stack *stack)
{
    const struct region *region =
        is_return ? caller_region(space, address) : space_region_at(space, address);

    if (!region && is_return) {
        stack->truncated = true;
        return false;
    }
    address -= is_return;
    return push_frames(space, region, info_in(region, address), address, 0, stack);
}

/* musl has no unwind tables, but nothing of interest lies beyond the function that calls main. */
static bool is_caller_of_main(const struct stack *stack)
{
    return stack->depth >= 2 && !strcmp(stack->frames[stack->depth - 2].name, "main");
}

/* Without frame pointers bp holds anything, so it has to point into the rest of this stack. */
static enum frame_step follow_frame_pointer(struct walk *walk)
{
    struct frame_rule rule = frame_rule_of_frame_pointer();
    uint64_t pointer = walk->frame.value[CPU_BP];

    if (pointer < walk->frame.value[CPU_SP] || pointer % sizeof(pointer))
        return STEP_FAILED;
    enum frame_step step = frame_rule_apply(&rule, walk->copy, &walk->frame);
    return walk->frame.value[CPU_IP] ? step : STEP_FAILED;
}

static enum frame_step leave_frame(struct walk *walk, const struct module *module,
                                   const struct frame_info *info, uint64_t address)
{
    switch (info ? info->method : CALLER_BY_FRAME_POINTER) {
    case CALLER_BY_RULE:
        return frame_rule_apply(&info->rule, walk->copy, &walk->frame);
    case CALLER_BY_EXPRESSION:
        return frame_step_slowly(module->file, &info->entry, address - module->bias, walk->copy,
                                 &walk->frame);
    case CALLER_BY_SIGNAL_FRAME:
        return frame_leave_signal(walk->copy, &walk->frame);
    case CALLER_BY_FRAME_POINTER:
        return is_caller_of_main(walk->stack) ? STEP_OUTERMOST : follow_frame_pointer(walk);
    case CALLER_NONE:
        return STEP_OUTERMOST;
    default:
        return is_caller_of_main(walk->stack) ? STEP_OUTERMOST : STEP_FAILED;
    }
}

/* The index of the unwinder whose runtime generated this code, or -1. */
static int owner_of(const struct space *space, uint64_t address)
{
    for (int i = 0; language_unwinders[i]; i++) {
        void *state = space->unwinder_states[i];

        if (state && language_unwinders[i]->owns && language_unwinders[i]->owns(state, address))
            return i;
    }
    return -1;
}

static enum frame_step step_in_runtime(struct walk *walk, int owner)
{
    uint64_t sp = walk->frame.value[CPU_SP];
    enum frame_step result = language_unwinders[owner]->unwind(
        walk->space->unwinder_states[owner], walk->copy, &walk->frame, walk->stack);

    walk->is_return = true;
    return result == STEP_TO_CALLER && walk->frame.value[CPU_SP] <= sp ? STEP_FAILED : result;
}

static enum frame_step step(struct walk *walk)
{
    uint64_t ip = walk->frame.value[CPU_IP], sp = walk->frame.value[CPU_SP];
    uint64_t address = ip - walk->is_return;
    const struct region *region =
        walk->is_return ? caller_region(walk->space, ip) : space_region_at(walk->space, ip);

    if (region ? region->kind == REGION_UPROBES : walk->is_return)
        return STEP_FAILED;
    int owner = owner_of(walk->space, ip);
    if (owner >= 0)
        return step_in_runtime(walk, owner);

    const struct frame_info *info = info_in(region, address);
    if (!push_frames(walk->space, region, info, address, sp, walk->stack))
        return STEP_FAILED;
    enum frame_step result = leave_frame(walk, info ? region->module : NULL, info, address);
    /* Only an innermost frame can be empty, and only a signal can lead to a lower stack. */
    if (result == STEP_TO_CALLER && walk->frame.value[CPU_SP] < sp + walk->is_return &&
        !(info && info->method == CALLER_BY_SIGNAL_FRAME))
        return STEP_FAILED;
    walk->is_return = !(info && info->interrupts);
    /* A null return address is the other way to mark a thread's first frame. */
    if (result == STEP_TO_CALLER && walk->is_return && !walk->frame.value[CPU_IP])
        return STEP_OUTERMOST;
    return result;
}

void space_unwind(struct space *space, const struct stack_copy *copy, struct stack *stack)
{
    struct walk walk = {.space = space, .copy = copy, .stack = stack, .frame = copy->registers};
    enum frame_step result;

    space_open_unwinders(space);
    do
        result = step(&walk);
    while (result == STEP_TO_CALLER);
    stack->truncated |= result == STEP_FAILED;
    for (size_t i = 0; copy->tid && language_unwinders[i]; i++) {
        if (space->unwinder_states[i] && language_unwinders[i]->merge)
            language_unwinders[i]->merge(space->unwinder_states[i], copy, stack);
    }
}
