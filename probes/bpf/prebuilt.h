/* The BPF programs that are embedded in the binary. */
#pragma once

#include <linux/bpf.h>
#include <stddef.h>

enum program_id {
    PROGRAM_IDLE,
    PROGRAM_EMIT,
    PROGRAM_COUNT_CALLS,
    PROGRAM_METHOD_ENTER,
    PROGRAM_METHOD_LEAVE,
    PROGRAM_COROUTINE_SWITCH,
    PROGRAM_FUNCTION_ENTER,
    PROGRAM_FUNCTION_LEAVE,
    PROGRAM_SLOW_ENTER,
    PROGRAM_SLOW_LEAVE,
    PROGRAM_ALLOC,
    PROGRAM_ALLOC_FORWARD,
    PROGRAM_LIVE_ENTER,
    PROGRAM_LIVE_LEAVE,
    PROGRAM_LIVE_FREE,
    PROGRAM_SYSCALL_ENTER,
    PROGRAM_SYSCALL_LEAVE,
    PROGRAM_SCRIPT_FIND_THREAD,
    PROGRAM_SCRIPT_READ_FRAMES,
    PROGRAM_SCRIPT_SAMPLE,
    PROGRAM_COUNT,
};

struct prebuilt {
    const char *name;
    enum bpf_prog_type type;
    const struct bpf_insn *insns;
    size_t count;
};

int prebuilt_get(enum program_id id, struct prebuilt *program);
