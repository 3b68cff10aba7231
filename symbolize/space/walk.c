/* Names for addresses, and the walk through a copied stack. */
#include <inttypes.h>
#include <sys/user.h>

#include "compat/util/table.h"
#include "compat/util/text.h"
#include "symbolize/space/space_internal.h"
#include "symbolize/space/x86_frames.h"
#include "symbolize/unwind/call_chain.h"
#include "symbolize/unwind/frame_info.h"

enum {
    /* A JIT makes new addresses without end, and a name is never freed. */
    MAX_ADDRESS_NAMES = 4096,
    /* Only a thread's outermost functions keep this much in a frame, and their callers stay. */
    HUGE_FRAME_BYTES = 128 << 10,
    MAX_FRAME_POINTER_SEARCH = 2 << 20,
    MAX_FRAME_POINTER_TRIES = 32,
    MAX_CLONE_BYTES = 256,
    STACK_ALIGNMENT = 16,
};

/* The copy of a stack, and the page of the process that was last read to extend it. */
struct live_stack {
    struct stack_copy copy;
    struct process *process;
    bool readable;
    uint64_t page_address;
    uint8_t page[PAGE_SIZE];
};

struct walk {
    struct space *space;
    const struct stack_copy *copy;
    struct live_stack *live;
    struct stack *stack;
    struct registers frame;
    bool is_return; /* the IP follows a call, which may be its function's last instruction */
    /* It has left the copy for another stack of a running thread, which has changed since. */
    bool is_late;
    bool is_in_throw; /* it has passed a function whose return address a throw replaces */
};

static bool read_live(const struct stack_copy *copy, uint64_t address, uint64_t *word)
{
    struct live_stack *live = (struct live_stack *)copy;
    uint64_t page_address = address & PAGE_MASK, sp = copy->registers.value[CPU_SP];

    /* What lies just below the stack pointer has been popped, and may be overwritten by now. */
    if (!live->readable || !page_address || address % sizeof(*word) ||
        (address < sp && sp - address < PAGE_SIZE))
        return false;
    if (page_address != live->page_address) {
        bool failed = process_read(live->process, page_address, live->page, PAGE_SIZE);

        live->page_address = failed ? 0 : page_address;
        if (failed)
            return false;
    }
    memcpy(word, live->page + (address - page_address), sizeof(*word));
    return true;
}

static const char *name_without_file(struct space *space, const struct region *region,
                                     uint64_t address, bool by_function)
{
    static struct table named_addresses;
    const char *name = space->perf_map ? perf_map_name(space->perf_map, address) : NULL;
    const char *place = !region ? "[unknown]" : *region->path ? basename(region->path) : "[anon]";

    if (name)
        return name;
    if (!by_function && table_count(&named_addresses) < MAX_ADDRESS_NAMES)
        table_put(&named_addresses, &address, sizeof(address), 0);
    if (by_function || !table_get(&named_addresses, &address, sizeof(address)))
        return text_format("%s", place);
    return text_format("%s+%#" PRIx64, place, region ? address - region->origin : address);
}

static const struct frame_info *info_in(const struct region *region, uint64_t address)
{
    const struct module *module = region ? region->module : NULL;

    return module ? frame_info_at(module->file, address - module->bias) : NULL;
}

