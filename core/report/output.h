/*
 * Where the rows go: stdout or a file. While probes are live, nothing here waits for a reader, so
 * rows pass through a bounded queue. A row is written whole or counted as unwritten.
 */
#pragma once

#include <stdint.h>

#include "compat/util/buffer.h"

#define OUTPUT_QUEUE_LIMIT ((size_t)4 << 20)

struct output;

struct output_losses {
    uint64_t rows, events;
};

/*
 * path is NULL for stdout. With whole, each report replaces the file in one step, unless it is a
 * pipe or a device. A file keeps its old contents until output_start() or the first report.
 */
int output_open(const char *path, bool whole, struct output **result);
void output_start(struct output *output);
void output_close(struct output *output);

bool output_is_stdout(const struct output *output);
/* True if stderr is this same pipe or terminal, and so stalls with it. */
bool output_is_stderr(const struct output *output);
/* -1 if reports replace a file. */
int output_fd(const struct output *output);
/* True if the reader is a whole queue behind: nothing but the last report should be added. */
bool output_is_full(struct output *output);
bool output_is_drained(const struct output *output);

/* Queues a row that stands for so many events: 0 for a heading. */
int output_add(struct output *output, const struct buffer *row, uint64_t events);
/* Counts a row that there is no room for. */
void output_drop(struct output *output, uint64_t events);
/*
 * Writes what the reader takes, and waits at most patience_ms for one that keeps reading. -EPIPE
 * once it has gone. Any other failure costs the queued rows and gets a warning; the disk may have
 * room again later.
 */
int output_flush(struct output *output, int patience_ms);
/* Ends a report: replaces the file with the queued rows, or flushes them. */
int output_publish(struct output *output, bool last, int patience_ms);
/*
 * Waits until all is written. It gives up with -ETIMEDOUT on a reader that takes nothing for
 * stall_ms (-1: no limit), or for a second once a signal has come. It also fails if a write has.
 */
int output_drain(struct output *output, int stall_ms);

struct output_losses output_losses(const struct output *output);
