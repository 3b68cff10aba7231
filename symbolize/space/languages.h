/* The one place where an address space learns of the folders symbolize/LANGUAGE/. */
#pragma once

#include "symbolize/unwind/unwinder.h"
#include "symbolize/x86/abi.h"

#define MAX_UNWINDERS 8

/* Ends with NULL. */
extern const struct unwinder *const language_unwinders[MAX_UNWINDERS];

/* For the functions that do not follow C's calling convention. */
extern const struct abi *const language_abi;

/* Like elf_file_open(), for a program or library whose functions are to be named. */
int language_open_file(int fd, const char *path, struct elf_file **file);
