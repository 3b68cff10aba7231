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
    uint64_t period;        /* of adaptive sampling; with 1, every allocation is recorded */
    uint64_t consumed;      /* how many of COUNTER_SENT have left the ring */
    uint64_t backlog_step;  /* each so many records in the ring double the period */
    uint64_t backlog_limit; /* how many records with a stack the ring is sure to hold */
};

enum counter {
    COUNTER_HITS,
    COUNTER_STEPPED_HITS,
    COUNTER_TRAPLESS_HITS, /* in the kernel, or behind another program on the same breakpoint */
    COUNTER_SENT,
    COUNTER_AGGREGATED,
    COUNTER_MAP_FULL,  /* the hit is lost */
    COUNTER_UNTIMED,   /* the hit counts, but a map had no room for its time */
    COUNTER_UNNAMED,   /* the hit counts, but a map had no room for its name */
    COUNTER_STACKLESS, /* the hit counts, but the ring had no room for its stack */
    COUNTER_UNTRACKED, /* a sampled block did not get into MAP_BLOCKS */
    COUNTER_STRINGS_STORED,
    COUNTER_CHUNKS_STORED,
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
    uint64_t block_left, block_pick; /* for sampling one in N */
    uint64_t recent_bytes;           /* for adaptive sampling */
    uint64_t kept;                   /* map entries that are left in place for the next call */
    uint64_t padding[7];
};

/* MAP_PROCESSES, by tgid. */
enum process_state {
    PROCESS_TRACED,
    PROCESS_IGNORED,
    PROCESS_SEPARATE, /* it has probes of its own, so the inherited ones ignore it */
};

#define RECORD_VALUES 8
#define RECORD_STRINGS 2
/* In place of a site's id. The record is a header alone, to pair BPF's ids with perf's. */
#define RECORD_ID_MAPPING 0
/* In place of a site's id. The record is a struct script_chunk. */
#define RECORD_SCRIPT_FRAMES 0xffffffff
/* The size of the largest of the other records. */
#define RECORD_MAX_WORDS 24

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

/* The first call of a method whose name user space has to read. */
struct method_record {
    struct record_header header;
    uint64_t parts[RECORD_STRINGS];
};

#define CALL_ARGUMENTS 6
#define COMM_SIZE 16

struct slow_record {
    struct record_header header;
    uint64_t start_ns, duration_ns;
    uint64_t arguments[CALL_ARGUMENTS];
    uint64_t arguments_id;
    uint64_t name[RECORD_STRINGS]; /* of a method */
    uint64_t result, coroutine_id;
    uint64_t entry_tid, return_address;
    uint64_t entry_stack;
    /* When the goroutine last changed threads, or its thread last ran another goroutine. */
    uint64_t shared_ns;
    char comm[COMM_SIZE];
};

/* The probability in / of. It is 1 if that is more. */
struct chance {
    uint64_t in, of;
};

/* In adaptive sampling, of is at least this times the period. */
#define CHANCE_UNIT 256

struct alloc_record {
    struct hit_record hit;
    uint64_t bytes;
    struct chance chance; /* with which adaptive sampling picked it */
};

/* The stack of a request; the mapping that it gave; or, with no id, a range that is unmapped. */
struct block_record {
    struct record_header header;
    uint64_t id;
    uint64_t address, bytes;
};

/* MAP_STRINGS, by hash. These hashes stand for a string that the map does not hold. */
enum {
    STRING_ABSENT,
    STRING_UNREADABLE,
    STRING_NO_ROOM,
};

#define STRING_HASH_BIT (1ULL << 63)
#define STRING_WORDS 32

