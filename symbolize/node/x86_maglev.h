/*
 * Source positions in the code of V8's middle compiler, Maglev. That code is a main part, then the
 * slow paths of its operations, such as allocation, and then its deoptimisation exits.
 *
 * From V8 14 the table of positions covers the main part, which each slow path leads back into.
 * Before, the table is empty. But each exit has a position, and most checks and calls have an exit.
 */
#pragma once

#include "symbolize/node/positions.h"

struct v8_maglev_code {
    const uint8_t *body; /* the instructions, and then the table of safepoints */
    size_t size, instruction_size;
    size_t first_exit;
    const uint8_t *positions, *relocations;
    size_t position_size, relocation_size;
};

/* offset is that of an instruction. With is_return, the call before it is meant. */
struct v8_position v8_maglev_position(const struct v8_release *release,
                                      const struct v8_maglev_code *code, size_t offset,
                                      bool is_return);
