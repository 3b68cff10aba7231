#include "probes/attach/guardian.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compat/kernel/trace_events.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "probes/attach/guardian_server.h"

static struct {
    pid_t pid;
    int channel;
    unsigned last_number;
} guardian = {.channel = -1};

static int refuse_start(int code)
{
    return error_set(code,
                     "cannot start the process that guards against leftover probes: %s; check "
                     "`ulimit -u`, `ulimit -n` and the cgroup's pids.max",
                     strerror(code));
}

static int start(void)
{
    int ends[2], keep[2] = {-1, -1};
    pid_t parent = getpid();

    if (guardian.pid)
        return 0;
    /* A guardian that starts for a semaphore may be asked for a probe later. */
    if (probe_tracefs_usable(PROBE_USER) || probe_tracefs_usable(PROBE_KERNEL)) {
        keep[0] = tracefs_directory();
        keep[1] = probe_tracefs_claim();
        if (keep[1] < 0)
            return keep[1];
    }
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return refuse_start(errno);
    pid_t pid = fork();
    if (pid == 0) {
        guardian_serve(parent, ends[1], keep, 2);
        _exit(EXIT_SUCCESS);
    }
    int err = pid < 0 ? refuse_start(errno) : 0;
    close(ends[1]);
    if (err) {
        close(ends[0]);
        return err;
    }
    guardian.pid = pid;
    guardian.channel = ends[0];
    log_verbose("the guardian is process %d", pid);
    return 0;
}

/* False if the guardian is gone. */
static bool ask(const struct guardian_request *request, const int *fds, size_t count, int *result)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(GUARDIAN_MAX_FDS * sizeof(int))] = {0};
    struct iovec data = {(void *)request, sizeof(*request)};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};

    if (count) {
        struct cmsghdr *header = (struct cmsghdr *)control;

        message.msg_control = control;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        header->cmsg_len = CMSG_LEN(count * sizeof(int));
        memcpy(CMSG_DATA(header), fds, count * sizeof(int));
    }
    return TEMP_FAILURE_RETRY(sendmsg(guardian.channel, &message, MSG_NOSIGNAL)) >= 0 &&
           TEMP_FAILURE_RETRY(recv(guardian.channel, result, sizeof(*result), 0)) ==
               sizeof(*result);
}

/* *result is the outcome of the change itself. */
static int ask_to_make(const struct guardian_request *request, const int *fds, size_t count,
                       struct guardian_ticket *ticket, int *result)
{
    int err = start();

    if (err)
        return err;
    if (!ask(request, fds, count, result))
        return error_set(ECHILD, "the process that guards against leftover probes was killed; "
                                 "run `oldtrace cleanup`, then try again");
    if (*result == 0)
        ticket->number = request->number;
    return 0;
}

int guardian_define(struct probe_definition *definition, int file_fd, int program_fd,
                    struct guardian_ticket *ticket, bool *refused)
{
    definition->number = ++guardian.last_number;

    struct guardian_request request = {
        .verb = GUARDIAN_DEFINE, .number = definition->number, .definition = *definition};
    int fds[] = {program_fd, file_fd}, result = 0;
    int err = ask_to_make(&request, fds, probe_is_user(definition->kind) ? 2 : 1, ticket, &result);

    *refused = !err && result;
    return err ? err : result;
}

static int hand_over(enum guardian_verb verb, const struct semaphore *semaphore,
                     struct guardian_ticket *ticket)
{
    struct guardian_request request = {
        .verb = verb, .number = ++guardian.last_number, .semaphore = *semaphore};
    int result = 0, err = ask_to_make(&request, &semaphore->memory_fd, 1, ticket, &result);

    return err || !result ? err : semaphore_explain(semaphore, -result);
}

int guardian_raise(const struct semaphore *semaphore, struct guardian_ticket *ticket)
{
    return hand_over(GUARDIAN_RAISE, semaphore, ticket);
}

int guardian_adopt(const struct semaphore *semaphore, struct guardian_ticket *ticket)
{
    return hand_over(GUARDIAN_ADOPT, semaphore, ticket);
}

bool guardian_hold(int fd, enum removal_class class, struct guardian_ticket *ticket)
{
    struct guardian_request request = {
        .verb = GUARDIAN_HOLD, .number = ticket->number ?: ++guardian.last_number, .class = class};
    int result;

    if (start() || !ask(&request, &fd, 1, &result) || result)
        return false;
    ticket->number = request.number;
    return true;
}

pid_t guardian_pid(void)
{
    struct pollfd hangup = {.fd = guardian.channel};

    return poll(&hangup, 1, 0) == 0 ? guardian.pid : 0;
}

bool guardian_undo(struct guardian_ticket ticket)
{
    struct guardian_request request = {.verb = GUARDIAN_UNDO, .number = ticket.number};
    int result;

    return !ticket.number || ask(&request, NULL, 0, &result);
}

void guardian_await_removals(void)
{
    struct guardian_request request = {.verb = GUARDIAN_STEP};
    int result = -EAGAIN;

    while (guardian.pid && result == -EAGAIN && ask(&request, NULL, 0, &result))
        continue;
}

void guardian_stop(void)
{
    if (!guardian.pid)
        return;
    /* Closing alone would go unnoticed while some fork of ours has a copy. */
    shutdown(guardian.channel, SHUT_RDWR);
    file_close(&guardian.channel);
    TEMP_FAILURE_RETRY(waitpid(guardian.pid, NULL, 0));
    guardian.pid = 0;
}
