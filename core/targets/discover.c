#include "core/targets/discover.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "compat/util/text.h"
#include "core/launch/launch.h"
#include "core/targets/attach.h"
#include "symbolize/space/library.h"

#define MAX_REFUSALS_SHOWN 5

int aim_add(struct tracer *tracer, pid_t pid, struct process *process, const struct target *parent,
            struct target **added)
{
    struct target *target = process_table_add(&tracer->processes, pid, process);
    int err = 0;

    if (!target)
        return error_no_memory();
    *added = target;
    if (parent && !process)
        target->comm = parent->comm;
    if (host_sees_initial_pids())
        err = process_table_bind(&tracer->processes, target, pid);
    if (err || (tracer->takes_all && !tracer->tool->names_addresses))
        return err;
    if (parent && parent->space)
        return space_fork(parent->space, process, &target->space);
    err = space_open(process, &target->space);
    /* One that has just exited, or that is not ours to read, can still be told of by perf. */
    if (err && (tracer->live || tracer->processes.first != target))
        err = space_open(NULL, &target->space);
    return err;
}

static bool lacks_something(int err)
{
    return err == -ENOENT || err == -EAGAIN;
}

int aim_try(struct tracer *tracer, struct target *target, unsigned flags)
{
    uint64_t *refusals = &tracer->losses.counts[LOSS_UNTRACED_PROCESSES];
    int err = arm_target(tracer, target, flags);

    if (!err || err == -ENOMEM)
        return err;
    if (!process_alive(target->process)) {
        target->changed = true;
    } else if (lacks_something(err)) {
        log_verbose("process %d waits: %s", target->pid, error_text());
        target->changed = err == -EAGAIN;
    } else {
        target->state = TARGET_REFUSED;
        if (++*refusals <= MAX_REFUSALS_SHOWN)
            log_warning("%s (pid %d) is not traced: %s", target->comm, target->pid, error_text());
    }
    return 0;
}

bool aim_runs_program(const struct tracer *tracer, struct process *process)
{
    int fd = process_open_entry(process, "exe", O_PATH);
    struct stat wanted, found;
    bool same = fd >= 0 && fstat(fd, &found) == 0 &&
                fstat(elf_file_fd(tracer->program.file), &wanted) == 0 &&
                found.st_dev == wanted.st_dev && found.st_ino == wanted.st_ino;

    file_close(&fd);
    return same;
}

/* The user's own shell may be a target, and oldtrace and its guardian among its descendants. */
static bool is_oldtrace(const struct tracer *tracer, struct process *process)
{
    pid_t pid = process_pid(process);

    return pid == getpid() || (!tracer->launch && process_parent(process) == getpid());
}

static int add_unknown(struct tracer *tracer, const pid_t *pids, size_t count)
{
    int err = 0;

    for (size_t i = 0; !err && i < count; i++) {
        const struct target *known = process_table_by_pid(&tracer->processes, pids[i]);
        struct process *process;
        struct target *target;

        if ((known && !known->died_ns) || process_open(pids[i], &process))
            continue;
        if (is_oldtrace(tracer, process) ||
            (tracer->program.file && !aim_runs_program(tracer, process))) {
            process_close(process);
            continue;
        }
        err = aim_add(tracer, pids[i], process, NULL, &target);
        if (!err)
            target->changed = true;
    }
    return err;
}

/* New targets join the end of the roster, so the walk reaches every generation. */
static int add_descendants(struct tracer *tracer)
{
    int err = 0;

    for (struct target *target = tracer->processes.first; !err && target; target = target->next) {
        pid_t *pids;
        size_t count;

        if (!target->process || process_children(target->process, &pids, &count))
            continue;
        err = add_unknown(tracer, pids, count);
        free(pids);
    }
    return err;
}

static int add_runners(struct tracer *tracer)
{
    pid_t *pids;
    size_t count;
    int err = process_list(&pids, &count);

    if (err)
        return err;
    err = add_unknown(tracer, pids, count);
    free(pids);
    return err;
}

int aim_rescan(struct tracer *tracer)
{
    int err = 0;

    for (struct target *target = tracer->processes.first; target; target = target->next) {
        if (target->space && !target->died_ns)
            space_refresh(target->space);
    }
    if (tracer->takes_all)
        return 0;
    if (tracer->program.file)
        err = add_runners(tracer);
    else if (tracer->config->children)
        err = add_descendants(tracer);
    for (struct target *target = tracer->processes.first; !err && target; target = target->next) {
        if (target->state == TARGET_WAITING && target->changed && target->process)
            err = aim_try(tracer, target, ARM_SETTLED);
    }
    return err;
}

