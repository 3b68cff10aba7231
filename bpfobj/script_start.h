/*
 * Starts the capture of a thread's script frames, which script.bpf.c carries out in tail calls.
 * Those do not return, so the hit's record waits in a map, and is sent after the frames.
 */
#pragma once

#include "bpfobj/hit.h"
#include "bpfobj/script.h"

#define X86_USER_CODE_SEGMENT 0x33
#define X86_KERNEL_STACK_BYTES 16384
#define X86_FRED_PADDING 16

/* The end of a struct pt_regs. */
struct x86_interrupt_frame {
    uint64_t code_segment, flags, stack_pointer, stack_segment;
};

INLINE uint64_t saved_stack_pointer(uint64_t end)
{
    struct x86_interrupt_frame frame = {0};

    helper_read(&frame, sizeof(frame), end - sizeof(frame));
    return (uint16_t)frame.code_segment == X86_USER_CODE_SEGMENT ? frame.stack_pointer : 0;
}

/* In the kernel, the user's registers are at the top of the thread's kernel stack. 0 if not. */
INLINE uint64_t user_stack_pointer(const struct registers *registers)
{
    uint64_t segment = registers->value[CPU_CS], stack_pointer = registers->value[CPU_SP];

    opaque(segment);
    if ((uint16_t)segment == X86_USER_CODE_SEGMENT)
        return stack_pointer;
    uint64_t top = (stack_pointer | (X86_KERNEL_STACK_BYTES - 1)) + 1;
    return saved_stack_pointer(top) ?: saved_stack_pointer(top - X86_FRED_PADDING);
}

INLINE struct script_walk *script_walk_here(void)
{
    uint32_t cpu = helper_cpu();

    return map_lookup(MAP_SCRIPT_WALKS, &cpu);
}

/* Returns only if there is nothing to capture, or no way to. record is of so many words. */
INLINE void script_start(void *context, uint32_t tgid, const uint64_t *record, const int words)
{
    uint32_t owner = tgid;

    if (!map_lookup(MAP_SCRIPT_LAYOUTS, &owner)) {
        owner = SCRIPT_ANY_PROCESS;
        if (!map_lookup(MAP_SCRIPT_LAYOUTS, &owner))
            return;
    }
    uint64_t stack_pointer = user_stack_pointer(context);
    struct script_walk *walk = script_walk_here();
    /* From Linux 6.0 a uprobe's program can be preempted by another. */
    if (!walk || load(walk, busy))
        return;
    store(walk, busy, 1);
    store(walk, owner, owner);
    store(walk, stack_pointer, stack_pointer);
    store(walk, group, 0);
    UNROLL
    for (int i = 0; i < words; i++)
        store(walk, record[i], record[i]);
    helper_tail_call(context, param(MAP_SCRIPT_PROGRAMS), SCRIPT_FIND_THREAD);
    store(walk, busy, 0);
}

/* Sends a record with the thread's stack. It has to be the last thing that a program does. */
#define hit_send_with_stack(hit, record)                                                           \
    do {                                                                                           \
        _Static_assert(sizeof(*(record)) <= RECORD_MAX_WORDS * sizeof(uint64_t),                   \
                       "it has to wait");                                                          \
        hit_count(hit, COUNTER_SENT);                                                              \
        if (param(PARAM_SCRIPTS))                                                                  \
            script_start((hit)->context, (hit)->tgid, (const uint64_t *)(record),                  \
                         sizeof(*(record)) / sizeof(uint64_t));                                    \
        uint64_t send_cpu = helper_cpu();                                                          \
        helper_output((hit)->context, param(MAP_STACK_OUTPUT), send_cpu, record,                   \
                      sizeof(*(record)));                                                          \
    } while (0)
