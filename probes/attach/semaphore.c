#include "probes/attach/semaphore.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "compat/kernel/refusal.h"
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "probes/plan/plan.h"

enum {
    LOCK_ATTEMPTS = 100,
    LOCK_PAUSE_US = 1000,
};

static size_t size_of(uint64_t base)
{
    return base ? sizeof(uint64_t) : sizeof(uint16_t);
}

/* How many tracers have raised it, or -1 for a rate that the program has chosen. */
static int count_in(uint64_t value, uint64_t base)
{
    if (!base || !value)
        return (int)value;
    return value > base && value - base <= MAX_RATE_SHARERS ? (int)(value - base) : -1;
}

bool semaphore_needs_raising(struct process *process, uint64_t address, uint64_t base)
{
    uint64_t value = 0;

    return process_read(process, address, &value, size_of(base)) || count_in(value, base) >= 0;
}

/* Fills in what is mapped at the semaphore's address. */
static int locate(struct process *process, struct semaphore *semaphore)
{
    uint64_t address = semaphore->address;
    struct mapping *mappings;
    size_t count;
    int err = process_mappings(process, &mappings, &count);

    if (err)
        return err;
    err = -EFAULT;
    for (const struct mapping *at = mappings; at < array_end(mappings, count); at++) {
        if (at->writable && at->start <= address && address <= at->end - size_of(semaphore->base)) {
            semaphore->inode = at->inode;
            semaphore->file_offset = at->inode ? address - at->start + at->offset : 0;
            err = 0;
        }
    }
    free(mappings);
    return err;
}

static bool is_same_place(const struct semaphore *a, const struct semaphore *b)
{
    return a->inode == b->inode && a->file_offset == b->file_offset;
}

int semaphore_open(struct process *process, uint64_t address, uint64_t base,
                   struct semaphore *semaphore)
{
    *semaphore = (struct semaphore){.pid = process_pid(process), .address = address, .base = base};
    /* Opened first: after an exec in between, writes reach nothing, rather than the new image. */
    semaphore->memory_fd = process_open_entry(process, "mem", O_RDWR);
    if (semaphore->memory_fd < 0)
        return semaphore_explain(semaphore, -semaphore->memory_fd);

    int err = locate(process, semaphore);
    if (err == -EFAULT)
        err = error_set(EFAULT,
                        "a probe's semaphore is at 0x%" PRIx64 ", where process %d has no writable "
                        "memory; the file is damaged or not loaded yet",
                        address, semaphore->pid);
    if (err)
        semaphore_close(semaphore);
    return err;
}

int semaphore_explain_rate(pid_t pid, int code)
{
    return error_set(code,
                     "the allocation sampler of process %d is off, and /proc/PID/mem cannot be "
                     "written to turn it on (%s); use -s N, which probes every allocation and "
                     "writes nothing",
                     pid, strerror(code));
}

int semaphore_explain(const struct semaphore *semaphore, int code)
{
    return semaphore->base ? semaphore_explain_rate(semaphore->pid, code)
                           : host_explain(HOST_WRITE_PROCESS, code);
}

static int read_count(const struct semaphore *semaphore, int *count)
{
    uint64_t value = 0;
    ssize_t size = (ssize_t)size_of(semaphore->base);
    ssize_t got = pread(semaphore->memory_fd, &value, size, (off_t)semaphore->address);

    *count = count_in(value, semaphore->base);
    return got == size ? 0 : got < 0 ? -errno : -ESRCH;
}

bool semaphore_is_off(const struct semaphore *semaphore)
{
    int count;

    return read_count(semaphore, &count) == 0 && count == 0;
}

bool semaphore_open_copy(struct process *child, const struct semaphore *original,
                         struct semaphore *copy)
{
    int count;

    if (semaphore_open(child, original->address, original->base, copy))
        return false;
    if (is_same_place(copy, original) && read_count(copy, &count) == 0 && count > 0)
        return true;
    semaphore_close(copy);
    return false;
}

void semaphore_close(struct semaphore *semaphore)
{
    file_close(&semaphore->memory_fd);
}

static int add_unlocked(const struct semaphore *semaphore, int step)
{
    int count, err = read_count(semaphore, &count);

    if (err || count < 0)
        return err;
    count += step;
    if (count < 0 || count > (semaphore->base ? MAX_RATE_SHARERS : UINT16_MAX))
        return -ERANGE;

    uint64_t value = count ? semaphore->base + count : 0;
    ssize_t size = (ssize_t)size_of(semaphore->base);
    ssize_t put = pwrite(semaphore->memory_fd, &value, size, (off_t)semaphore->address);
    return put == size ? 0 : put < 0 ? -errno : -ESRCH;
}

/*
 * Reading and writing are two steps, so oldtraces take turns by a lock on the mem file. The target
 * can take that lock too, which is why the wait for it is bounded.
 */
static int add(const struct semaphore *semaphore, int step)
{
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        if (flock(semaphore->memory_fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            break;
        usleep(LOCK_PAUSE_US);
    }
    int err = add_unlocked(semaphore, step);
    flock(semaphore->memory_fd, LOCK_UN);
    return err;
}

int semaphore_raise(const struct semaphore *semaphore)
{
    return add(semaphore, 1);
}

void semaphore_lower(const struct semaphore *semaphore)
{
    struct semaphore now = *semaphore;
    struct process *process;

    if (process_open(semaphore->pid, &process))
        return;
    if (locate(process, &now) == 0 && is_same_place(&now, semaphore))
        add(semaphore, -1);
    process_close(process);
}
