#include "probes/perf/event.h"

#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <time.h>

#include "compat/kernel/host.h"
#include "compat/kernel/kernel_version.h"
#include "compat/util/array.h"

/* The tid, the time and the identifier end every record that is not a sample. */
#define TRAILER_WORDS 3

struct reader {
    const uint8_t *at, *end;
    bool overrun;
};

static const void *take(struct reader *reader, uint64_t size)
{
    const uint8_t *start = reader->at;

    if (reader->overrun || size > (uint64_t)(reader->end - start)) {
        reader->overrun = true;
        return NULL;
    }
    reader->at += size;
    return start;
}

static uint64_t take_number(struct reader *reader, size_t size)
{
    const void *bytes = take(reader, size);
    uint64_t value = 0;

    if (bytes)
        memcpy(&value, bytes, size);
    return value;
}

#define take32(reader) take_number(reader, sizeof(uint32_t))
#define take64(reader) take_number(reader, sizeof(uint64_t))

static const char *take_string(struct reader *reader)
{
    reader->overrun |= !memchr(reader->at, '\0', reader->end - reader->at);
    return (const char *)reader->at;
}

struct perf_event_attr event_timer_attributes(uint64_t period_ns, size_t stack_bytes,
                                              bool kernel_stacks)
{
    return (struct perf_event_attr){
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = period_ns,
        .sample_type =
            EVENT_STAMP | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER | PERF_SAMPLE_CALLCHAIN,
        .sample_regs_user = EVENT_USER_REGISTERS,
        .sample_stack_user = stack_bytes & ~(sizeof(uint64_t) - 1),
        .exclude_callchain_kernel = !kernel_stacks,
        .exclude_idle = 1,
        .wakeup_events = 1,
        .disabled = 1,
        .sample_id_all = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
}

uint64_t event_time(const struct perf_event_header *record)
{
    const uint64_t *words = (const uint64_t *)record;

    return record->type == PERF_RECORD_SAMPLE ? words[3] : words[record->size / 8 - 2];
}

uint64_t event_sample_id(const struct perf_event_header *record)
{
    return ((const uint64_t *)record)[1];
}

static void decode_user_stack(struct reader *reader, struct event *event)
{
    static const enum cpu_register order[] = {CPU_AX,  CPU_BX,  CPU_CX,  CPU_DX,  CPU_SI, CPU_DI,
                                              CPU_BP,  CPU_SP,  CPU_IP,  CPU_R8,  CPU_R9, CPU_R10,
                                              CPU_R11, CPU_R12, CPU_R13, CPU_R14, CPU_R15};
    struct stack_copy *copy = &event->user_stack;

    /* There are no user registers in a kernel thread, or while kernel entry is saving them. */
    if (take64(reader) == PERF_SAMPLE_REGS_ABI_NONE)
        return;
    *copy = (struct stack_copy){0};
    for (size_t i = 0; i < ARRAY_SIZE(order); i++)
        copy->registers.value[order[i]] = take64(reader);

    uint64_t reserved = take64(reader);
    copy->bytes = take(reader, reserved);
    uint64_t copied = reserved ? take64(reader) : 0;
    copy->size = copied < reserved ? copied : reserved;
    event->has_user_stack = true;
}

/*
 * Before Linux 4.18, a sample that was taken in the kernel has -1 for bp and for the other
 * registers that C code preserves. The call chain still starts from the true bp, except in a system
 * call before Linux 4.15, which does not save it.
 */
static void forget_unreported_registers(struct stack_copy *copy)
{
    const unsigned long long *value = copy->registers.value;
    bool in_system_call = value[CPU_CX] == value[CPU_IP];

    if (value[CPU_BP] != UINT64_MAX && host_version_allowed(4, 18))
        return;
    if (in_system_call &&
        (!host_version_allowed(4, 15) || host_kernel_code() < kernel_code(4, 15, 0)))
        copy->chain_length = 0;
    copy->only_sp_and_ip = true;
    copy->registers =
        (struct registers){.value = {[CPU_SP] = value[CPU_SP], [CPU_IP] = value[CPU_IP]}};
}

/* The kernel's frames come first, and a marker leads each part. */
static void split_call_chain(struct event *event)
{
    for (size_t i = 0; event->kernel_frames && i < event->kernel_depth; i++) {
        if (event->kernel_frames[i] == PERF_CONTEXT_USER) {
            event->user_stack.chain = event->kernel_frames + i + 1;
            event->user_stack.chain_length = event->kernel_depth - i - 1;
            event->kernel_depth = i;
        }
    }
}

static void decode_sample(struct reader *reader, uint64_t sample_type, bool in_kernel,
                          struct event *event)
{
    take64(reader);
    event->pid = (pid_t)take32(reader);
    event->tid = (pid_t)take32(reader);
    take64(reader);
    if (sample_type & PERF_SAMPLE_CALLCHAIN) {
        event->kernel_depth = (uint16_t)take64(reader);
        event->kernel_frames = take(reader, event->kernel_depth * sizeof(uint64_t));
    }

    event->kind = sample_type & PERF_SAMPLE_RAW ? EVENT_RECORD : EVENT_SAMPLE;
    if (event->kind == EVENT_RECORD) {
        uint64_t size = take32(reader);
        const void *data = take(reader, size);

        event->raw = data;
        event->raw_size = size;
        memset(event->data, 0, sizeof(event->data));
        if (data)
            memcpy(event->data, data, size < sizeof(event->data) ? size : sizeof(event->data));
    }
    if (sample_type & PERF_SAMPLE_REGS_USER)
        decode_user_stack(reader, event);
    split_call_chain(event);
    if (event->kind == EVENT_SAMPLE && event->has_user_stack) {
        event->user_stack.tid = event->tid;
        event->user_stack.current = true;
        if (in_kernel)
            forget_unreported_registers(&event->user_stack);
    }
}

static void decode_mapping(struct reader *reader, struct event *event)
{
    struct mapping *mapping = &event->mapping;

    event->pid = (pid_t)take32(reader);
    event->tid = (pid_t)take32(reader);
    *mapping = (struct mapping){.start = take64(reader)};
    mapping->end = mapping->start + take64(reader);
    mapping->offset = take64(reader);
    uint32_t device_major = take32(reader);
    mapping->device = makedev(device_major, take32(reader));
    mapping->inode = take64(reader);
    take64(reader);
    /* Only executable mappings are reported. Old kernels leave out the flags of anonymous ones. */
    mapping->executable = true;
    mapping->writable = take32(reader) & PROT_WRITE;
    take32(reader);
    mapping->path = take_string(reader);
    if (!reader->overrun && strcmp(mapping->path, "//anon") == 0)
        mapping->path = "";
    event->kind = EVENT_MAPPING;
}

static void decode_task(struct reader *reader, uint32_t type, struct event *event)
{
    event->pid = (pid_t)take32(reader);
    event->parent = (pid_t)take32(reader);
    event->tid = (pid_t)take32(reader);
    if (type == PERF_RECORD_EXIT)
        event->kind = EVENT_THREAD_EXIT;
    else if (event->pid == event->tid)
        event->kind = EVENT_FORK;
}

void event_decode(const struct perf_event_header *record, uint64_t sample_type, struct event *event)
{
    struct reader reader = {.at = (const uint8_t *)(record + 1),
                            .end = (const uint8_t *)record + record->size};

    event->kind = EVENT_OTHER;
    event->pid = event->tid = 0;
    event->has_user_stack = false;
    event->kernel_depth = 0;
    if (record->size < sizeof(*record) + TRAILER_WORDS * sizeof(uint64_t))
        return;
    event->time_ns = event_time(record);

    if (record->type == PERF_RECORD_SAMPLE) {
        bool in_kernel = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;

        decode_sample(&reader, sample_type, in_kernel, event);
    } else if (record->type == PERF_RECORD_MMAP2) {
        decode_mapping(&reader, event);
    } else if (record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT) {
        decode_task(&reader, record->type, event);
    } else if (record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC) {
        event->pid = (pid_t)take32(&reader);
        event->tid = (pid_t)take32(&reader);
        event->comm = take_string(&reader);
        event->kind = EVENT_EXEC;
    } else if (record->type == PERF_RECORD_LOST) {
        take64(&reader);
        event->dropped = take64(&reader);
        event->kind = EVENT_DROPPED;
    }
    if (reader.overrun)
        event->kind = EVENT_OTHER;
}
