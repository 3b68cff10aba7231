/* Tells code that a program has changed from code that only has probes in it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * True if present differs from original by more than breakpoints. With optimized, the kernel may
 * also have turned a probed long nop into a call of its trampoline.
 */
bool x86_is_patched(const uint8_t *original, const uint8_t *present, size_t size, bool optimized);