/* The aligned words that hold a string. It ends at its length or its NUL, whichever is first. */
struct string {
    uint16_t skip;
    uint16_t width; /* of each code point, in bytes; 0 for UTF-8 */
    uint32_t length;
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

/* What the parts of an allocation's key hold. Those of a call's key are its two strings. */
enum {
    PART_KIND,
    PART_STACK,
    PART_COUNT,
};

/* The key of MAP_AGGREGATES and MAP_STACKLESS. */
struct aggregate_key {
    uint32_t tgid;
    uint32_t id; /* a label for calls, a site for allocations */
    uint32_t shard;
    uint32_t detail; /* a latency bucket + 1, or 1 for a truncated stack */
    uint64_t parts[PART_COUNT];
};

enum aggregate_field {
    FIELD_CALLS = 0,
    FIELD_TIME,
    FIELD_SELF_TIME,
    FIELD_RETURNS,
    FIELD_OBJECTS = 0,
    FIELD_BYTES,
    FIELD_EXTRA,
    /* The squares of the sizes give the variance. Large ones have a coarser unit. */
    FIELD_SQUARES,
    FIELD_LARGE_SQUARES,
    FIELD_COUNT,
};

#define LARGE_SQUARE_FROM (1 << 19)
#define LARGE_SQUARE_UNIT (1 << 14)

struct aggregate {
    uint64_t fields[FIELD_COUNT];
    uint64_t max;
};

/* The key of MAP_SCOPES, MAP_OPEN_CALLS and MAP_SLOW_CALLS. */
struct state_key {
    uint32_t tgid;
    uint32_t label;
    uint64_t owner; /* a thread or a coroutine; 0 where the position alone is unique */
    uint64_t position;
};

/* Labels for the entries of MAP_SCOPES and MAP_OPEN_CALLS that belong to no site. */
enum {
    LABEL_OWNER,
    LABEL_COROUTINE,
    LABEL_THREAD,
    LABEL_ID_MAPPED,
    LABEL_SYSCALL,
    LABEL_FORWARDED,
    LABEL_UNWANTED, /* owner and position name a method that no pattern matches */
    LABEL_FIRST,
};

/* MAP_SCOPES: the time that finished calls have covered, for an owner or for one of its methods. */
struct scope {
    uint64_t covered_ns;
    uint64_t depth;
};

/* MAP_SCOPES: the coroutine that a thread runs, or the thread that runs a goroutine. */
struct binding {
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

/*
 * MAP_ARGUMENTS: the aligned blocks of memory around a string argument, as they were when the call
 * began. In the key, label numbers the blocks of all arguments, owner is the thread, and position
 * is the call's arguments_id, which is a time.
 */
#define ARGUMENT_BLOCK_BYTES 256
#define ARGUMENT_BLOCKS 5

struct argument_block {
    uint64_t words[ARGUMENT_BLOCK_BYTES / sizeof(uint64_t)];
};

/* MAP_SLOW_CALLS: a function call that may turn out slow. */
struct slow_entry {
    uint64_t start_ns;
    uint64_t return_address;
    uint32_t site, tid;
    uint64_t coroutine_id;
    uint32_t continues;   /* it is about to jump to its own entry */
    uint32_t entry_stack; /* 1 + its id in MAP_KERNEL_STACKS, or 0 */
    uint64_t arguments[CALL_ARGUMENTS];
    uint64_t arguments_id;
    uint64_t name[RECORD_STRINGS]; /* of a method */
    /* R15, R14, R13, R12, BP, BX, IP and SP at the probe: enough to unwind while it runs. */
    uint64_t registers[CALL_SAVED_REGISTERS];
};

/* MAP_BLOCKS: a sampled block that has not been freed. */
struct block_key {
    uint32_t tgid, unused;
    uint64_t address;
};

/* An id is the time of the request, above so many bits of its CPU. */
#define BLOCK_ID_SHIFT 8

struct block {
    uint64_t id;
    uint64_t bytes;
    struct chance chance;
};

/* MAP_OPEN_REQUESTS: the request for memory that a thread is in. */
struct open_request {
    uint64_t position; /* of its return address */
    uint64_t out;      /* where it stores the block's address, unless it returns that */
    uint64_t is_mapping;
    struct block block; /* its id is 0 unless it is sampled */
};
