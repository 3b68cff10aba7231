#include "core/targets/discover.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "compat/util/text.h"
#include "core/targets/attach.h"
#include "symbolize/space/library.h"

/* How long to wait for a process that was named while it was still starting. */
#define STARTUP_WAIT_NS (3 * NS_PER_SECOND)
#define STARTUP_POLL_US 2000

int discover_add(struct targets *targets, pid_t pid, struct process *process,
                 const struct target *parent, struct target **added)
{
    struct target *target = process_table_add(&targets->processes, pid, process);
    int err = 0;

    if (!target)
        return error_no_memory();
    *added = target;
    /* A child that is gone by now may have gone before its name was read. */
    if (parent && !(process && process_alive(process)))
        target->comm = parent->comm;
    if (host_sees_initial_pids())
        err = process_table_bind(&targets->processes, target, pid);
    if (err || (targets->takes_all && !targets->planner->names_addresses))
        return err;
    if (parent && parent->space)
        return space_fork(parent->space, process, &target->space);
    err = space_open(process, &target->space);
    /* If it has just exited, or is not ours to read, perf may still report its mappings. */
    if (err && (targets->live || targets->processes.first != target))
        err = space_open(NULL, &target->space);
    return err;
}

bool discover_runs_program(const struct targets *targets, struct process *process)
{
    int fd = process_open_entry(process, "exe", O_PATH);
    struct stat wanted, found;
    bool same = fd >= 0 && fstat(fd, &found) == 0 &&
                fstat(elf_file_fd(targets->program.file), &wanted) == 0 &&
                found.st_dev == wanted.st_dev && found.st_ino == wanted.st_ino;

    file_close(&fd);
    return same;
}

/* The user's own shell may be a target, and oldtrace and its guardian among its descendants. */
static bool is_oldtrace(const struct targets *targets, struct process *process)
{
    pid_t pid = process_pid(process);

    return pid == getpid() || (!targets->launch && process_parent(process) == getpid());
}

static int add_unknown(struct targets *targets, const pid_t *pids, size_t count)
{
    int err = 0;

    for (size_t i = 0; !err && i < count; i++) {
        const struct target *known = process_table_by_pid(&targets->processes, pids[i]);
        struct process *process;
        struct target *target;

        if ((known && !known->died_ns) || process_open(pids[i], &process))
            continue;
        if (is_oldtrace(targets, process) ||
            (targets->program.file && !discover_runs_program(targets, process))) {
            process_close(process);
            continue;
        }
        err = discover_add(targets, pids[i], process, NULL, &target);
        if (!err)
            target->changed = true;
    }
    return err;
}

/* New targets join the end of the table, so the walk reaches every generation. */
static int add_descendants(struct targets *targets)
{
    int err = 0;

    for (struct target *target = targets->processes.first; !err && target; target = target->next) {
        pid_t *pids;
        size_t count;

        if (!target->process || process_children(target->process, &pids, &count))
            continue;
        err = add_unknown(targets, pids, count);
        free(pids);
    }
    return err;
}

static int add_runners(struct targets *targets)
{
    pid_t *pids;
    size_t count;
    int err = process_list(&pids, &count);

    if (err)
        return err;
    err = add_unknown(targets, pids, count);
    free(pids);
    return err;
}

int discover_rescan(struct targets *targets)
{
    int err = 0;

    for (struct target *target = targets->processes.first; target; target = target->next) {
        if (target->space && !target->died_ns)
            space_refresh(target->space);
        target->changed |= targets->live && target->state == TARGET_TRACED;
    }
    if (targets->takes_all)
        return 0;
    if (targets->program.file)
        err = add_runners(targets);
    else if (targets->selection.children)
        err = add_descendants(targets);
    for (struct target *target = targets->processes.first; !err && target; target = target->next) {
        if (target->state == TARGET_WAITING && target->changed && target->process)
            err = attach_or_skip(targets, target, ATTACH_SETTLED);
    }
    return err;
}

static int add_named(struct targets *targets, pid_t pid)
{
    struct process *process;
    struct target *target;
    int err = process_open(pid, &process);

    if (err)
        return err;
    pid = process_pid(process);
    if (pid == getpid() || process_table_by_pid(&targets->processes, pid)) {
        process_close(process);
        return pid == getpid() ? error_set(EINVAL, "%d is oldtrace itself; check the pid", pid) : 0;
    }
    if (!targets->processes.first)
        targets->first_pid = pid;
    return discover_add(targets, pid, process, NULL, &target);
}

