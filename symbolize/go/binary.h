/* What a Go program says about itself, stripped or not: its version and its pclntab. */
#pragma once

#include "symbolize/elf/code_tables.h"
#include "symbolize/go/layout.h"

/* The releases whose run-time structures are known. Names work for others too. */
#define GO_OLDEST_KNOWN 8
#define GO_NEWEST_KNOWN 26

struct go_binary;

/* NULL for a file that holds no Go code. It is read once, and lasts as long as the file. */
struct go_binary *go_binary_of(struct elf_file *file);
/* -ENOENT, with no error text, for a file that holds no Go code. Use go_binary_of() instead. */
int go_binary_open(struct elf_file *file, struct go_binary **result);
void go_binary_close(struct go_binary *go);
/* True if the file has Go's sections, even if its pclntab is too damaged to open. */
bool go_binary_suspected(struct elf_file *file);

/* 19 for Go 1.19. If the program does not say, the oldest release that fits its pclntab. */
int go_binary_version(const struct go_binary *go);
/* True if the program states its version, and that release's structures are known. */
bool go_binary_version_known(const struct go_binary *go);
/* True if it was, or may have been, built with -pgo, which inlines far larger functions. */
bool go_binary_profile_guided(const struct go_binary *go);
/* True if arguments are passed in registers and R14 holds the goroutine. */
bool go_binary_register_abi(const struct go_binary *go);
/* NULL unless go_binary_version_known(). */
const struct go_layout *go_binary_layout(const struct go_binary *go);
/* Where a goroutine keeps its id and its status, or -1 if this version's layout is unknown. */
int go_binary_goid_offset(const struct go_binary *go);
int go_binary_status_offset(const struct go_binary *go);

/* Sorted by address. They last as long as go does. A function and its ABI wrapper share a name. */
const struct symbol *go_binary_functions(const struct go_binary *go, size_t *count);
const struct symbol *go_binary_function_at(const struct go_binary *go, uint64_t address);
/* The function itself and not its ABI wrapper, or NULL. It searches them all. */
const struct symbol *go_binary_function(const struct go_binary *go, const char *name);
/* False for the C code of a cgo program. */
bool go_binary_contains(const struct go_binary *go, uint64_t address);
/* The bytes from the stack pointer up to the return address, at this instruction. */
int go_binary_frame_size(const struct go_binary *go, uint64_t address, uint32_t *size);
/* The bytes of arguments and results that the function has in its caller's frame. */
int go_binary_argument_size(const struct go_binary *go, uint64_t address, uint32_t *size);

enum go_origin {
    GO_COMPILED,
    GO_ASSEMBLY,  /* its arguments are usually on the stack, and R14 may hold anything */
    GO_GENERATED, /* a wrapper that the toolchain made */
};

/* Where the function at this address came from. */
enum go_origin go_binary_origin(const struct go_binary *go, uint64_t address);

/*
 * The source positions of this instruction: in each inlined function, innermost first, and last in
 * the function that holds them. Returns how many it stored. capacity must not be 0.
 */
size_t go_binary_positions(const struct go_binary *go, uint64_t address,
                           struct code_position *positions, size_t capacity);
/* True if the function at this address has an inlined copy of the named one. */
bool go_binary_inlines(const struct go_binary *go, uint64_t address, const char *name);
