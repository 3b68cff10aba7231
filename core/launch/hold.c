#include "core/launch/hold.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/table.h"
#include "core/launch/role.h"

/*
 * A system-call stop that its tracer never collects becomes a signal. With TRACESYSGOOD that is an
 * invalid one, which the kernel drops; without, it would be a fatal SIGTRAP.
 */
#define OPTIONS                                                                                    \
    (PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |       \
     PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXIT)
#define SYSCALL_STOP (SIGTRAP | 0x80)
#define POLL_NS (100 * NS_PER_MS)
#define REPEAT_NS (2 * NS_PER_MS)

/* A thread. */
struct task {
    pid_t tid, pid;
    pid_t creator;             /* the thread that made it; 0 for the command */
    enum launch_role role;     /* as of the last stop that was offered */
    struct launch_image image; /* while loading */
    bool loading;              /* the libraries that it starts with are not all ready */
    bool mapping, relocating;  /* a library that it loads later */
    long reading;              /* the descriptor of a read() in progress, or 0 */
};

struct hold {
    struct table tasks; /* by tid */
    pid_t child;
    pid_t stopped; /* the thread that was last offered, or 0 */
    unsigned offers;
    struct hold_stop repeated; /* its pid is 0 if there is none */
    bool leaving, reaped;
    int status;
    sigset_t old_mask;
};

static struct task *find_task(const struct hold *hold, pid_t tid)
{
    return table_get(&hold->tasks, &tid, sizeof(tid));
}

static struct task *add_task(struct hold *hold, pid_t tid)
{
    struct task *task = table_put(&hold->tasks, &tid, sizeof(tid), sizeof(*task));

    if (task)
        task->tid = task->pid = tid;
    return task;
}

static sigset_t awaited_signals(bool endings)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    if (endings) {
        sigaddset(&set, SIGINT);
        sigaddset(&set, SIGTERM);
        sigaddset(&set, SIGHUP);
    }
    return set;
}

int hold_open(pid_t pid, struct hold **hold)
{
    sigset_t blocked = awaited_signals(false);
    struct hold *made = calloc(1, sizeof(*made));
    int err = made && add_task(made, pid) ? 0 : error_no_memory();

    if (!err && ptrace(PTRACE_SEIZE, pid, NULL, (long)OPTIONS) != 0)
        err = error_set(errno,
                        "cannot hold the command until its probes are live, since ptrace is "
                        "refused (%s); start it yourself, and give its pid",
                        strerror(errno));
    if (err) {
        if (made)
            table_clear(&made->tasks);
        free(made);
        return err;
    }
    made->child = pid;
    sigprocmask(SIG_BLOCK, &blocked, &made->old_mask);
    *hold = made;
    return 0;
}

static void follow_new_task(struct hold *hold, const struct task *creator)
{
    unsigned long tid;

    if (ptrace(PTRACE_GETEVENTMSG, creator->tid, NULL, &tid) != 0)
        return;
    struct task *task = add_task(hold, (pid_t)tid);
    if (!task) {
        /* It cannot be followed, and must not be left at its first stop. */
        waitpid((pid_t)tid, NULL, __WALL);
        ptrace(PTRACE_DETACH, (pid_t)tid, NULL, NULL);
        return;
    }
    task->creator = creator->tid;
    task->role = creator->role;
    if (syscall(SYS_tgkill, creator->pid, tid, 0) == 0)
        task->pid = creator->pid;
}

/* True if there is nothing to wait for: the program is static. */
static bool begin_image(struct task *task)
{
    struct process *process;

    if (process_open(task->pid, &process))
        return false;
    task->image = launch_image_of(process);
    task->loading = task->image.loader_end != 0;
    task->mapping = task->relocating = false;
    process_close(process);
    return !task->loading;
}

static bool within(uint64_t address, uint64_t start, uint64_t end)
{
    return address >= start && address < end;
}

/*
 * A loader makes each file's relocated data read-only when it is done with that file. It comes to
 * the program and to itself last, and only then runs constructors.
 */
static bool loading_has_ended(const struct launch_image *image, const struct user_regs_struct *regs,
                              bool protects)
{
    if (!within(regs->rip, image->loader_start, image->loader_end))
        return true;
    return protects && (within(regs->rdi, image->program_start, image->program_end) ||
                        within(regs->rdi, image->loader_start, image->loader_end));
}

