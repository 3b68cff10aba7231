/* What a Go program says about itself, stripped or not: its version and its pclntab. */
#pragma once

#include "symbolize/elf_file.h"

struct go_binary;

/* -ENOENT, with no error text, for a file that holds no Go code. Use elf_file_go() instead. */
int go_binary_open(struct elf_file *file, struct go_binary **go);
void go_binary_close(struct go_binary *go);

/* 19 for Go 1.19. */
int go_binary_version(const struct go_binary *go);
/* True if arguments are passed in registers and R14 holds the goroutine. */
bool go_binary_register_abi(const struct go_binary *go);
/* Where a goroutine keeps its id and its status, or -1 if this version's layout is unknown. */
int go_binary_goid_offset(const struct go_binary *go);
int go_binary_status_offset(const struct go_binary *go);

/* Sorted by address. They last as long as go does. */
const struct symbol *go_binary_functions(const struct go_binary *go, size_t *count);
/* False for the C code of a cgo program. */
bool go_binary_contains(const struct go_binary *go, uint64_t address);
/* The bytes from the stack pointer up to the return address, at this instruction. */
int go_binary_frame_size(const struct go_binary *go, uint64_t address, uint32_t *size);
/* The bytes of arguments and results that the function has in its caller's frame. */
int go_binary_argument_size(const struct go_binary *go, uint64_t address, uint32_t *size);
