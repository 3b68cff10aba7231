#include "compat/util/child.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int child_run(int (*experiment)(void *context), void *context, unsigned long flags)
{
    pid_t child = (pid_t)syscall(SYS_clone, flags, NULL, NULL, NULL, 0);
    int status;

    if (child < 0)
        return -errno;
    if (child == 0) {
        /* A core_pattern that pipes to a program ignores the limit, but not the flag. */
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        prctl(PR_SET_DUMPABLE, 0);
        _exit(experiment(context));
    }
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, __WALL)) < 0)
        return -errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -EINTR;
}
