#include "core/call_stacks.h"

#include "compat/text.h"
#include "symbolize/kallsyms.h"

/* The most that perf copies, and the word before it. */
#define MOST_STACK_BYTES (UINT16_MAX + sizeof(uint64_t))

/*
 * At a uretprobe the registers are the caller's already. With the return address pushed back, they
 * are what they were at the function's entry, as far as unwinding cares.
 */
static void unwind_from_entry(struct space *space, uint64_t entry, const struct stack_copy *copy,
                              struct stack *stack)
{
    static uint8_t bytes[MOST_STACK_BYTES];
    struct stack_copy before = {copy->registers, bytes, copy->size + sizeof(uint64_t)};

    memcpy(bytes, &copy->registers.value[CPU_IP], sizeof(uint64_t));
    memcpy(bytes + sizeof(uint64_t), copy->bytes, copy->size);
    before.registers.value[CPU_SP] -= sizeof(uint64_t);
    before.registers.value[CPU_IP] = entry;
    space_unwind(space, &before, stack);
}

void call_stack_user(const struct target *target, const struct site *site,
                     const struct event *event, struct stack *stack)
{
    const struct module *module =
        site->kind == PROBE_USER_RETURN ? target_module(target, site->module.file) : NULL;

    stack->depth = 0;
    stack->cut = false;
    if (event->has_user_stack && module)
        unwind_from_entry(target->space, module->bias + site->address, &event->user_stack, stack);
    else if (event->has_user_stack)
        space_unwind(target->space, &event->user_stack, stack);
}

static bool is_trampoline(const char *name)
{
    return strstr(name, "kretprobe_trampoline") || strstr(name, "rethook_trampoline");
}

/*
 * A kretprobe's chain starts with the trampoline or, in newer kernels, with the direct caller that
 * it stands in for.
 */
void call_stack_kernel(const struct site *site, const struct event *event, uint64_t return_address,
                       struct stack *stack)
{
    stack->depth = 0;
    stack->cut = false;
    if (site_is_user(site))
        return;
    stack_push(stack, text_format("%s", site->kernel_name));

    bool first = true;
    for (size_t i = 0; i < event->kernel_depth; i++) {
        uint64_t address = event->kernel_frames[i];

        if (address >= (uint64_t)PERF_CONTEXT_MAX)
            continue;
        if (first && is_trampoline(kallsyms_name(address)))
            address = return_address;
        first = false;
        if (address && !is_trampoline(kallsyms_name(address)))
            stack_push(stack, kallsyms_name(address - 1));
    }
}
