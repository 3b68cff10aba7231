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

#include "compat/util/error.h"
#include "compat/util/file.h"
#include "compat/util/table.h"

enum {
    WATCH_INTERVAL_MS = 200,
    /* Removal waits for such a lull, so that oldtrace can first withdraw all of its probes. */
    LULL_MS = 20,
};

/* A raised semaphore, or else a probe. */
struct change {
    bool raised;
    struct semaphore semaphore;
    struct removal probe;
};

struct server {
    int channel;
    struct table changes; /* by number */
    struct removals removals;
};

static void undo(struct server *server, struct change *change)
{
    if (change->raised) {
        semaphore_lower(&change->semaphore);
        semaphore_close(&change->semaphore);
    } else {
        removals_add(&server->removals, &change->probe);
    }
    table_remove(&server->changes, change);
}

/* Takes over the descriptors only if it succeeds. */
static int make(struct server *server, const struct guardian_request *request, const int *fds)
{
    struct change *change =
        table_put(&server->changes, &request->number, sizeof(request->number), sizeof(*change));
    int err = 0;

    if (!change)
        return -ENOMEM;
    if (request->verb == GUARDIAN_DEFINE) {
        change->probe = (struct removal){.event_fd = -1,
                                         .program_fd = fds[0],
                                         .file_fd = fds[1],
                                         .definition = request->number,
                                         .kind = request->definition.kind};
        err = probe_tracefs_define(&request->definition, fds[1]);
    } else if (request->verb == GUARDIAN_HOLD) {
        if (!change->probe.definition)
            change->probe.program_fd = change->probe.file_fd = -1;
        change->probe.class = request->class;
        change->probe.event_fd = fds[0];
    } else {
        change->raised = true;
        change->semaphore = request->semaphore;
        change->semaphore.memory_fd = fds[0];
        if (request->verb == GUARDIAN_RAISE)
            err = semaphore_raise(&change->semaphore);
    }
    if (err)
        table_remove(&server->changes, change);
    return err;
}

static int carry_out(struct server *server, const struct guardian_request *request, const int *fds)
{
    if (request->verb == GUARDIAN_STEP) {
        if (removals_pending(&server->removals))
            removals_step(&server->removals);
        return removals_pending(&server->removals) ? -EAGAIN : 0;
    }
    if (request->verb != GUARDIAN_UNDO)
        return make(server, request, fds);

    struct change *change = table_get(&server->changes, &request->number, sizeof(request->number));
    if (change)
        undo(server, change);
    return 0;
}

/* False once oldtrace has closed its end. */
static bool answer(struct server *server)
{
    int fds[GUARDIAN_MAX_FDS] = {-1, -1};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds))];
    struct guardian_request request;
    struct iovec data = {&request, sizeof(request)};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};

    if (TEMP_FAILURE_RETRY(recvmsg(server->channel, &message, 0)) != sizeof(request))
        return false;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header)
        memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));

    int result = message.msg_flags & MSG_CTRUNC ? -EMFILE : carry_out(server, &request, fds);
    for (size_t i = 0; result && i < GUARDIAN_MAX_FDS; i++)
        file_close(&fds[i]);
    return send(server->channel, &result, sizeof(result), MSG_NOSIGNAL) == sizeof(result);
}

static bool is_dying(struct process *parent)
{
    return parent && process_alive(parent) && !process_thread_alive(parent, process_pid(parent));
}

static void undo_all(struct server *server, struct process *parent)
{
    for (struct change *change; (change = table_first(&server->changes));)
        undo(server, change);
    /* Only the last close removes a probe, so a killed oldtrace must close its copies first. */
    while (server->removals.count && is_dying(parent))
        poll(NULL, 0, LULL_MS);
    removals_finish(&server->removals);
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
    struct server server = {.channel = channel};
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    /* Not "oldtrace", so that killing by name spares it. */
    prctl(PR_SET_NAME, "probe-guardian");
    close_inherited(channel, keep, keep_count);
    process_open(parent, &process);

    /* The end of the channel is not enough: it may be closed last, after many perf events. */
    for (bool serving = true; serving;) {
        bool pending = removals_pending(&server.removals);

        if (poll(&watch, 1, pending ? LULL_MS : WATCH_INTERVAL_MS) > 0)
            serving = answer(&server);
        else if (process && !process_thread_alive(process, parent))
            serving = false;
        else if (pending)
            removals_step(&server.removals);
    }
    undo_all(&server, process);
    process_close(process);
}
