#include "core/launch/launch.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/proc/process.h"
#include "compat/util/clock.h"
#include "compat/util/file.h"
#include "compat/util/signals.h"
#include "compat/util/text.h"
#include "core/launch/user.h"

#define NOTICE_AFTER_NS (2 * NS_PER_SECOND)

struct launch {
    const char *name;
    pid_t pid;
    int channel;       /* to the child, until its exec */
    struct hold *hold; /* NULL once released */
    bool ended;
    int status;
};

/* What the child sends instead of running the command. */
struct child_failure {
    int code;
    bool changing_user;
};

static _Noreturn void run_child(const struct launch_config *config, const struct launch_user *user,
                                int channel)
{
    struct child_failure failure = {0};
    sigset_t none;
    char go;

    /* Ctrl-C then ends the tracing only. Unlike a background job, it can still read the terminal.
     */
    setsid();
    if (TEMP_FAILURE_RETRY(read(channel, &go, 1)) != 1)
        _exit(EXIT_FAILURE);
    if (config->stdout_to_stderr)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    host_restore_limits();
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    failure.code = config->user ? -launch_user_become(user) : 0;
    failure.changing_user = failure.code != 0;
    if (!failure.code) {
        execvp(config->command[0], config->command);
        failure.code = errno;
    }
    send(channel, &failure, sizeof(failure), MSG_NOSIGNAL);
    _exit(EXIT_FAILURE);
}

static int start_child(struct launch *launch, const struct launch_config *config)
{
    struct launch_user user = {0};
    int ends[2] = {-1, -1};
    int err = config->user ? launch_user_find(config->user, &user) : 0;

    if (err)
        goto out;
    /* If it were ignored, the kernel would throw the exit status away. */
    signal(SIGCHLD, SIG_DFL);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) || (launch->pid = fork()) < 0) {
        err = error_set(errno, "cannot start %s: %s; check the limits on processes and files",
                        launch->name, strerror(errno));
        goto out;
    }
    if (launch->pid == 0) {
        close(ends[0]);
        run_child(config, &user, ends[1]);
    }
    err = hold_open(launch->pid, &launch->hold);
    if (err) {
        file_close(&ends[0]);
        waitpid(launch->pid, NULL, 0);
        goto out;
    }
    send(ends[0], "", 1, MSG_NOSIGNAL);
    launch->channel = ends[0];
    ends[0] = -1;
out:
    file_close(&ends[0]);
    file_close(&ends[1]);
    launch_user_clear(&user);
    return err;
}

static int explain_end(struct launch *launch, const struct launch_config *config,
                       const char *refusal)
{
    struct child_failure failure;
    int status = 0;

    launch_ended(launch, 1000, &status);
    if (recv(launch->channel, &failure, sizeof(failure), MSG_DONTWAIT) != sizeof(failure))
        return error_set(ESRCH, "%s ended (%s %d) before anything in it could be traced%s",
                         launch->name, WIFEXITED(status) ? "status" : "signal",
                         WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), refusal);
    if (failure.changing_user)
        return error_set(failure.code,
                         "cannot become user %s: %s; --user needs root, or CAP_SETUID and "
                         "CAP_SETGID",
                         config->user, strerror(failure.code));
    return error_set(failure.code, "cannot run %s: %s; check %s", launch->name,
                     strerror(failure.code),
                     failure.code == ENOENT ? "its name, PATH and any #! line"
                                            : "its permissions and its format");
}

/* A command that has done nothing yet is taken back, so that a corrected run starts no second. */
static int give_up(struct launch *launch, int err)
{
    int status;

    if (!hold_is_pristine(launch->hold))
        return error_set(-err, "%s (%s runs on untraced, as process %d)", error_text(),
                         launch->name, launch->pid);
    kill(launch->pid, SIGKILL);
    launch_ended(launch, 1000, &status);
    return err;
}

static int await_attach(struct launch *launch, const struct launch_config *config,
                        launch_attach_fn attach, void *context)
{
    uint64_t begin_ns = clock_now_ns(), notice_ns = begin_ns + NOTICE_AFTER_NS;
    uint64_t limit_ns =
        config->wait_ns ? begin_ns + MAX(config->wait_ns, NOTICE_AFTER_NS * 5) : UINT64_MAX;
    const char *refusal = "";
    bool refusal_settled = false;

    for (;;) {
        struct hold_stop stop;
        int err = hold_next(launch->hold, MIN(notice_ns, limit_ns), &stop);

        if (err == -ECHILD)
            return explain_end(launch, config, refusal);
        if (err == -ETIMEDOUT && notice_ns < limit_ns) {
            /* The note invites Ctrl-C, which must wait for hold_next() to be answered. */
            signals_block();
            log_note("waiting for %s to start or load what is to be traced%s", launch->name,
                     refusal);
            notice_ns = UINT64_MAX;
            continue;
        }
        if (err)
            return give_up(launch, error_set(-err, "gave up waiting for something to trace in %s%s",
                                             launch->name, refusal));
        error_record("%s", "");
        err = attach(context, &stop);
        if (err < 0 || err == LAUNCH_ATTACHED)
            return err < 0 ? give_up(launch, err) : 0;
        hold_repeat(launch->hold, err == LAUNCH_SOON ? &stop : NULL);
        /* What was wrong with the real program says more than what was wrong with a wrapper. */
        if (*error_text() && (stop.settled || !refusal_settled)) {
            refusal = text_format(": %s", error_text());
            refusal_settled = stop.settled;
        }
    }
}

int launch_start(const struct launch_config *config, launch_attach_fn attach, void *context,
                 struct launch **launch)
{
    struct launch *made = malloc(sizeof(*made));

    if (!made)
        return error_no_memory();
    *made = (struct launch){.name = config->command[0], .channel = -1};
    int err = process_check_proc() ?: start_child(made, config);
    if (!err)
        err = await_attach(made, config, attach, context);
    file_close(&made->channel);
    if (err) {
        launch_close(made);
        return err;
    }
    *launch = made;
    return 0;
}

void launch_release(struct launch *launch)
{
    if (launch->hold)
        launch->ended = hold_close(launch->hold, &launch->status);
    launch->hold = NULL;
}

bool launch_ended(struct launch *launch, int timeout_ms, int *status)
{
    uint64_t deadline_ns = clock_now_ns() + timeout_ms * NS_PER_MS;

    launch_release(launch);
    while (!launch->ended) {
        pid_t got = waitpid(launch->pid, &launch->status, WNOHANG);

        launch->ended = got > 0;
        if (got != 0 || clock_now_ns() >= deadline_ns)
            break;
        usleep(1000);
    }
    *status = launch->status;
    return launch->ended;
}

void launch_close(struct launch *launch)
{
    if (!launch)
        return;
    launch_release(launch);
    free(launch);
}
