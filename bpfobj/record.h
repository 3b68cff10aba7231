/* The records, map keys and map values that BPF programs and user space share. */
#pragma once

#ifdef __bpf__
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
#else
#include <stdint.h>
#endif

/* MAP_CONTROL, one for each CPU. Only user space writes it. */
struct control {
    uint64_t active;
    uint64_t period;       /* the least number of bytes between samples */
    uint64_t consumed;     /* how many of COUNTER_SENT have left the ring */
    uint64_t backlog_step; /* each so many records in the ring double the period */
};

enum counter {
    COUNTER_HITS,
    COUNTER_STEPPED_HITS,
    COUNTER_TRAPLESS_HITS, /* in the kernel, or behind another program on the same breakpoint */
    COUNTER_SENT,
    COUNTER_AGGREGATED,
    COUNTER_MAP_FULL, /* the hit is lost */
    COUNTER_UNTIMED,  /* it counts, but a map had no room for its time */
    COUNTER_UNNAMED,  /* or for its name */
    COUNTER_UNREADABLE,
    COUNTER_STRING_TRUNCATED,
    COUNTER_ENTERED,
    COUNTER_LEFT,
    COUNTER_ABANDONED, /* left too, but with no time */
    COUNTER_COUNT,
};

/* MAP_COUNTERS, one for each CPU. The padding keeps two CPUs off one cache line. */
struct counters {
    uint64_t value[COUNTER_COUNT];
    uint64_t random;
    uint64_t block_left, block_pick;
    uint64_t kept; /* map entries that are left in place for the next call */
    uint64_t padding[7];
};

/* MAP_PROCESSES, by tgid. */
enum process_state {
    PROCESS_TRACED,
    PROCESS_IGNORED,
    PROCESS_SEPARATE, /* it has probes of its own, so the inherited ones pass it by */
};

#define RECORD_VALUES 8
#define RECORD_STRINGS 2
#define RECORD_ID_MAPPING                                                                          \
    0 /* in place of a site: a header alone, which pairs the ids with perf's */

struct record_header {
    uint32_t site;
    uint32_t tgid, tid; /* in the initial pid namespace */
    uint32_t faulted;
};

struct hit_record {
    struct record_header header;
    uint64_t values[RECORD_VALUES];
    uint64_t strings[RECORD_STRINGS];
};

#define CALL_ARGUMENTS 6
#define COMM_SIZE 16

struct slow_record {
    struct record_header header;
    uint64_t start_ns, duration_ns;
    uint64_t arguments[CALL_ARGUMENTS];
    uint64_t result, coroutine_id;
    uint64_t entry_tid, return_address;
    uint64_t entry_stack;
    uint64_t shared_ns; /* when the goroutine and its thread last had another partner */
    char comm[COMM_SIZE];
};

/* Sampled objects are counted in fixed point. */
#define OBJECT_FRACTION_BITS 12

struct alloc_record {
    struct hit_record hit;
    uint64_t objects, bytes, extra;
};

/* MAP_STRINGS, by hash. These hashes stand for a text that the map does not hold. */
enum {
    STRING_ABSENT,
    STRING_UNREADABLE,
    STRING_NO_ROOM,
};

#define STRING_WORDS 32

/* The aligned words that hold a string. It ends at its length or its NUL, whichever is first. */
struct string {
    uint32_t skip, length;
    uint64_t words[STRING_WORDS];
};

#define CHUNK_FRAMES 31
#define STACK_CHUNKS 4

/* MAP_CHUNKS, by a hash of all the frames so far. A stack is named by its outermost chunk. */
struct chunk {
    uint64_t inner;                /* the chunk before this one, or 0 */
    uint64_t frames[CHUNK_FRAMES]; /* innermost first; 0 ends them */
};

/* From here on every key starts with a tgid, so that a dead process's entries can be found. */

#define AGGREGATE_SYSCALL 0 /* in place of a label: parts[0] is the number */
#define AGGREGATE_SHARDS 16

/* MAP_AGGREGATES. For calls, parts are the texts; for allocations, the text, the kind and the
 * stack. */
struct aggregate_key {
    uint32_t tgid;
    uint32_t id; /* a label for calls, a site for allocations */
    uint32_t shard;
    uint32_t detail; /* a latency bucket + 1, or 1 for a stack that was cut short */
    uint64_t parts[3];
};

enum aggregate_field {
    FIELD_CALLS = 0,
    FIELD_TIME,
    FIELD_SELF_TIME,
    FIELD_RETURNS,
    FIELD_OBJECTS = 0,
    FIELD_BYTES,
    FIELD_EXTRA,
    FIELD_COUNT = 4,
};

struct aggregate {
    uint64_t fields[FIELD_COUNT];
    uint64_t max;
};

/* The key of MAP_SCOPES, MAP_OPEN_CALLS and MAP_SLOW_CALLS. */
struct place {
    uint32_t tgid;
    uint32_t label;
    uint64_t owner; /* a thread or a goroutine; 0 where the position alone is unique */
    uint64_t position;
};

/* Labels that mark a thread's own entries in MAP_SCOPES and MAP_OPEN_CALLS. */
enum {
    LABEL_OWNER,
    LABEL_COROUTINE,
    LABEL_THREAD,
    LABEL_ID_MAPPED,
    LABEL_SYSCALL,
    LABEL_FIRST,
};

/* MAP_SCOPES: the time that finished calls have covered, for an owner or for one of its methods. */
struct scope {
    uint64_t covered_ns;
    uint64_t depth;
};

/* MAP_SCOPES: the goroutine of a thread, or the thread of a goroutine. */
struct partner {
    uint64_t since_ns;
    uint64_t id;
};

/* MAP_OPEN_CALLS: a call that is being timed. */
struct open_call {
    uint64_t start_ns;
    uint64_t strings[RECORD_STRINGS];
    uint64_t owner;
    uint64_t owner_covered_ns, method_covered_ns; /* at the start */
    uint64_t check;                               /* what the leave must see too */
    uint32_t opened_owner, opened_method;         /* this call made the scope, and removes it */
    uint32_t continues;                           /* it is about to jump to its own entry */
    uint32_t kept;                                /* the entry outlasts the call */
};

#define CALL_SAVED_IP 6
#define CALL_SAVED_SP 7
#define CALL_SAVED_REGISTERS 8

#define KERNEL_STACK_FRAMES 64

/* MAP_KERNEL_STACKS, by the kernel's id. Innermost first; 0 ends them. */
struct kernel_stack {
    uint64_t frames[KERNEL_STACK_FRAMES];
};

/* MAP_SLOW_CALLS: a function call that may turn out slow. */
struct call {
    uint64_t start_ns;
    uint64_t return_address;
    uint32_t site, tid;
    uint64_t coroutine_id;
    uint32_t continues;   /* it is about to jump to its own entry */
    uint32_t entry_stack; /* 1 + its id in MAP_KERNEL_STACKS, or 0 */
    uint64_t arguments[CALL_ARGUMENTS];
    /* R15, R14, R13, R12, BP, BX, IP and SP at the probe: enough to unwind while it runs. */
    uint64_t registers[CALL_SAVED_REGISTERS];
};