/* A uretprobe's trampoline is the first byte of its page, so it must be looked up as it is. */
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
                        bool by_function, struct stack *stack)
{
    for (size_t i = 0; i < (info ? info->depth : 1); i++) {
        struct frame frame =
            info ? info->frames[i]
                 : (struct frame){.name = name_without_file(space, region, address, by_function)};

        if (by_function && info && info->start_name)
            frame.name = info->start_name;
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
    return push_frames(space, region, info_in(region, address), address, 0, false, stack);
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

static enum frame_step follow_chain(struct walk *walk, size_t first)
{
    for (size_t i = first; i < walk->copy->chain_length; i++) {
        uint64_t address = walk->copy->chain[i] - 1;
        const struct region *region = caller_region(walk->space, address + 1);
        const struct frame_info *info = info_in(region, address);

        if (!info || !push_frames(walk->space, region, info, address, 0, true, walk->stack))
            break;
        if (info->method == CALLER_NONE || info->method == CALLER_IF_PARENT)
            return STEP_OUTERMOST;
    }
    return STEP_FAILED;
}

/* The kernel's chain shows a stack that is not in the copy as it was at the sample. */
static bool finish_by_chain(struct walk *walk)
{
    uint64_t pointer = walk->frame.value[CPU_BP];
    size_t index = pointer ? call_chain_index(walk->copy, pointer) : 0, depth = walk->stack->depth;

    if (index && follow_chain(walk, index) == STEP_OUTERMOST)
        return true;
    walk->stack->depth = depth;
    return false;
}

static enum frame_step return_to_other_stack(struct walk *walk)
{
    struct frame_rule rule = frame_rule_of_frame_pointer();

    if (finish_by_chain(walk))
        return STEP_OUTERMOST;
    /* A thread's first functions have no frame pointer to leave. */
    if (!walk->frame.value[CPU_BP])
        return walk->copy->only_sp_and_ip ? STEP_FAILED : STEP_OUTERMOST;
    return frame_rule_apply(&rule, walk->copy, &walk->frame);
}

/* Whether a return address that was read late follows a call of the function just left. */
static bool return_fits(const struct walk *walk, const char *passed_caller)
{
    uint64_t address = walk->frame.value[CPU_IP], callee;
    const struct region *region = space_known_region(walk->space, address);
    const struct frame_info *info = info_in(region, address - 1);

    if (!info)
        return false;
    /* The first return address of a goroutine follows no call. */
    if (info->method == CALLER_NONE)
        return !passed_caller;
    if (!x86_call_ends_at(region->module->file, address - region->module->bias, &callee))
        return false;
    if (!callee)
        return !passed_caller;
    info = frame_info_at(region->module->file, callee);

    const char *name = info ? info->frames[info->depth - 1].name : "";
    return name == walk->stack->frames[walk->stack->depth - 1].name ||
           (passed_caller && strcmp(name, passed_caller) == 0);
}

static enum frame_step apply_rule(struct walk *walk, const struct frame_rule *rule)
{
    const struct register_rule *ip = &rule->registers[0];
    uint64_t size = walk->frame.value[ip->base] + ip->offset - walk->frame.value[CPU_SP];

    if (walk->live->process && (int64_t)size >= HUGE_FRAME_BYTES)
        walk->live->readable = true;
    return frame_rule_apply(rule, walk->copy, &walk->frame);
}

/* The parent has a return address on top of its stack. Old kernels do not report clone's result. */
static enum frame_step leave_clone(struct walk *walk, const struct frame_rule *rule)
{
    uint64_t address, callee;

    if (walk->is_return || !stack_copy_word(walk->copy, walk->frame.value[CPU_SP], &address))
        return STEP_OUTERMOST;

    const struct region *region = space_known_region(walk->space, address);
    const struct module *module = region ? region->module : NULL;
    if (!module || !x86_call_ends_at(module->file, address - module->bias, &callee) ||
        (callee && walk->frame.value[CPU_IP] - (callee + module->bias) > MAX_CLONE_BYTES))
        return STEP_OUTERMOST;
    return apply_rule(walk, rule);
}

static enum frame_step leave_frame(struct walk *walk, const struct module *module,
                                   const struct frame_info *info, uint64_t address)
{
    switch (info ? info->method : CALLER_BY_FRAME_POINTER) {
    case CALLER_BY_RULE:
        return apply_rule(walk, &info->rule);
    case CALLER_BY_EXPRESSION:
        return frame_step_slowly(&info->entry, address - module->bias, walk->copy, &walk->frame);
    case CALLER_BY_SIGNAL_FRAME:
        return frame_leave_signal(walk->copy, &walk->frame);
    case CALLER_BY_FRAME_POINTER:
        return is_caller_of_main(walk->stack) ? STEP_OUTERMOST : follow_frame_pointer(walk);
    case CALLER_ON_OTHER_STACK:
        return return_to_other_stack(walk);
    case CALLER_IF_PARENT:
        return leave_clone(walk, &info->rule);
    case CALLER_NONE:
        return STEP_OUTERMOST;
    default:
        return is_caller_of_main(walk->stack) ? STEP_OUTERMOST : STEP_FAILED;
    }
}

/* The index of the unwinder whose runtime generated this code, or -1. */
static int owner_of(const struct space *space, const struct region *region, uint64_t address)
{
    for (int i = 0; language_unwinders[i]; i++) {
        void *state = space->unwinder_states[i];

        if (state && language_unwinders[i]->owns &&
            language_unwinders[i]->owns(state, address, region ? region->module : NULL))
            return i;
        if (state && language_unwinders[i]->owns_mapping && region && !region->module &&
            language_unwinders[i]->owns_mapping(state, region->path))
            return i;
    }
    return -1;
}

static enum frame_step step_in_runtime(struct walk *walk, int owner)
{
    uint64_t sp = walk->frame.value[CPU_SP];
    enum frame_step result =
        language_unwinders[owner]->unwind(walk->space->unwinder_states[owner], walk->copy,
                                          !walk->is_return, &walk->frame, walk->stack);

    walk->is_return = true;
    return result == STEP_TO_CALLER && walk->frame.value[CPU_SP] <= sp ? STEP_FAILED : result;
}

/*
 * A null return address is the other way to mark a thread's first frame. But the tables can lead to
 * any word in the middle of a switch: swapcontext and longjmp have moved sp, which misaligns the
 * frame, and a throw has put the catching function in place of the unwinder's caller.
 */
static bool is_first_frame(const struct walk *left)
{
    return left->frame.value[CPU_SP] % STACK_ALIGNMENT == 0 && !left->is_in_throw;
}

static enum frame_step step(struct walk *walk)
{
    uint64_t ip = walk->frame.value[CPU_IP], sp = walk->frame.value[CPU_SP];
    uint64_t address = ip - walk->is_return;
    const struct region *region =
        walk->is_return ? caller_region(walk->space, ip) : space_region_at(walk->space, ip);

    if (region ? region->kind == REGION_UPROBES : walk->is_return)
        return STEP_FAILED;
    int owner = owner_of(walk->space, region, ip);
    if (owner >= 0)
        return step_in_runtime(walk, owner);

    const struct frame_info *info = info_in(region, address);
    if (!push_frames(walk->space, region, info, address, sp, walk->copy->by_function, walk->stack))
        return STEP_FAILED;
    /* Unwinding further may replace the cached info. */
    bool has_frame_pointer = info && info->frames[0].kind == FRAME_MANAGED;
    const char *passed_caller = info ? info->passed_caller : NULL;
    bool changes_stack =
        info && (info->method == CALLER_BY_SIGNAL_FRAME || info->method == CALLER_ON_OTHER_STACK);
    bool interrupts = info && info->interrupts;
    walk->is_in_throw |= info && info->rule.may_jump_to_handler;
    if (walk->is_late && has_frame_pointer) {
        if (finish_by_chain(walk))
            return STEP_OUTERMOST;
        info = info_in(region, address);
    }

    enum frame_step result = leave_frame(walk, info ? region->module : NULL, info, address);
    walk->is_late |=
        changes_stack && walk->copy->chain &&
        walk->frame.value[CPU_SP] - walk->copy->registers.value[CPU_SP] > walk->copy->size;
    if (result == STEP_TO_CALLER && walk->is_late && !interrupts &&
        !return_fits(walk, passed_caller))
        return STEP_FAILED;
    /* Only an innermost frame can be empty. */
    if (result == STEP_TO_CALLER && walk->frame.value[CPU_SP] < sp + walk->is_return &&
        !changes_stack)
        return STEP_FAILED;
    walk->is_return = !interrupts;
    if (result == STEP_TO_CALLER && walk->is_return && !walk->frame.value[CPU_IP])
        return is_first_frame(walk) ? STEP_OUTERMOST : STEP_FAILED;
    return result;
}

/* Steps while it can. Leaves the walk at the frame that it could not leave, if there is one. */
static enum frame_step walk_on(struct walk *walk, size_t *depth_before)
{
    for (;;) {
        struct walk before = *walk;

        *depth_before = walk->stack->depth;
        enum frame_step result = step(walk);
        if (result == STEP_FAILED)
            *walk = before;
        if (result != STEP_TO_CALLER)
            return result;
    }
}

/* function is 0 if any callee will do. */
static bool may_return_to(struct space *space, uint64_t address, uint64_t function)
{
    const struct region *region = space_known_region(space, address);
    uint64_t callee;

    if (!region || !region->module)
        return region != NULL;
    return x86_call_ends_at(region->module->file, address - region->module->bias, &callee) &&
           (!callee || !function || callee + region->module->bias == function);
}

/*
 * The walk has stopped at a frame that needs bp, which no function further in has saved. bp points
 * to the word below the frame's return address. The prologue tells where that is, unless the
 * function has used alloca; then it is further up, among locals that may hold stale return
 * addresses. A place is accepted if its call fits and the walk from there reaches the stack's end.
 */
static enum frame_step search_frame_pointer(const struct walk *stopped, size_t depth)
{
    uint64_t address = stopped->frame.value[CPU_IP] - stopped->is_return;
    const struct module *module = space_module_at(stopped->space, address);
    uint64_t first = stopped->frame.value[CPU_SP], function = 0, size, word;
    struct stack *stack = stopped->stack;
    size_t stopped_depth = stack->depth, ignored;
    const struct frame_info *info = info_in(space_region_at(stopped->space, address), address);
    int tries = 0;

    if (info && info->method == CALLER_ON_OTHER_STACK)
        return STEP_FAILED;
    if (module && !elf_file_frame_range(module->file, address - module->bias, &function, &size)) {
        first += x86_fixed_frame_size(module->file, function);
        function += module->bias;
    }
    for (uint64_t bp = first;
         bp - first < MAX_FRAME_POINTER_SEARCH && tries < MAX_FRAME_POINTER_TRIES &&
         stack_copy_word(stopped->copy, bp + sizeof(word), &word);
         bp += sizeof(word)) {
        if (!may_return_to(stopped->space, word, bp == first ? 0 : function))
            continue;

        struct walk walk = *stopped;
        walk.frame.value[CPU_BP] = bp;
        stack->depth = depth;
        tries++;
        if (walk_on(&walk, &ignored) == STEP_OUTERMOST)
            return STEP_OUTERMOST;
        if (stack->depth == STACK_MAX_FRAMES)
            return STEP_FAILED;
    }
    stack->depth = stack->depth < stopped_depth ? stack->depth : stopped_depth;
    return STEP_FAILED;
}

void space_unwind(struct space *space, const struct stack_copy *copy, struct stack *stack)
{
    struct live_stack live;
    struct walk walk = {.space = space,
                        .copy = &live.copy,
                        .live = &live,
                        .stack = stack,
                        .frame = copy->registers};
    size_t depth;

    live.copy = *copy;
    if (copy->only_sp_and_ip)
        walk.frame.value[CPU_BP] = live.copy.registers.value[CPU_BP] = call_chain_start(copy);
    live.copy.read_live = read_live;
    live.process = space->process;
    live.readable = space->process && copy->current;
    live.page_address = 0;
    space_open_unwinders(space);
    enum frame_step result = walk_on(&walk, &depth);
    if (result == STEP_FAILED && copy->only_sp_and_ip && !walk.frame.value[CPU_BP])
        result = search_frame_pointer(&walk, depth);
    stack->truncated |= result == STEP_FAILED;
    for (size_t i = 0; language_unwinders[i]; i++) {
        /* Frames that are kept apart from the machine stack are found by their thread. */
        if (space->unwinder_states[i] && language_unwinders[i]->merge &&
            (copy->tid || !language_unwinders[i]->layout))
            language_unwinders[i]->merge(space->unwinder_states[i], walk.copy, stack);
    }
}
