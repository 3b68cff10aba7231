/*
 * Finds the Go runtime's global variables in a file that may be stripped, through the code of the
 * runtime's functions that use them. Each search gives a link-time address, or 0.
 */
#pragma once

#include "symbolize/elf/elf_file.h"

/* runtime.MemProfileRate. Two functions must agree on it, since oldtrace may write there. */
uint64_t go_find_sampling_rate(struct elf_file *file);
/* A word that is 0 until the runtime has started: runtime.sweep.g. */
uint64_t go_find_sweeper(struct elf_file *file);
/* The list of the heap profile's records: runtime.mbuckets. */
uint64_t go_find_heap_records(struct elf_file *file);
/* The slice of all goroutines: runtime.allgs. */
uint64_t go_find_goroutines(struct elf_file *file);

/*
 * The nanoseconds spent marking in the current cycle: by assists, and by dedicated, fractional and
 * idle workers. They are adjacent 64-bit fields of runtime.gcController.
 */
#define GO_MARK_TIMES 4
uint64_t go_find_mark_times(struct elf_file *file);

/* An array of strings in the file's data, known by its second and third elements. */
uint64_t go_find_strings(struct elf_file *file, const char *second, const char *third);
/* An element of such an array: interned, or NULL if it is no short string. */
const char *go_string_in_array(struct elf_file *file, uint64_t array, size_t index);
/* The same for a string's own bytes. A constant that the program never reads may be paged out. */
const char *go_string_at(struct elf_file *file, uint64_t address, uint64_t length);
