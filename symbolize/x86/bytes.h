/* What is read straight from an instruction's encoding, without Capstone. */
#pragma once

#include "symbolize/x86/decode.h"

/*
 * Decodes the VEX, EVEX and CET instructions, of which Capstone 4 knows only some. out has its
 * address set, and nothing else. False for any other instruction.
 */
bool x86_bytes_decode(const uint8_t *bytes, size_t size, struct x86_instruction *out);

/* What the kernels from 4.5 on do with a uprobe on this whole instruction. */
enum x86_probing x86_bytes_probing(const uint8_t *bytes, size_t length);
