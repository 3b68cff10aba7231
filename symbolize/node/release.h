/*
 * Where one build of V8 keeps what oldtrace reads. Node exports most of that as v8dbg_* constants.
 * The rest is known for each major release of V8, and a release that is not listed is refused.
 */
#pragma once

#include "symbolize/elf/elf_file.h"

/* These have had the same offset in every known release. Offsets are from an untagged address. */
enum {
    V8_WORD = 8,
    V8_MAP_TYPE = 12,
    V8_ARRAY_LENGTH = 8, /* of every kind of fixed array, and a small integer */
    V8_ARRAY_DATA = 16,
    V8_STRING_LENGTH = 12,
    V8_STRING_DATA = 16,   /* the characters, or the string that holds them */
    V8_STRING_DETAIL = 24, /* the second half, the slice's offset, or the external characters */
    V8_SCRIPT_SOURCE = 8,
    V8_SCRIPT_NAME = 16,
    V8_SCRIPT_FIRST_LINE = 24,
    V8_SCRIPT_ID = 64,
    V8_SCOPE_LOCAL_COUNT = 24,
};

struct v8_release {
    /* From the table of releases. */
    struct v8_known {
        int major;
        int shared_name, shared_script; /* in a SharedFunctionInfo */
        int bytecode_positions;
        /* In the object that holds the instructions. With no code, it has the Code's fields. */
        int stream_code, stream_header;
        int code_deoptimization, code_positions, code_flags, code_size;
        int inlining_literals, inlining_outer, inlining_positions, first_exit; /* indexes */
        int safepoint_count;       /* its offset in Maglev's safepoint table */
        bool range_comes_first;    /* in a ScopeInfo, the source range precedes the locals */
        bool positions_have_flags; /* two low bits of each step, instead of its sign */
    } known;

    /* From the build's own constants. */
    int function_shared, bytecode_data, scope_first_local;
    int baseline_kind, interpreted_kind;
    int shared_type, scope_type, script_type, stream_type, bytecode_type, wasm_frame;

    /* The size of each bytecode at each of three scales; NULL if the build is stripped of it. */
    const uint8_t *bytecode_sizes;
    size_t bytecode_count;
};

static inline bool v8_is_in(struct elf_file *file)
{
    return elf_file_export(file, "v8dbg_SmiTag");
}

/* A failure records which V8 this is. */
int v8_release_find(struct elf_file *file, struct v8_release *release);