static int attach_when_started(struct targets *targets, struct target *target)
{
    uint64_t deadline_ns = clock_now_ns() + STARTUP_WAIT_NS;
    int err;

    while ((err = attach_target(targets, target, ATTACH_SETTLED | ATTACH_ROOT)) == -EAGAIN &&
           clock_now_ns() < deadline_ns && process_alive(target->process)) {
        usleep(STARTUP_POLL_US);
        space_refresh(target->space);
    }
    /* Nothing before the run began is missing from it. */
    targets->missed.late_processes = 0;
    target->changed = err == -EAGAIN;
    return err;
}

/* With --children, a parent such as a shell may have nothing to trace, if a descendant has. */
static int discover_pids(struct targets *targets)
{
    const struct target_selection *selection = &targets->selection;
    const char *refusal = NULL;
    int err = 0;

    for (size_t i = 0; !err && i < selection->pid_count; i++)
        err = add_named(targets, selection->pids[i]);
    if (err)
        return err;

    const struct target *last_named = targets->processes.last;
    struct target *target = targets->processes.first;
    if (selection->children)
        err = add_descendants(targets);
    for (; !err && target != last_named->next; target = target->next) {
        err = attach_when_started(targets, target);
        if (selection->children && (err == -ENOENT || err == -EAGAIN)) {
            refusal = refusal ? refusal : text_format("%s", error_text());
            err = 0;
        }
    }
    for (; !err && target; target = target->next)
        err = attach_or_skip(targets, target, ATTACH_SETTLED | ATTACH_ROOT);
    if (!err && refusal && !targets->traced_count)
        return error_set(ENOENT, "%s", refusal);
    return err;
}

/* A program may load a runtime at any time, and a script's child may be only one of its steps. */
static bool more_may_come(const struct targets *targets, const struct target *target)
{
    const struct runtime *runtime = targets->planner->runtime;
    struct tracee tracee;

    if (process_parent(target->process) != getpid())
        return true;
    return targets->planner->needs_runtime && (runtime || !targets->planner->takes_native) &&
           runtime_find(target->space, &runtime, &tracee) != 0;
}

static int attach_to_command(void *context, const struct hold_stop *stop)
{
    struct targets *targets = context;
    int err = 0;

    if (!stop->settled && !targets->planner->needs_runtime && !targets->selection.children) {
        error_record("it is only a wrapper; --children traces it and all that it starts");
        return LAUNCH_ON_NEW_CODE;
    }
    /* A target that is only asked again keeps its files open, with all that was read from them. */
    if (!stop->again || !targets->processes.first) {
        process_table_clear(&targets->processes);
        err = add_named(targets, stop->pid);
    }
    struct target *target = targets->processes.first;
    if (!err)
        err = attach_target(targets, target, ATTACH_ROOT | (stop->settled ? ATTACH_SETTLED : 0));
    if (!err)
        return LAUNCH_ATTACHED;
    if (err == -EAGAIN)
        return LAUNCH_SOON;
    bool waits = err == -ENOENT && (!stop->settled || (target && more_may_come(targets, target)));
    process_table_clear(&targets->processes);
    return waits ? LAUNCH_ON_NEW_CODE : err;
}

/*
 * If a program holds its own runtime, probes in the file see exactly its processes, from their
 * start. Other programs share libraries with the rest of the host, and are probed one by one.
 */
static int discover_program(struct targets *targets)
{
    const struct runtime *runtime = targets->planner->runtime;
    int err = library_open_program(targets->selection.exe, &targets->program);

    if (err)
        return err;
    const struct runtime *held = runtime_in_module(&targets->program);
    if (held && held->linked_into_program && (!runtime || runtime == held) &&
        targets->planner->plans_by_file)
        return attach_host(targets, held, &targets->program);
    if (runtime && runtime->linked_into_program && runtime != held)
        return error_set(ENOENT, "%s is no %s program; check --exe and -l", targets->program.path,
                         runtime->name);
    return discover_rescan(targets);
}

int discover_start(struct targets *targets)
{
    const struct target_selection *selection = &targets->selection;

    if (selection->launch.command)
        return launch_start(&selection->launch, attach_to_command, targets, &targets->launch);
    if (selection->pid_count)
        return discover_pids(targets);
    if (selection->exe)
        return discover_program(targets);
    return attach_host(targets, NULL, NULL);
}
