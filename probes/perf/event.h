/* One record of a perf ring, decoded. */
#pragma once

#include <linux/perf_event.h>

#include "bpfobj/record.h"
#include "compat/proc/process.h"
#include "symbolize/unwind/stack.h"

/* What every record of every ring holds. */
#define EVENT_STAMP (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
#define EVENT_SAMPLE_TYPE (EVENT_STAMP | PERF_SAMPLE_RAW)
/* In perf's numbering: AX to IP, and R8 to R15. */
#define EVENT_USER_REGISTERS 0xff01ffULL
#define EVENT_DATA_WORDS RECORD_MAX_WORDS

enum event_kind {
    EVENT_OTHER,
    EVENT_RECORD, /* from a BPF program */
    EVENT_SAMPLE, /* from a timer */
    EVENT_FORK,   /* a new process, not a new thread */
    EVENT_EXEC,
    EVENT_MAPPING,
    EVENT_THREAD_EXIT,
    EVENT_DROPPED,
};

/* Its pointers are into the record. */
struct event {
    enum event_kind kind;
    uint64_t time_ns;
    pid_t pid, tid; /* in oldtrace's pid namespace; 0 for a process outside it */

    uint64_t data[EVENT_DATA_WORDS]; /* a record of bpfobj/record.h */
    const void *raw;                 /* the same, at any length, and not aligned */
    size_t raw_size;
    bool has_user_stack;
    struct stack_copy user_stack;
    const uint64_t *kernel_frames;
    size_t kernel_depth;

    pid_t parent;
    const char *comm; /* after an exec */
    struct mapping mapping;
    uint64_t dropped;
};

/* A timer that takes a thread's registers and stack after each period of its time on a CPU. */
struct perf_event_attr event_timer_attributes(uint64_t period_ns, size_t stack_bytes,
                                              bool kernel_stacks);

uint64_t event_time(const struct perf_event_header *record);
uint64_t event_sample_id(const struct perf_event_header *record);
/* sample_type is that of the perf event which made a sample. A malformed record is EVENT_OTHER. */
void event_decode(const struct perf_event_header *record, uint64_t sample_type,
                  struct event *event);
