/* From a frame's registers to its caller's, by .eh_frame as libunwind interprets it. */
#pragma once

#include "symbolize/unwind/eh_frame.h"
#include "symbolize/unwind/stack.h"

/* IP, SP, and the six registers that a function preserves for its caller. */
#define FRAME_REGISTERS 8

/* A caller's register is base + offset, or the word at that address. */
struct register_rule {
    int32_t offset;
    uint8_t base; /* enum cpu_register */
    bool known, loaded;
};

struct frame_rule {
    struct register_rule registers[FRAME_REGISTERS];
    /* It saves ax, as libgcc's functions do that pass an exception to its handler in ax. */
    bool may_jump_to_handler;
};

enum frame_step {
    STEP_FAILED,
    STEP_TO_CALLER,
    STEP_OUTERMOST,
};

/* Runs libunwind once, to learn a rule for every frame at this address. entry has no expressions.
 */
enum frame_step frame_rule_learn(const struct frame_entry *entry, uint64_t address,
                                 struct frame_rule *rule);
/* The rule of a frame that has size bytes below its return address, and may keep bp on top. */
struct frame_rule frame_rule_of_size(uint32_t size, bool saves_frame_pointer);
struct frame_rule frame_rule_of_frame_pointer(void);

/* Leaves the frame that the kernel builds for a signal handler to return to. */
enum frame_step frame_leave_signal(const struct stack_copy *copy, struct registers *frame);

enum frame_step frame_rule_apply(const struct frame_rule *rule, const struct stack_copy *copy,
                                 struct registers *frame);
/* Runs libunwind on this one frame, for an entry with expressions. */
enum frame_step frame_step_slowly(const struct frame_entry *entry, uint64_t address,
                                  const struct stack_copy *copy, struct registers *frame);
