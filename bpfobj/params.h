/*
 * The holes in a prebuilt program, which the loader fills for each site.
 *
 * A slot is a 64-bit immediate whose high half is SLOT_MARK: it becomes a map or a constant, and
 * the branches that a constant rules out are removed. An operand is a call of a helper that does
 * not exist: it becomes the instructions that fetch a value.
 */
#pragma once

#define SLOT_MARK 0x01d7ace0
#define OPERAND_CALL_BASE 0x7000

/* Operands keep two words at the bottom of the stack, which programs must leave alone. */
#define OPERAND_SCRATCH_OFFSET (-512)
#define OPERAND_FAULT_OFFSET (-504)
#define PROGRAM_STACK_BYTES 496

#define OPERAND_ARG_COUNT 8
#define OPERAND_TEXT_COUNT 2
#define OPERAND_SKIP_COUNT 3

enum operand_id {
    OPERAND_ARG,
    OPERAND_TEXT = OPERAND_ARG + OPERAND_ARG_COUNT,
    OPERAND_TEXT_LENGTH = OPERAND_TEXT + OPERAND_TEXT_COUNT,
    OPERAND_SKIP = OPERAND_TEXT_LENGTH + OPERAND_TEXT_COUNT,
    OPERAND_POSITION = OPERAND_SKIP + OPERAND_SKIP_COUNT, /* where the return address is */
    OPERAND_RETURN_ADDRESS,
    OPERAND_CALLER_FRAME,
    OPERAND_GOROUTINE,
    OPERAND_BLOCK,
    OPERAND_COUNT,
    OPERAND_FAULTS = OPERAND_COUNT, /* not 0 once a load has failed */
};

enum map_id {
    MAP_CONTROL,
    MAP_COUNTERS,
    MAP_PROCESSES,
    MAP_OUTPUT,
    MAP_STACK_OUTPUT,
    MAP_TEXTS,
    MAP_CHUNKS,
    MAP_TOTALS,
    MAP_SCOPES,
    MAP_FRAMES,
    MAP_CALLS,
    MAP_KERNEL_STACKS,
    MAP_COUNT,
};

/* A site's names are its id, and above that the id of its label. */
#define NAMES_LABEL_SHIFT 32

/* Slots below SLOT_NAMES are the maps. */
enum slot {
    SLOT_NAMES = MAP_COUNT,
    SLOT_TGID,      /* the one process to trace; with 0, MAP_PROCESSES decides */
    SLOT_DISCOVER,  /* trace a process that MAP_PROCESSES lacks, and send a hello for it */
    SLOT_INHERITED, /* pass by PROCESS_SEPARATE */
    SLOT_GREET_THREADS,
    SLOT_STEPPED,
    SLOT_TRAPLESS,
    SLOT_NOTE_THREAD,
    SLOT_NOTE_GOROUTINE,
    SLOT_REENTERS,
    SLOT_CONTINUES,
    SLOT_ABANDONS,
    SLOT_IN_GO,
    SLOT_GOROUTINE_ID_OFFSET,
    SLOT_HISTOGRAM,
    SLOT_TIMED,
    SLOT_THRESHOLD,
    SLOT_STACKS,
    /* The three slots that turn on code which needs more than Linux 4.5. */
    SLOT_STACK_MAP,
    SLOT_STACK_WINDOW,
    SLOT_NAMES_IN_COOKIE,
    SLOT_OWNS_FRAME,
    SLOT_EXTRA_IS_SIZE,
    SLOT_KEEP,
    SLOT_WALK_FRAMES,
    SLOT_SAMPLE_COUNT,
    SLOT_SAMPLE_BYTES,
    SLOT_SKIP_LOW,
    SLOT_SKIP_SPAN = SLOT_SKIP_LOW + OPERAND_SKIP_COUNT,
    SLOT_HAS_OPERAND = SLOT_SKIP_SPAN + OPERAND_SKIP_COUNT,
    SLOT_COUNT = SLOT_HAS_OPERAND + OPERAND_COUNT,
};
