#include "core/report/output.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/util/clock.h"
#include "compat/util/signals.h"
#include "core/report/output_file.h"

#define STALL_AFTER_SIGNAL_MS 1000

struct row {
    size_t size;
    uint64_t events;
};

struct output {
    const char *path;        /* NULL for stdout */
    int fd;                  /* -1 if the file is replaced as a whole */
    struct output_file file; /* for that */
    mode_t type;
    bool created, started, closed, abandoned;
    int failure; /* the first errno that cost rows */

    struct buffer bytes, rows; /* the queue */
    size_t first_byte, first_row;
    size_t partial; /* how much of the first row is out */
    struct output_losses losses;
};

static int explain(const struct output *output, int code)
{
    bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;

    return error_set(code, "cannot write %s: %s; %s", output->path ?: "to stdout", strerror(code),
                     full ? "make room, or choose another place with -o"
                          : "choose another place with -o");
}

/*
 * O_NONBLOCK on stdout itself would reach the shell and the traced command, which share it. Opening
 * the pipe or terminal anew gives a flag of our own; failing that, poll() alone must do.
 */
static int open_stdout(struct output *output)
{
    int flags = fcntl(STDOUT_FILENO, F_GETFL);

    if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
        return -EBADF;
    if (S_ISFIFO(output->type) || isatty(STDOUT_FILENO))
        output->fd = open("/proc/self/fd/1", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (output->fd < 0)
        output->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    return output->fd < 0 ? -errno : 0;
}

static int open_destination(struct output *output, bool whole)
{
    struct stat file, standard = {0};

    fstat(STDOUT_FILENO, &standard);
    bool exists = output->path && !stat(output->path, &file);
    if (output->path && !exists && errno != ENOENT)
        return -errno;
    if (!output->path ||
        (exists && file.st_dev == standard.st_dev && file.st_ino == standard.st_ino)) {
        output->path = NULL;
        output->type = standard.st_mode;
        return open_stdout(output);
    }

    output->type = exists ? file.st_mode : S_IFREG;
    if (whole && S_ISREG(output->type))
        return output_file_open(&output->file, output->path, exists);
    /* Like a shell, this waits for a named pipe's reader: no probe is live yet. */
    output->fd = open(output->path, O_WRONLY | O_CREAT | O_NOCTTY | O_CLOEXEC, 0666);
    if (output->fd < 0)
        return -errno;
    output->created = !exists;
    return fcntl(output->fd, F_SETFL, O_NONBLOCK) ? -errno : 0;
}

int output_open(const char *path, bool whole, struct output **result)
{
    struct output *output = calloc(1, sizeof(*output));

    if (!output)
        return error_no_memory();
    output->path = path;
    output->fd = output->file.folder = -1;
    int err = open_destination(output, whole);
    if (err) {
        err = explain(output, -err);
        output_close(output);
        return err;
    }
    *result = output;
    return 0;
}

static void note_failure(struct output *output, int code)
{
    if (!output->failure)
        output->failure = code;
}

void output_start(struct output *output)
{
    output->started = true;
    if (output->path && output->fd >= 0 && S_ISREG(output->type) && ftruncate(output->fd, 0))
        note_failure(output, errno);
}

void output_close(struct output *output)
{
    if (!output)
        return;
    if (output->created && !output->started)
        unlink(output->path);
    if (output->fd >= 0)
        close(output->fd);
    output_file_close(&output->file);
    buffer_free(&output->bytes);
    buffer_free(&output->rows);
    free(output);
}

bool output_is_stdout(const struct output *output)
{
    return !output->path;
}

bool output_is_stderr(const struct output *output)
{
    struct stat ours, errors;

    return !S_ISREG(output->type) && !fstat(output->fd, &ours) && !fstat(STDERR_FILENO, &errors) &&
           ours.st_dev == errors.st_dev && ours.st_ino == errors.st_ino;
}

int output_fd(const struct output *output)
{
    return output->fd;
}

static size_t queued_bytes(const struct output *output)
{
    return output->bytes.size - output->first_byte;
}

bool output_is_full(struct output *output)
{
    if (queued_bytes(output) >= OUTPUT_QUEUE_LIMIT)
        output_flush(output, 0);
    return queued_bytes(output) >= OUTPUT_QUEUE_LIMIT;
}

bool output_is_drained(const struct output *output)
{
    return !queued_bytes(output);
}

void output_drop(struct output *output, uint64_t events)
{
    output->losses.rows += events > 0;
    output->losses.events += events;
}

int output_add(struct output *output, const struct buffer *row, uint64_t events)
{
    const struct row entry = {row->size, events};

    if (row->failed)
        return error_no_memory();
    if (!row->size)
        return 0;
    buffer_add(&output->bytes, row->bytes, row->size);
    if (!output->bytes.failed)
        buffer_add(&output->rows, &entry, sizeof(entry));
    return output->bytes.failed || output->rows.failed ? error_no_memory() : 0;
}

static const struct row *row_at(const struct output *output, size_t index)
{
    size_t count = output->rows.size / sizeof(struct row);

    return index < count ? (const struct row *)output->rows.bytes + index : NULL;
}

static void empty_queue(struct output *output)
{
    buffer_reset(&output->bytes);
    buffer_reset(&output->rows);
    output->first_byte = output->first_row = output->partial = 0;
}

static void drop_queue(struct output *output)
{
    for (const struct row *row; (row = row_at(output, output->first_row)); output->first_row++)
        output_drop(output, row->events);
    empty_queue(output);
}

static void drop_front(struct buffer *buffer, size_t size)
{
    buffer->size -= size;
    memmove(buffer->bytes, buffer->bytes + size, buffer->size);
}

static void advance(struct output *output, size_t written)
{
    const struct row *row;

    output->first_byte += written;
    output->partial += written;
    while ((row = row_at(output, output->first_row)) && row->size <= output->partial) {
        output->partial -= row->size;
        output->first_row++;
    }
    /* Moving the rest only once it is the smaller half keeps the cost linear. */
    if (output->first_byte >= queued_bytes(output)) {
        drop_front(&output->bytes, output->first_byte);
        drop_front(&output->rows, output->first_row * sizeof(*row));
        output->first_byte = output->first_row = 0;
    }
}

/* A pipe takes up to PIPE_BUF bytes whole or not at all, so its reader never sees half a row. */
static size_t next_write_size(const struct output *output)
{
    const struct row *row = row_at(output, output->first_row);

    if (S_ISREG(output->type) || !row)
        return queued_bytes(output);
    size_t size = row->size - output->partial;
    for (size_t i = output->first_row + 1; (row = row_at(output, i)); i++) {
        if (size + row->size > PIPE_BUF)
            break;
        size += row->size;
    }
    return size < PIPE_BUF ? size : PIPE_BUF;
}

/* Takes the half row that a full disk left back out of the file. */
static void retract_partial_row(struct output *output)
{
    off_t end = lseek(output->fd, 0, SEEK_CUR);
    off_t start = end - (off_t)output->partial;
    struct stat file;

    if (output->partial && !fstat(output->fd, &file) && S_ISREG(file.st_mode) &&
        file.st_size == end && !ftruncate(output->fd, start))
        lseek(output->fd, start, SEEK_SET);
}

static void write_failed(struct output *output, int code)
{
    bool first = !output->failure;

    retract_partial_row(output);
    drop_queue(output);
    /* A terminal that has hung up gives EIO. */
    if (code == EPIPE || code == ECONNRESET || (code == EIO && S_ISCHR(output->type))) {
        output->closed = true;
        return;
    }
    note_failure(output, code);
    if (first)
        log_warning("rows are being lost: %s", strerror(code));
}

/* True if some bytes went out. */
static bool write_some(struct output *output, int wait_ms)
{
    struct pollfd reader = {output->fd, POLLOUT, 0};
    const char *bytes = output->bytes.bytes + output->first_byte;
    size_t size = next_write_size(output);

    if (poll(&reader, 1, wait_ms) <= 0)
        return false;
    ssize_t written = S_ISSOCK(output->type) ? send(output->fd, bytes, size, MSG_DONTWAIT)
                                             : write(output->fd, bytes, size);
    if (written > 0)
        advance(output, written);
    else if (written < 0 && errno != EAGAIN && errno != EINTR)
        write_failed(output, errno);
    return written > 0;
}

int output_flush(struct output *output, int patience_ms)
{
    uint64_t deadline = clock_now_ns() + patience_ms * NS_PER_MS;
    int wait_ms = 0; /* a reader earns patience by taking something */

    if (output->closed || output->abandoned)
        drop_queue(output);
    while (output->fd >= 0 && queued_bytes(output) && write_some(output, wait_ms)) {
        uint64_t now = clock_now_ns();

        wait_ms = now < deadline ? (int)((deadline - now) / NS_PER_MS) : 0;
    }
    return output->closed ? -EPIPE : 0;
}

int output_publish(struct output *output, bool last, int patience_ms)
{
    if (output->fd >= 0)
        return output_flush(output, patience_ms);

    int err = output_file_replace(&output->file, output->bytes.bytes, output->bytes.size);
    if (err && last) {
        note_failure(output, -err);
        drop_queue(output);
    } else if (err) {
        log_warning("%s was not updated: %s", output->path, strerror(-err));
    }
    empty_queue(output);
    return 0;
}

static void wait_for_reader(struct output *output, int stall_ms)
{
    struct pollfd waits[] = {{output->fd, POLLOUT, 0}, {-1, POLLIN, 0}};

    signals_open(&waits[1].fd);
    while (queued_bytes(output)) {
        output->abandoned = !poll(waits, 2, stall_ms);
        /* One Ctrl-C can arrive twice, through sudo or timeout: a reader that reads is served. */
        if (waits[1].revents && signals_read(waits[1].fd).stop)
            stall_ms = STALL_AFTER_SIGNAL_MS;
        output_flush(output, 0);
    }
    if (waits[1].fd >= 0)
        close(waits[1].fd);
}

int output_drain(struct output *output, int stall_ms)
{
    output_flush(output, 0);
    if (output->fd >= 0 && queued_bytes(output))
        wait_for_reader(output, stall_ms);
    if (output->failure)
        return explain(output, output->failure);
    return output->abandoned ? -ETIMEDOUT : 0;
}

struct output_losses output_losses(const struct output *output)
{
    return output->losses;
}
