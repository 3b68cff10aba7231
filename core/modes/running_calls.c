/*
 * BPF keeps an entry for each call until it returns, so one that an exception, a panic or a longjmp
 * has left stays there too. The target's stack, read while it runs on, tells the two apart.
 */
#include "core/modes/running_calls.h"

#include <poll.h>

#include "compat/kernel/host.h"
#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "core/modes/call_stacks.h"
#include "core/modes/thread_stack.h"
#include "probes/perf/single_sample.h"

#define PAGE_BYTES 4096
#define SAMPLE_WAIT_MS 100
/* A stack pointer this near above a frame is on the same stack, and not on a coroutine's. */
#define SAME_STACK_BYTES (16 << 10)

static bool read_word(const struct running_call *open, uint64_t address, uint64_t *word)
{
    return process_read(open->target->process, address, word, sizeof(*word)) == 0;
}

/* The line ends with the stack pointer and the instruction pointer, or says "running". */
static uint64_t blocked_stack_pointer(const struct running_call *open)
{
    char *text = process_read_thread_file(open->target->process, open->tid, "syscall");
    char *ip = text ? strrchr(text, ' ') : NULL;
    char *sp = ip ? memrchr(text, ' ', ip - text) : NULL;
    uint64_t value = sp ? strtoull(sp, NULL, 16) : 0;

    free(text);
    return value;
}

static bool locate_in_coroutine(struct running_call *open)
{
    const struct coroutine_layout *layout = &open->site->coroutine_layout;
    uint64_t coroutine = open->key->owner, top, word;

    if (layout->id_offset && (!read_word(open, coroutine + layout->id_offset, &word) ||
                              word != open->call->coroutine_id))
        return false;
    if (layout->status_offset && (!read_word(open, coroutine + layout->status_offset, &word) ||
                                  (uint8_t)word == layout->dead_status))
        return false;
    if (!read_word(open, coroutine + layout->stack_top_offset, &top))
        return false;
    open->return_slot = top - open->key->position;
    return true;
}

static bool is_trampoline(uint64_t address)
{
    return address && address % PAGE_BYTES == 0;
}

static bool still_runs(struct running_call *open)
{
    uint64_t word;

    open->return_slot = open->key->position;
    if (open->site->in_coroutine ? !locate_in_coroutine(open)
                                 : !process_thread_alive(open->target->process, open->tid))
        return false;
    if (!open->site->in_coroutine)
        open->thread_sp = blocked_stack_pointer(open);
    if (!site_is_user(open->site) || open->site->frame.address.present)
        return true;
    if (open->thread_sp > open->return_slot &&
        open->thread_sp - open->return_slot < SAME_STACK_BYTES)
        return false;
    return read_word(open, open->return_slot, &word) &&
           (word == open->call->return_address || is_trampoline(word));
}

/* The callers' frames have not changed since the entry, though Go may have moved them. */
static struct registers registers_at_entry(const struct running_call *open)
{
    const uint64_t *saved = open->call->registers;
    struct registers registers = {0};

    for (int i = CPU_R15; i <= CPU_BX; i++)
        registers.value[i] = saved[i];
    registers.value[CPU_IP] = saved[CALL_SAVED_IP];
    registers.value[CPU_SP] = open->return_slot - open->site->return_offset;
    registers.value[CPU_BP] += registers.value[CPU_SP] - saved[CALL_SAVED_SP];
    return registers;
}

static void sample_running_thread(const struct running_call *open, struct stack *stack)
{
    const struct thread_reader reader = {.space = open->target->space};
    static struct thread_stack running;
    struct single_sample sample;
    struct event event;

    if (single_sample_open(&sample, open->tid, RUN_DEFAULT_STACK_BYTES, false))
        return;
    poll(&(struct pollfd){.fd = sample.fd, .events = POLLIN}, 1, SAMPLE_WAIT_MS);
    if (single_sample_read(&sample, &event)) {
        thread_read_sample(&reader, &event, &running);
        stack_copy_frames(stack, &running.user);
    }
    single_sample_close(&sample);
}

/* Where the thread is blocked says most. If it runs, its callers at least are as they were. */
static void read_user_stack(const struct running_call *open, struct stack *stack)
{
    struct thread_reader reader = {.space = open->target->space};
    static struct thread_stack blocked;

    stack_clear(stack);
    stack->truncated = true;
    if (open->thread_sp && !thread_reader_open(&reader) &&
        !thread_read_waiting(&reader, open->tid, 0, &blocked) && !blocked.moved)
        stack_copy_frames(stack, &blocked.user);
    if (open->thread_sp)
        thread_reader_close(&reader);
    if (stack->truncated && site_is_user(open->site) && !open->site->frame.address.present) {
        struct stack_copy copy = {.registers = registers_at_entry(open), .current = true};

        stack_clear(stack);
        space_unwind(open->target->space, &copy, stack);
    } else if (!stack->depth && open->site->frame.address.present) {
        sample_running_thread(open, stack);
    }
}

static void read_kernel_stack(const struct maps *maps, const struct running_call *open,
                              struct stack *stack)
{
    char *text = open->site->in_coroutine
                     ? NULL
                     : process_read_thread_file(open->target->process, open->tid, "stack");

    call_stack_kernel_running(maps, open->site, open->call, text ? text : "", stack);
    free(text);
}

static const char *thread_name(const struct running_call *open)
{
    char *text = process_read_thread_file(open->target->process, open->tid, "comm");
    const char *name = text ? text_intern(text, strcspn(text, "\n")) : open->target->comm;

    free(text);
    return name;
}

static int report_one(const struct mode *mode, const struct slow_trace *trace,
                      struct running_call *open, uint64_t now_ns, running_fn take)
{
    struct stack user_stack, kernel_stack;
    struct slow_call call = {.source = {open->target->pid, open->tid, thread_name(open)},
                             .start_ns = open->call->start_ns,
                             .duration_ns = now_ns - open->call->start_ns,
                             .coroutine = open->call->coroutine_id,
                             .user_stack = trace->user_stacks ? &user_stack : NULL,
                             .kernel_stack = trace->kernel_stacks ? &kernel_stack : NULL};

    if (trace->user_stacks)
        read_user_stack(open, &user_stack);
    if (trace->kernel_stacks)
        read_kernel_stack(tracer_maps(mode->tracer), open, &kernel_stack);
    return take(mode->planner.state, open, &call);
}

/* False if its process or its probes are gone. */
static bool identify(struct tracer *tracer, const struct table *tids, const struct slow_entry *call,
                     struct running_call *open)
{
    const struct deployed_site *deployed =
        registry_site(&tracer_targets(tracer)->registry, call->site);
    const pid_t *tid = table_get(tids, &call->tid, sizeof(call->tid));

    *open = (struct running_call){.key = table_key(call, NULL), .call = call};
    open->target = process_table_by_tgid(&tracer_targets(tracer)->processes, open->key->tgid);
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

int running_report(const struct mode *mode, const struct slow_trace *trace,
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
            err = report_one(mode, trace, &opens[i], now_ns, take);
    }
    free(opens);
    table_clear(&calls);
    return err;
}
