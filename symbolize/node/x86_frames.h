/* Walks V8's x86-64 frames, which frame pointers link on the machine stack. */
#pragma once

#include "symbolize/node/code.h"
#include "symbolize/unwind/frame_rule.h"

/*
 * Pushes the JavaScript functions of one frame, and leaves its caller's values in registers.
 * builtin is true if the address is in V8's own file. interrupted is as for struct unwinder.
 */
enum frame_step v8_leave_frame(struct v8_codes *codes, const struct stack_copy *copy, bool builtin,
                               bool interrupted, struct registers *registers, struct stack *stack);
