/* From a frame's program counter to its line. */
#pragma once

#include "symbolize/ruby/objects.h"

/* The start of an rb_iseq_constant_body, which is the same in all releases. */
struct ruby_body {
    uint32_t type, iseq_size;
    uint64_t iseq_encoded;
    uint64_t parameters[6];
    uint64_t pathobj, base_label, label;
    uint64_t first_lineno; /* up to 3.1 a Fixnum, and then an int */
};

/* body is what was read at address. 0 if the line is not known. */
uint32_t ruby_line(const struct ruby_vm *vm, uint64_t address, const struct ruby_body *body,
                   uint64_t pc);