/* True if the task has new code now. */
static bool at_system_call(struct task *task)
{
    struct user_regs_struct regs;

    if (ptrace(PTRACE_GETREGS, task->tid, NULL, &regs) != 0)
        return false;
    bool entering = (long)regs.rax == -ENOSYS;
    task->reading = entering && regs.orig_rax == SYS_read ? (long)regs.rdi : 0;
    /* The return from exec itself is at the loader's entry, so it changes nothing. */
    if (entering)
        return false;

    bool protects = regs.orig_rax == SYS_mprotect && regs.rdx == PROT_READ;
    if (task->loading) {
        task->loading = !loading_has_ended(&task->image, &regs, protects);
        return !task->loading;
    }
    if (regs.orig_rax == SYS_mmap && (regs.rdx & PROT_EXEC) && !(regs.r10 & MAP_ANONYMOUS)) {
        task->mapping = true;
    } else if (task->mapping && regs.orig_rax == SYS_close) {
        task->mapping = false;
        task->relocating = true;
        return true;
    } else if (task->relocating && protects) {
        task->relocating = false;
        return true;
    }
    return false;
}

static bool reads_pipe(const struct task *task)
{
    struct stat status;
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/fd/%ld", task->tid, task->reading);
    return task->reading > STDERR_FILENO && stat(path, &status) == 0 && S_ISFIFO(status.st_mode);
}

/* As in version=$(java -version): the script only wants an answer from it. */
static bool answers_script(const struct hold *hold, const struct task *task)
{
    /* Ids are reused, so the chain of creators could be a circle. */
    for (size_t left = table_count(&hold->tasks); left; left--) {
        task = find_task(hold, task->creator);
        if (!task)
            break;
        if (task->role == ROLE_SHELL && reads_pipe(task))
            return true;
    }
    return false;
}

static bool offer(struct hold *hold, struct task *task, struct hold_stop *stop)
{
    const struct task *creator = find_task(hold, task->creator);
    struct process *process;

    if (process_open(task->pid, &process))
        return false;
    task->role = launch_role_of(process);
    process_close(process);
    if (answers_script(hold, task)) {
        log_verbose("passing over process %d, whose output the script reads", task->pid);
        return false;
    }
    bool from_script = creator && creator->role == ROLE_SHELL;
    stop->pid = task->pid;
    stop->again = false;
    stop->settled = task->role == ROLE_PROGRAM || (task->role == ROLE_UTILITY && !from_script);
    hold->stopped = task->tid;
    hold->offers++;
    return true;
}

static void forget_task(struct hold *hold, struct task *task)
{
    table_remove(&hold->tasks, task);
}

/* Deals with one wait status. True if the task is left stopped, and described in stop. */
static bool handle_stop(struct hold *hold, struct task *task, int status, struct hold_stop *stop)
{
    int event = status >> 16, signal = WSTOPSIG(status);
    long deliver = event || signal == SYSCALL_STOP ? 0 : signal;
    bool new_code = false;

    if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK || event == PTRACE_EVENT_CLONE)
        follow_new_task(hold, task);
    /* A main thread that exits before the others would never report again. */
    if (hold->leaving || event == PTRACE_EVENT_EXIT) {
        /* This fails if it was killed just now; its death is then still to be collected. */
        if (ptrace(PTRACE_DETACH, task->tid, NULL, deliver) == 0)
            forget_task(hold, task);
        return false;
    }
    if (event == PTRACE_EVENT_EXEC && task->pid == hold->repeated.pid)
        hold_repeat(hold, NULL);
    if (event == PTRACE_EVENT_EXEC)
        new_code = begin_image(task);
    else if (signal == SYSCALL_STOP)
        new_code = at_system_call(task);
    if (new_code && offer(hold, task, stop))
        return true;
    if (signal == SYSCALL_STOP && task->pid == hold->repeated.pid) {
        *stop = hold->repeated;
        hold->stopped = task->tid;
        hold->offers++;
        return true;
    }

    bool job_control = event == PTRACE_EVENT_STOP && signal != SIGTRAP;
    ptrace(job_control ? PTRACE_LISTEN : PTRACE_SYSCALL, task->tid, NULL, deliver);
    return false;
}

enum sweep {
    SWEEP_IDLE,
    SWEEP_BUSY,
    SWEEP_OFFERED,
};