static int add_named(struct tracer *tracer, pid_t pid)
{
    struct process *process;
    struct target *target;
    int err = process_open(pid, &process);

    if (err)
        return err;
    pid = process_pid(process);
    if (pid == getpid() || process_table_by_pid(&tracer->processes, pid)) {
        process_close(process);
        return pid == getpid() ? error_set(EINVAL, "%d is oldtrace itself; check the pid", pid) : 0;
    }
    if (!tracer->processes.first)
        tracer->status.pid = pid;
    return aim_add(tracer, pid, process, NULL, &target);
}

/* With --children, a parent such as a shell may have nothing to trace, if a descendant has. */
static int aim_at_pids(struct tracer *tracer)
{
    const struct run_config *config = tracer->config;
    const char *refusal = NULL;
    int err = 0;

    for (size_t i = 0; !err && i < config->pid_count; i++)
        err = add_named(tracer, config->pids[i]);
    if (err)
        return err;

    const struct target *last_named = tracer->processes.last;
    struct target *target = tracer->processes.first;
    if (config->children)
        err = add_descendants(tracer);
    for (; !err && target != last_named->next; target = target->next) {
        err = arm_target(tracer, target, ARM_SETTLED | ARM_ROOT);
        if (config->children && lacks_something(err)) {
            refusal = refusal ? refusal : text_format("%s", error_text());
            err = 0;
        }
    }
    for (; !err && target; target = target->next)
        err = aim_try(tracer, target, ARM_SETTLED | ARM_ROOT);
    if (!err && refusal && !tracer->status.process_count)
        return error_set(ENOENT, "%s", refusal);
    return err;
}

/* A program may load a runtime at any time, and a script's child may be only one of its steps. */
static bool more_may_come(const struct tracer *tracer, const struct target *target)
{
    const struct runtime *runtime = tracer->tool->runtime;
    struct tracee tracee;

    if (process_parent(target->process) != getpid())
        return true;
    return tracer->tool->needs_runtime && (runtime || !tracer->tool->takes_native) &&
           runtime_find(target->space, &runtime, &tracee) != 0;
}

static int attach_to_command(void *context, pid_t pid, bool settled)
{
    struct tracer *tracer = context;

    if (!settled && !tracer->tool->needs_runtime && !tracer->config->children) {
        error_record("it is only a wrapper; --children traces it and all that it starts");
        return 0;
    }
    int err = add_named(tracer, pid);
    if (!err)
        err = arm_target(tracer, tracer->processes.first, ARM_ROOT | (settled ? ARM_SETTLED : 0));
    if (!err)
        return 1;
    const struct target *target = tracer->processes.first;
    bool waits = err == -EAGAIN ||
                 (err == -ENOENT && (!settled || (target && more_may_come(tracer, target))));
    process_table_clear(&tracer->processes);
    return waits ? 0 : err;
}

static int aim_at_command(struct tracer *tracer)
{
    const struct run_config *config = tracer->config;
    struct launch_config launch = {.command = config->command,
                                   .user = config->user,
                                   .stdout_to_stderr = config->command_stdout_to_stderr,
                                   .wait_ns = config->duration_ns};

    return launch_start(&launch, attach_to_command, tracer, &tracer->launch);
}

/*
 * A Go program holds its own allocator, so probes in the file see exactly its processes, from their
 * start. Other programs share libraries with the rest of the host, and are probed one by one.
 */
static int aim_at_program(struct tracer *tracer)
{
    const struct runtime *runtime = tracer->tool->runtime;
    int err = library_open_program(tracer->config->exe, &tracer->program);

    if (err)
        return err;
    const struct runtime *held = runtime_in_module(&tracer->program);
    if (held && held->linked_into_program && (!runtime || runtime == held))
        return arm_host(tracer, held, &tracer->program);
    if (runtime && runtime->linked_into_program)
        return error_set(ENOENT, "%s is no %s program; check --exe and -l", tracer->program.path,
                         runtime->name);
    return aim_rescan(tracer);
}

int aim_start(struct tracer *tracer)
{
    const struct run_config *config = tracer->config;

    if (config->command)
        return aim_at_command(tracer);
    if (config->pid_count)
        return aim_at_pids(tracer);
    if (config->exe)
        return aim_at_program(tracer);
    return arm_host(tracer, NULL, NULL);
}
