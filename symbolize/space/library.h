/* Finding a library or a program on this host by name, where there is no process to ask. */
#pragma once

#include <limits.h>

#include "symbolize/elf/module.h"

/*
 * Each fills in a module with no bias and an interned path; release it with
 * elf_file_close(module->file). -ENOENT, with cause and remedy, if there is no such file.
 */

/* A path; else a library ("c", "libc", "libc.so.6") as the loader finds it; else a program. */
int library_open(const char *lib, struct module *module);
/* A path, or a name in PATH. */
int library_open_program(const char *name, struct module *module);

/* Finds a program in PATH without opening it. */
bool library_search_path(const char *name, char path[PATH_MAX]);

/* True if a file name such as "libc.so.6" or "libc-2.23.so" is what a user means by lib. */
bool library_is_named(const char *file_name, const char *lib);

/* The path of lib in the size bytes of an ld.so.cache, which a NUL follows; or NULL. */
const char *library_cache_find(const char *cache, size_t size, const char *lib);
