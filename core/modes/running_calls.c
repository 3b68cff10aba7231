/*
 * BPF keeps an entry for each call until it returns, so one that an exception, a panic or a longjmp
 * has left stays there too. The target's stack, read while it runs on, tells the two apart.
 */
#include "core/modes/running_calls.h"

#include <stdio.h>

#include "compat/kernel/host.h"
#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "core/modes/call_stacks.h"

#define PAGE_BYTES 4096
/* A stack pointer this near above a frame is on the same stack, and not on a coroutine's. */
#define SAME_STACK_BYTES (16 << 10)

struct running_call {
    const struct state_key *place;
    const struct slow_entry *call;
    const struct site *site;
    struct target *target;
    pid_t tid;
    uint64_t slot; /* where its return address is now */
    /* Known while the thread is blocked in the kernel; otherwise 0. */
    uint64_t thread_sp, thread_ip;
};

static bool read_word(const struct running_call *open, uint64_t address, uint64_t *word)
{
    return process_read(open->target->process, address, word, sizeof(*word)) == 0;
}

/* The caller frees it. NULL if it cannot be read. */
static char *read_thread_file(const struct running_call *open, const char *name)
{
    char path[64], *text;
    size_t size;

    snprintf(path, sizeof(path), "task/%d/%s", open->tid, name);
    return process_read_file(open->target->process, path, &text, &size) ? NULL : text;
}

/* The line ends with the two registers, or says "running". */
static void locate_thread(struct running_call *open)
{
    char *text = read_thread_file(open, "syscall");
    char *ip = text ? strrchr(text, ' ') : NULL;
    char *sp = ip ? memrchr(text, ' ', ip - text) : NULL;

    open->thread_sp = sp ? strtoull(sp, NULL, 16) : 0;
    open->thread_ip = sp ? strtoull(ip, NULL, 16) : 0;
    free(text);
}

static bool locate_in_coroutine(struct running_call *open)
{
    const struct coroutine_layout *layout = &open->site->coroutine_layout;
    uint64_t coroutine = open->place->owner, top, word;

    if (layout->id_offset && (!read_word(open, coroutine + layout->id_offset, &word) ||
                              word != open->call->coroutine_id))
        return false;
    if (layout->status_offset && (!read_word(open, coroutine + layout->status_offset, &word) ||
                                  (uint8_t)word == layout->dead_status))
        return false;
    if (!read_word(open, coroutine + layout->stack_top_offset, &top))
        return false;
    open->slot = top - open->place->position;
    return true;
}

static bool is_trampoline(uint64_t address)
{
    return address && address % PAGE_BYTES == 0;
}

static bool still_runs(struct running_call *open)
{
    uint64_t word;

    open->slot = open->place->position;
    if (open->site->in_coroutine ? !locate_in_coroutine(open)
                                 : !process_thread_alive(open->target->process, open->tid))
        return false;
    if (!open->site->in_coroutine)
        locate_thread(open);
    if (!site_is_user(open->site))
        return true;
    if (open->thread_sp > open->slot && open->thread_sp - open->slot < SAME_STACK_BYTES)
        return false;
    return read_word(open, open->slot, &word) &&
           (word == open->call->return_address || is_trampoline(word));
}

/* Page by page, since the stack may end anywhere. Our own uretprobe's trampoline is undone. */
static void unwind(const struct running_call *open, const struct registers *registers,
                   uint8_t *bytes, size_t capacity, struct stack *stack)
{
    struct stack_copy copy = {.registers = *registers, .bytes = bytes};
    uint64_t sp = registers->value[CPU_SP];

    while (copy.size < capacity) {
        size_t size = PAGE_BYTES - (sp + copy.size) % PAGE_BYTES;

        size = size < capacity - copy.size ? size : capacity - copy.size;
        if (process_read(open->target->process, sp + copy.size, bytes + copy.size, size))
            break;
        copy.size += size;
    }
    uint64_t word;
    if (site_is_user(open->site) && stack_copy_word(&copy, open->slot, &word))
        memcpy(bytes + (open->slot - sp), &open->call->return_address, sizeof(word));
    stack->depth = 0;
    stack->truncated = false;
    space_unwind(open->target->space, &copy, stack);
}

/* The callers' frames have not changed since the entry, though Go may have moved them. */
static struct registers registers_at_entry(const struct running_call *open)
{
    const uint64_t *saved = open->call->registers;
    struct registers registers = {0};

    for (int i = CPU_R15; i <= CPU_BX; i++)
        registers.value[i] = saved[i];
    registers.value[CPU_IP] = saved[CALL_SAVED_IP];
    registers.value[CPU_SP] = open->slot - open->site->return_offset;
    registers.value[CPU_BP] += registers.value[CPU_SP] - saved[CALL_SAVED_SP];
    return registers;
}

