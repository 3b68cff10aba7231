#include "probes/attach/guardian_server.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "compat/util/table.h"
#include "probes/attach/closing.h"

enum {
    WATCH_INTERVAL_MS = 200,
    RETRY_PAUSE_US = 20000,
    /* After this long, it is some other program that holds a probe. */
    PATIENCE_SECONDS = 3,
};

enum change_type {
    CHANGE_SEMAPHORE,
    CHANGE_COPY,
    CHANGE_PROBE,
};

/* One change, kept in a table by its number. */
struct change {
    enum change_type type;
    enum probe_kind kind;
    struct semaphore semaphore;
    int fds[GUARDIAN_MAX_FDS];
};

static void close_fds(int *fds)
{
    for (size_t i = 0; i < GUARDIAN_MAX_FDS; i++)
        file_close(&fds[i]);
}

static void forget(struct table *changes, struct change *change)
{
    close_fds(change->fds);
    table_remove(changes, change);
}

/* A probe that is still in use stays in the table. */
static int undo(struct table *changes, struct change *change)
{
    const unsigned *number = table_key(change, NULL);

    if (change->type == CHANGE_SEMAPHORE)
        semaphore_lower(&change->semaphore);
    if (change->type == CHANGE_PROBE && probe_tracefs_remove(*number, change->kind) == -EBUSY)
        return -EBUSY;
    forget(changes, change);
    return 0;
}

static int make(struct table *changes, const struct guardian_request *request, int *fds)
{
    struct change *change =
        table_put(changes, &request->number, sizeof(request->number), sizeof(*change));
    int err = 0;

    if (!change) {
        close_fds(fds);
        return -ENOMEM;
    }
    memcpy(change->fds, fds, sizeof(change->fds));
    if (request->verb == GUARDIAN_DEFINE) {
        change->type = CHANGE_PROBE;
        change->kind = request->definition.kind;
        err = probe_tracefs_define(&request->definition, fds[1]);
    } else if (request->verb == GUARDIAN_HOLD) {
        change->type = CHANGE_COPY;
    } else {
        change->type = CHANGE_SEMAPHORE;
        change->semaphore = request->semaphore;
        change->semaphore.memory_fd = fds[0];
        if (request->verb == GUARDIAN_RAISE)
            err = semaphore_raise(&change->semaphore);
    }
    if (err)
        forget(changes, change);
    return err;
}

/* False once oldtrace has closed its end. */
static bool answer(int channel, struct table *changes)
{
    int fds[GUARDIAN_MAX_FDS] = {-1, -1}, result = 0;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds))];
    struct guardian_request request;
    struct iovec data = {&request, sizeof(request)};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};

    if (TEMP_FAILURE_RETRY(recvmsg(channel, &message, 0)) != sizeof(request))
        return false;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header)
        memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));

    if (message.msg_flags & MSG_CTRUNC) {
        close_fds(fds);
        result = -EMFILE;
    } else if (request.verb == GUARDIAN_UNDO) {
        struct change *change = table_get(changes, &request.number, sizeof(request.number));

        result = change ? undo(changes, change) : 0;
    } else {
        result = make(changes, &request, fds);
    }
    return send(channel, &result, sizeof(result), MSG_NOSIGNAL) == sizeof(result);
}

static void undo_each(struct table *changes, enum change_type type)
{
    for (struct change *change = table_first(changes), *next; change; change = next) {
        next = table_next(change);
        if (change->type == type)
            undo(changes, change);
    }
}

static bool is_dying(struct process *parent)
{
    return parent && process_alive(parent) && !process_thread_alive(parent, process_pid(parent));
}

static void close_copies(struct table *changes, struct process *parent)
{
    int *fds = calloc(table_count(changes), sizeof(*fds));
    size_t count = 0;

    for (struct change *change = table_first(changes); fds && change; change = table_next(change)) {
        if (change->type == CHANGE_COPY) {
            fds[count++] = change->fds[0];
            change->fds[0] = -1;
        }
    }
    /* Ours must be the last, since only the last close does the work. */
    while (count && is_dying(parent))
        usleep(RETRY_PAUSE_US);
    close_together(fds, count);
    free(fds);
    undo_each(changes, CHANGE_COPY);
}

/* A killed oldtrace lets go of its probes one by one, as the kernel closes its perf events. */
static void undo_all(struct table *changes, struct process *parent)
{
    undo_each(changes, CHANGE_SEMAPHORE);
    close_copies(changes, parent);
    for (uint64_t deadline = 0;; usleep(RETRY_PAUSE_US)) {
        if (!deadline || is_dying(parent))
            deadline = clock_now_ns() + PATIENCE_SECONDS * NS_PER_SECOND;
        undo_each(changes, CHANGE_PROBE);
        if (!table_count(changes) || clock_now_ns() > deadline)
            return;
    }
}

static bool is_among(int fd, const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (fds[i] == fd)
            return true;
    }
    return false;
}

/* A copy of a perf event would keep its probe alive, and one of a pipe its reader waiting. */
static void close_inherited(int channel, const int *keep, size_t keep_count)
{
    DIR *directory = opendir("/proc/self/fd");

    if (!directory)
        _exit(EXIT_FAILURE);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (fd != channel && fd != dirfd(directory) && !is_among(fd, keep, keep_count))
            close(fd);
    }
    closedir(directory);
    /* Otherwise a target's memory could become our stderr. */
    for (int fd = 0; fd >= 0 && fd < STDERR_FILENO;)
        fd = open("/", O_PATH);
}

void guardian_serve(pid_t parent, int channel, const int *keep, size_t keep_count)
{
    struct pollfd watch = {.fd = channel, .events = POLLIN};
    struct process *process = NULL;
    struct table changes = {0};
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    /* Not "oldtrace", so that killing by name spares it. */
    prctl(PR_SET_NAME, "probe-guardian");
    close_inherited(channel, keep, keep_count);
    process_open(parent, &process);

    /* The end of the channel is not enough: it may be closed last, after many slow perf events. */
    for (bool serving = true; serving;) {
        if (poll(&watch, 1, WATCH_INTERVAL_MS) > 0)
            serving = answer(channel, &changes);
        else
            serving = !process || process_thread_alive(process, parent);
    }
    undo_all(&changes, process);
    process_close(process);
}
