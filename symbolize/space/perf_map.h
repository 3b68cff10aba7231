/* The names that a JIT compiler writes to /tmp/perf-PID.map, as lines of "START SIZE NAME". */
#pragma once

#include "compat/proc/process.h"

#define PERF_MAP_MAX_BYTES (128 << 20)
#define PERF_MAP_MAX_NAMES (1 << 20)
#define PERF_MAP_MAX_LINE 4096

struct perf_map;

/* Reads nothing yet. With a NULL process, it knows only what it is fed. NULL without memory. */
struct perf_map *perf_map_new(struct process *process);
void perf_map_free(struct perf_map *map);

/* Opens the file if it is there by now, since a container's /tmp goes with its last process. */
void perf_map_hold_file(struct perf_map *map);
/* Takes the next bytes of the text. A line counts once it has ended, and replaces what it overlaps.
 */
void perf_map_feed(struct perf_map *map, const char *text, size_t size);
/* Interned, or NULL. It follows the file as that grows or is written anew. */
const char *perf_map_name(struct perf_map *map, uint64_t address);
