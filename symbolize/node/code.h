/* The machine code that V8's compilers make: from an address to the functions that run there. */
#pragma once

#include "symbolize/node/functions.h"

enum v8_code_kind {
    V8_CODE_NONE, /* a builtin, WebAssembly, or code that is gone */
    V8_CODE_REGEXP,
    V8_CODE_BASELINE,  /* only the frame tells its function */
    V8_CODE_OPTIMISED, /* it tells its function, and those that are inlined */
};

struct v8_code {
    enum v8_code_kind kind;
    uint64_t shared;       /* of optimised code: the function that was compiled */
    int32_t source_offset; /* of baseline code */

    uint64_t stream, identity, checked_ns;
    size_t depth;
    struct frame frames[]; /* of optimised code, innermost first */
};

/* Starts zeroed, but for functions.heap. */
struct v8_codes {
    struct v8_functions functions;
    struct table by_address;
    uint64_t stream_map;
    uint64_t lowest, highest; /* of the addresses at which code has been found */
};

void v8_codes_clear(struct v8_codes *codes);
/* A cheap test for a word on the stack: it lies among the pages in which code has been found. */
bool v8_may_be_code(const struct v8_codes *codes, uint64_t address);
/* Never NULL; valid until the next call. */
const struct v8_code *v8_code_at(struct v8_codes *codes, uint64_t ip, bool is_return);