/* Asks for each task by its id, since oldtrace has children of its own that must not be reaped. */
static enum sweep sweep_tasks(struct hold *hold, struct hold_stop *stop)
{
    enum sweep result = SWEEP_IDLE;

    for (struct task *task = table_first(&hold->tasks), *next; task; task = next) {
        int status;
        pid_t got = waitpid(task->tid, &status, WNOHANG | __WALL);

        next = table_next(task);
        if (got == 0)
            continue;
        result = SWEEP_BUSY;
        if (got > 0 && WIFSTOPPED(status)) {
            if (handle_stop(hold, task, status, stop))
                return SWEEP_OFFERED;
            continue;
        }
        if (task->tid == hold->repeated.pid)
            hold_repeat(hold, NULL);
        if (got == hold->child) {
            hold->reaped = true;
            hold->status = status;
        }
        /* A thread that calls exec takes over the id of the main one. */
        if (got < 0 && task->pid != task->tid)
            add_task(hold, task->pid);
        forget_task(hold, task);
    }
    return result;
}

/* The signal that came, or 0. */
static int await_signal(const sigset_t *set, uint64_t timeout_ns)
{
    struct timespec timeout = {.tv_nsec = (long)MIN(timeout_ns, POLL_NS)};
    int signal = sigtimedwait(set, NULL, &timeout);

    return MAX(signal, 0);
}

static int await_offer(struct hold *hold, const sigset_t *awaited, uint64_t deadline_ns,
                       struct hold_stop *stop)
{
    uint64_t repeat_ns = hold->repeated.pid ? clock_now_ns() + REPEAT_NS : UINT64_MAX;

    for (;;) {
        enum sweep result = sweep_tasks(hold, stop);
        uint64_t now_ns = clock_now_ns();

        if (result == SWEEP_OFFERED)
            return 0;
        if (!table_count(&hold->tasks))
            return -ECHILD;
        if (now_ns >= deadline_ns)
            return -ETIMEDOUT;
        uint64_t wait_ns = hold->repeated.pid ? REPEAT_NS : deadline_ns - now_ns;
        if (now_ns >= repeat_ns && hold->repeated.pid && find_task(hold, hold->repeated.pid)) {
            *stop = hold->repeated;
            return 0;
        }
        int signal = await_signal(awaited, result == SWEEP_IDLE ? wait_ns : 0);
        if (signal && signal != SIGCHLD)
            return -EINTR;
    }
}

int hold_next(struct hold *hold, uint64_t deadline_ns, struct hold_stop *stop)
{
    sigset_t awaited = awaited_signals(true), saved;

    sigprocmask(SIG_BLOCK, &awaited, &saved);
    if (hold->stopped)
        ptrace(PTRACE_SYSCALL, hold->stopped, NULL, NULL);
    hold->stopped = 0;
    int err = await_offer(hold, &awaited, deadline_ns, stop);
    sigprocmask(SIG_SETMASK, &saved, NULL);
    return err;
}

void hold_repeat(struct hold *hold, const struct hold_stop *stop)
{
    hold->repeated = stop ? *stop : (struct hold_stop){0};
    hold->repeated.again = true;
}

bool hold_is_pristine(const struct hold *hold)
{
    return hold->offers == 1 && hold->stopped == hold->child;
}

bool hold_close(struct hold *hold, int *status)
{
    sigset_t awaited = awaited_signals(false);
    struct hold_stop unused;

    hold->leaving = true;
    if (hold->stopped && ptrace(PTRACE_DETACH, hold->stopped, NULL, NULL) == 0)
        forget_task(hold, find_task(hold, hold->stopped));
    /* Only a stopped thread can be let go. */
    for (struct task *task = table_first(&hold->tasks); task; task = table_next(task))
        ptrace(PTRACE_INTERRUPT, task->tid, NULL, NULL);
    while (table_count(&hold->tasks)) {
        if (sweep_tasks(hold, &unused) == SWEEP_IDLE)
            await_signal(&awaited, POLL_NS);
    }

    bool reaped = hold->reaped;
    *status = hold->status;
    if (!sigismember(&hold->old_mask, SIGCHLD))
        sigprocmask(SIG_UNBLOCK, &awaited, NULL);
    table_clear(&hold->tasks);
    free(hold);
    return reaped;
}
