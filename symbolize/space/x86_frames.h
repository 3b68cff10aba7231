/* What x86-64 code tells about a frame whose frame pointer is not known. Link-time addresses. */
#pragma once

#include "symbolize/elf/elf_file.h"

/* How far the prologue of this function moves the stack pointer below the frame pointer. */
uint64_t x86_fixed_frame_size(struct elf_file *file, uint64_t function);

/*
 * False if no call ends at this address. callee is 0 unless the call goes straight to a function of
 * this file.
 */
bool x86_call_ends_at(struct elf_file *file, uint64_t address, uint64_t *callee);