/* Where the thread is blocked says most, but two registers do not always unwind from there. */
static int read_user_stack(struct running_call *open, size_t capacity, struct stack *stack)
{
    struct registers blocked = {.value = {[CPU_SP] = open->thread_sp, [CPU_IP] = open->thread_ip}};
    uint8_t *bytes = malloc(capacity);

    if (!bytes)
        return error_no_memory();
    stack->depth = 0;
    stack->truncated = true;
    if (open->thread_sp && (!site_is_user(open->site) || open->slot - open->thread_sp < capacity)) {
        unwind(open, &blocked, bytes, capacity, stack);
        locate_thread(open);
        if (open->thread_sp != blocked.value[CPU_SP] || open->thread_ip != blocked.value[CPU_IP])
            *stack = (struct stack){.truncated = true};
    }
    if (stack->truncated && site_is_user(open->site)) {
        struct registers entry = registers_at_entry(open);

        unwind(open, &entry, bytes, capacity, stack);
    }
    free(bytes);
    return 0;
}

static void read_kernel_stack(const struct maps *maps, const struct running_call *open,
                              struct stack *stack)
{
    char *text = open->site->in_coroutine ? NULL : read_thread_file(open, "stack");

    call_stack_kernel_running(maps, open->site, open->call, text ? text : "", stack);
    free(text);
}

static const char *thread_name(const struct running_call *open)
{
    char *text = read_thread_file(open, "comm");
    const char *name = text ? text_intern(text, strcspn(text, "\n")) : open->target->comm;

    free(text);
    return name;
}

static int report_one(const struct mode *mode, const struct slow_trace *trace, size_t stack_bytes,
                      struct running_call *open, uint64_t now_ns, running_fn take)
{
    struct stack user_stack, kernel_stack;
    struct slow_call call = {.source = {open->target->pid, open->tid, thread_name(open)},
                             .function = open->site->label,
                             .start_ns = open->call->start_ns,
                             .duration_ns = now_ns - open->call->start_ns,
                             .coroutine = open->call->coroutine_id,
                             .user_stack = trace->user_stacks ? &user_stack : NULL,
                             .kernel_stack = trace->kernel_stacks ? &kernel_stack : NULL};
    int err = 0;

    memcpy(call.arguments, open->call->arguments, sizeof(call.arguments));
    if (trace->user_stacks)
        err = read_user_stack(open, stack_bytes, &user_stack);
    if (trace->kernel_stacks)
        read_kernel_stack(tracer_maps(mode->tracer), open, &kernel_stack);
    return err ? err : take(mode->planner.state, open->site, &call);
}

/* False if its process or its probes are gone. */
static bool identify(struct tracer *tracer, const struct table *tids, const struct slow_entry *call,
                     struct running_call *open)
{
    const struct deployed_site *deployed =
        registry_site(&tracer_targets(tracer)->registry, call->site);
    const pid_t *tid = table_get(tids, &call->tid, sizeof(call->tid));

    *open = (struct running_call){.place = table_key(call, NULL), .call = call};
    open->target = process_table_by_tgid(&tracer_targets(tracer)->processes, open->place->tgid);
    open->site = deployed ? deployed->site : NULL;
    open->tid = host_sees_initial_pids() ? (pid_t)call->tid : tid ? *tid : 0;
    return open->site && open->target && open->target->process;
}

static int youngest_first(const void *left, const void *right)
{
    uint64_t left_ns = ((const struct running_call *)left)->call->start_ns;
    uint64_t right_ns = ((const struct running_call *)right)->call->start_ns;

    return (left_ns < right_ns) - (left_ns > right_ns);
}

int running_report(const struct mode *mode, const struct slow_trace *trace, size_t stack_bytes,
                   const struct table *tids, running_fn take)
{
    struct tracer *tracer = mode->tracer;
    uint64_t now_ns = tracer_stop_ns(tracer) ? tracer_stop_ns(tracer) : clock_now_ns();
    struct table calls = {0};
    int err = maps_read(tracer_maps(tracer), MAP_SLOW_CALLS, &calls);
    struct running_call *opens = calloc(table_count(&calls) + 1, sizeof(*opens));
    size_t count = 0;

    if (!opens) {
        table_clear(&calls);
        return error_no_memory();
    }
    for (const struct slow_entry *call = table_first(&calls); call; call = table_next(call))
        count += identify(tracer, tids, call, &opens[count]);
    qsort(opens, count, sizeof(*opens), youngest_first);

    tracer_losses(tracer)->still_running = 0;
    for (size_t i = 0; !err && i < count; i++) {
        bool young = opens[i].call->start_ns + trace->threshold_ns > now_ns;

        if (!young && !still_runs(&opens[i]))
            continue;
        tracer_losses(tracer)->still_running++;
        if (!young)
            err = report_one(mode, trace, stack_bytes, &opens[i], now_ns, take);
    }
    free(opens);
    table_clear(&calls);
    return err;
}
