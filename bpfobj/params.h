/*
 * A prebuilt program has two kinds of placeholder, which the loader fills in for each site.
 *
 * A parameter is a 64-bit immediate whose high half is PARAM_MARK. It becomes a map or a constant,
 * and the branches that a constant rules out are removed.
 *
 * An operand is a call of a helper that does not exist. It becomes the instructions that fetch a
 * value from the target's registers or memory.
 */
#pragma once

#define PARAM_MARK 0x01d7ace0
#define OPERAND_CALL_BASE 0x7000

/* Operands keep three words at the bottom of the stack, which programs must leave alone. */
#define OPERAND_SCRATCH_OFFSET (-512)
#define OPERAND_FAULT_OFFSET (-504)
#define OPERAND_FRAME_OFFSET (-496)
#define PROGRAM_STACK_BYTES 488

#define OPERAND_ARG_COUNT 8
#define OPERAND_STRING_COUNT 2
#define OPERAND_FILTER_COUNT 3

enum operand_id {
    OPERAND_ARG,
    OPERAND_STRING = OPERAND_ARG + OPERAND_ARG_COUNT,
    OPERAND_STRING_LENGTH = OPERAND_STRING + OPERAND_STRING_COUNT,
    OPERAND_FILTER = OPERAND_STRING_LENGTH + OPERAND_STRING_COUNT,
    OPERAND_FILTER_ORIGIN = OPERAND_FILTER + OPERAND_FILTER_COUNT,
    OPERAND_FRAME = OPERAND_FILTER_ORIGIN + OPERAND_FILTER_COUNT,
    OPERAND_POSITION, /* where the return address is, or the key of an interpreter's frame */
    OPERAND_RETURN_ADDRESS,
    OPERAND_CALLER_FRAME,
    OPERAND_COROUTINE,
    OPERAND_COUNT,
    OPERAND_FAULTS = OPERAND_COUNT, /* not 0 once a load has failed */
};

enum map_id {
    MAP_CONTROL,
    MAP_COUNTERS,
    MAP_PROCESSES,
    MAP_OUTPUT,
    MAP_STACK_OUTPUT,
    MAP_STRINGS,
    MAP_CHUNKS,
    MAP_AGGREGATES,
    MAP_STACKLESS,
    MAP_SCOPES,
    MAP_OPEN_CALLS,
    MAP_SLOW_CALLS,
    MAP_ARGUMENTS,
    MAP_OPEN_REQUESTS,
    MAP_BLOCKS,
    MAP_KERNEL_STACKS,
    MAP_SCRIPT_LAYOUTS,
    MAP_SCRIPT_WALKS,
    /* A tail call stays among programs of one type. The loader picks the array for this one. */
    MAP_SCRIPT_PROGRAMS,
    MAP_SCRIPT_LINK_PROGRAMS,
    MAP_SCRIPT_TIMER_PROGRAMS,
    MAP_COUNT,
};

/* PARAM_IDS, or the cookie. Low 32 bits: site id. High 32 bits: label id. */
#define IDS_LABEL_SHIFT 32

#define MAX_INNER_CALLERS 6
#define STRING_ARGUMENT_COUNT 6

/* The parameters below PARAM_IDS are the maps. struct program_settings explains most others. */
enum param {
    PARAM_IDS = MAP_COUNT,
    PARAM_TGID,      /* the one process to trace; with 0, MAP_PROCESSES decides */
    PARAM_DISCOVER,  /* trace a process that MAP_PROCESSES lacks, and send its id mapping */
    PARAM_INHERITED, /* ignore a process that is PROCESS_SEPARATE */
    PARAM_MAP_THREAD_IDS,
    PARAM_STEPPED,
    PARAM_TRAPLESS,
    PARAM_NOTE_THREAD,
    PARAM_NOTE_COROUTINE,
    PARAM_REENTERS,
    PARAM_CONTINUES,
    PARAM_ABANDONS,
    PARAM_IN_COROUTINE,
    PARAM_COROUTINE_ID_OFFSET,
    PARAM_HISTOGRAM,
    PARAM_TIMED,
    PARAM_THRESHOLD,
    PARAM_STACKS,
    PARAM_SCRIPTS,
    PARAM_TIMER, /* the capture of script frames was started by a timer */
    /* The next three turn on code that needs more than Linux 4.5. */
    PARAM_STACK_MAP,
    PARAM_STACK_WINDOW,
    PARAM_IDS_IN_COOKIE,
    PARAM_OWNS_FRAME,
    PARAM_KEEP, /* how many entries each CPU may leave in the maps for later calls */
    PARAM_NAMES_LATER,
    PARAM_FILTERS_METHODS,
    PARAM_BOXED_STRINGS,
    PARAM_STRING_ARGUMENT,
    PARAM_WALK_FRAMES = PARAM_STRING_ARGUMENT + STRING_ARGUMENT_COUNT,
    PARAM_SAMPLE_COUNT,
    PARAM_SAMPLE_ADAPTIVELY,
    PARAM_KEEP_TOTALS,
    PARAM_MIN_SIZE,
    PARAM_MAX_SIZE,
    PARAM_MAPS_MEMORY,
    PARAM_JUMPED_TO,
    PARAM_INNER_CALLER,
    PARAM_FILTER_LOW = PARAM_INNER_CALLER + MAX_INNER_CALLERS,
    PARAM_FILTER_SPAN = PARAM_FILTER_LOW + OPERAND_FILTER_COUNT,
    PARAM_HAS_OPERAND = PARAM_FILTER_SPAN + OPERAND_FILTER_COUNT,
    PARAM_COUNT = PARAM_HAS_OPERAND + OPERAND_COUNT,
};
