#include "core/modes/call_stacks.h"

#include <stdlib.h>

#include "compat/kernel/features.h"
#include "compat/util/text.h"
#include "symbolize/space/kallsyms.h"

static bool is_trampoline(const char *name)
{
    return strstr(name, "kretprobe_trampoline") || strstr(name, "rethook_trampoline");
}

/* The ORC unwinder learnt to pass the trampoline in Linux 5.16, which also renamed it. */
bool call_stack_kernel_needs_entry(void)
{
    bool has_orc = false, has_old_trampoline = false;
    size_t count;
    const struct symbol *symbols = kallsyms_functions(&count);

    for (size_t i = 0; i < count; i++) {
        has_orc |= strncmp(symbols[i].name + strspn(symbols[i].name, "_"), "orc_", 4) == 0;
        has_old_trampoline |= strcmp(symbols[i].name, "kretprobe_trampoline") == 0;
    }
    return has_orc && has_old_trampoline && feature_available(FEATURE_STACK_MAPS);
}

/* The trampoline may stand in for the direct caller, which was seen at the function's entry. */
static void push_callers(const uint64_t *chain, size_t depth, uint64_t return_address,
                         struct stack *stack)
{
    bool first = true, stopped = true;

    for (size_t i = 0; i < depth && chain[i]; i++) {
        uint64_t address = chain[i];

        if (address >= (uint64_t)PERF_CONTEXT_MAX)
            continue;
        stopped = is_trampoline(kallsyms_name(address));
        if (first && stopped)
            address = return_address;
        first = false;
        if (address && !is_trampoline(kallsyms_name(address)))
            stack_push_name(stack, FRAME_KERNEL, kallsyms_name(address - 1));
    }
    stack->truncated |= stopped;
}

/* False if no stack was taken at the entry. */
static bool push_entry_callers(const struct maps *maps, uint32_t entry_stack,
                               uint64_t return_address, struct stack *stack)
{
    uint32_t id = entry_stack - 1;
    struct kernel_stack taken;

    if (!entry_stack || !maps_lookup(maps, MAP_KERNEL_STACKS, &id, &taken))
        return false;
    push_callers(taken.frames + 1, KERNEL_STACK_FRAMES - 1, return_address, stack);
    stack->truncated |= taken.frames[KERNEL_STACK_FRAMES - 1] != 0;
    return true;
}

void call_stack_kernel(const struct maps *maps, const struct site *site, const struct event *event,
                       const struct slow_record *record, struct stack *stack)
{
    stack->depth = 0;
    stack->truncated = false;
    if (site_is_user(site))
        return;
    stack_push_name(stack, FRAME_KERNEL, text_format("%s", site->at.kernel_name));
    if (!push_entry_callers(maps, record->entry_stack, record->return_address, stack))
        push_callers(event->kernel_frames, event->kernel_depth, record->return_address, stack);
}

/* place is "+OFFSET/SIZE". Some kernels print the trampoline as the end of the function before. */
static bool is_past_end(const char *place)
{
    char *end;
    unsigned long offset = strtoul(place + 1, &end, 16);

    return *end == '/' && offset == strtoul(end + 1, NULL, 16);
}

/* Lines are "[<ADDRESS>] NAME+OFFSET/SIZE". Returns the next name, and leaves *text at its "+". */
static const char *next_kernel_function(const char **text)
{
    while ((*text = strstr(*text, "] "))) {
        const char *name = *text + strlen("] ");

        *text = name + strcspn(name, "+\n");
        if (**text == '+')
            return text_intern(name, *text - name);
    }
    return NULL;
}

void call_stack_parse_kernel(const char *text, struct stack *stack)
{
    for (const char *name; (name = next_kernel_function(&text));)
        stack_push_name(stack, FRAME_KERNEL, name);
}

void call_stack_kernel_running(const struct maps *maps, const struct site *site,
                               const struct slow_entry *call, const char *text, struct stack *stack)
{
    const char *function = site_is_user(site) ? NULL : text_format("%s", site->at.kernel_name);
    bool stopped = false;

    stack->depth = 0;
    stack->truncated = false;
    for (const char *name; (name = next_kernel_function(&text));) {
        stopped = is_trampoline(name) || is_past_end(text);
        if (!stopped) {
            stack_push_name(stack, FRAME_KERNEL, name);
            continue;
        }
        if (function && !stack->depth)
            stack_push_name(stack, FRAME_KERNEL, function);
        if (!function || stack->frames[stack->depth - 1].name != function)
            continue;
        if (push_entry_callers(maps, call->entry_stack, call->return_address, stack))
            return;
        if (call->return_address && !is_trampoline(kallsyms_name(call->return_address)))
            stack_push_name(stack, FRAME_KERNEL, kallsyms_name(call->return_address - 1));
    }
    stack->truncated |= stopped;
}
