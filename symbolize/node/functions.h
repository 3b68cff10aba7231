/* Names JavaScript functions, given their SharedFunctionInfo. */
#pragma once

#include "compat/util/table.h"
#include "symbolize/node/heap.h"
#include "symbolize/node/positions.h"
#include "symbolize/unwind/stack.h"

/* Set heap; the rest starts zeroed. */
struct v8_functions {
    struct v8_heap heap;
    struct table names, scripts, lines;
    size_t indexed_lines;
};

void v8_functions_clear(struct v8_functions *functions);

/* Fills in the name, the file, and the line at this offset in the source. False for no function. */
bool v8_function_frame(struct v8_functions *functions, uint64_t shared, int32_t offset,
                       struct frame *frame);
/* The offset in the source of a bytecode, or -1. */
int32_t v8_bytecode_source(struct v8_functions *functions, uint64_t bytecodes, int64_t offset);
