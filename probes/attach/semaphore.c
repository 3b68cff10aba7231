#include "probes/attach/semaphore.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/util/error.h"
#include "compat/util/file.h"

enum {
    LOCK_ATTEMPTS = 100,
    LOCK_PAUSE_US = 1000,
};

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
    for (const struct mapping *at = mappings; at < mappings + count; at++) {
        if (at->writable && at->start <= address && address <= at->end - sizeof(uint16_t)) {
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

int semaphore_open(struct process *process, uint64_t address, struct semaphore *semaphore)
{
    *semaphore = (struct semaphore){.pid = process_pid(process), .address = address};
    /* Opened first: after an exec in between, writes reach nothing, rather than the new image. */
    semaphore->memory_fd = process_open_entry(process, "mem", O_RDWR);
    if (semaphore->memory_fd < 0)
        return host_explain(HOST_WRITE_PROCESS, -semaphore->memory_fd);

    int err = locate(process, semaphore);
    if (err == -EFAULT)
        err = error_set(EFAULT,
                        "a USDT note puts a semaphore at 0x%" PRIx64 ", where process %d has no "
                        "writable memory; the file is damaged or not loaded yet",
                        address, semaphore->pid);
    if (err)
        semaphore_close(semaphore);
    return err;
}

static int read_value(const struct semaphore *semaphore, uint16_t *value)
{
    ssize_t got = pread(semaphore->memory_fd, value, sizeof(*value), (off_t)semaphore->address);

    return got == sizeof(*value) ? 0 : got < 0 ? -errno : -ESRCH;
}

bool semaphore_open_copy(struct process *child, const struct semaphore *original,
                         struct semaphore *copy)
{
    uint16_t value = 0;

    if (semaphore_open(child, original->address, copy))
        return false;
    if (is_same_place(copy, original) && read_value(copy, &value) == 0 && value > 0)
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
    uint16_t value;
    int err = read_value(semaphore, &value);

    if (err)
        return err;
    if (value + step < 0 || value + step > UINT16_MAX)
        return -ERANGE;
    value += step;
    ssize_t put = pwrite(semaphore->memory_fd, &value, sizeof(value), (off_t)semaphore->address);
    return put == sizeof(value) ? 0 : put < 0 ? -errno : -ESRCH;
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
