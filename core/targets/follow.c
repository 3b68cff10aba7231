#include "core/targets/follow.h"

#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "core/modes/aggregates.h"
#include "core/targets/attach.h"
#include "core/targets/discover.h"
#include "core/targets/untracked.h"

/* News of an exit can be lost, so each target is also looked at this often. */
#define CHECK_EVERY_NS (250 * NS_PER_MS)
/* Letting go means a walk over the maps, so it is done in batches. */
#define RETIRE_EVERY_NS NS_PER_SECOND

static void mark_dead(struct target *target)
{
    if (!target->died_ns)
        target->died_ns = clock_now_ns();
}

static struct process *open_or_null(pid_t pid)
{
    struct process *process;

    return pid && process_open(pid, &process) == 0 ? process : NULL;
}

static void forget_mark(struct tracer *tracer, uint32_t pid)
{
    if (host_sees_initial_pids())
        maps_delete(tracer->maps, MAP_PROCESSES, &pid);
}

/* A child that is not traced still needs its copies of the semaphores lowered in the end. */
static int add_bystander(struct tracer *tracer, pid_t pid, struct deployment *deployment)
{
    struct process *process = deployment_has_semaphores(deployment) ? open_or_null(pid) : NULL;

    if (!process)
        return 0;
    struct target *child = process_table_add(&tracer->processes, pid, process);
    if (!child)
        return error_no_memory();
    child->state = TARGET_BYSTANDER;
    child->deployment = deployment_hold(deployment);
    return 0;
}

static int on_fork(struct tracer *tracer, const struct event *event, struct target *parent)
{
    struct deployment *deployment = parent->deployment;
    struct probe_set *probes = deployment ? deployment->probes : NULL;
    bool inherited = probes && deployment->settings.inherited && probe_set_inherited(probes);
    struct target *child;

    if (probes)
        probe_set_forked(probes, event->pid);
    if (parent->state == TARGET_BYSTANDER || !(tracer->config->children || tracer->program.file))
        return probes ? add_bystander(tracer, event->pid, deployment) : 0;

    int err = aim_add(tracer, event->pid, open_or_null(event->pid), parent, &child);
    if (err)
        return err;
    arm_mark(tracer, child->tgid, PROCESS_TRACED);
    if (inherited)
        child->deployment = deployment_hold(deployment);
    if (parent->state == TARGET_TRACED && (inherited || !deployment))
        child->state = TARGET_TRACED;
    else
        child->changed = parent->state == TARGET_TRACED || parent->changed;
    return parent->counted ? arm_admit(tracer, child) : 0;
}

static int on_exec(struct tracer *tracer, const struct event *event, struct target *target)
{
    const struct tool *tool = tracer->tool;
    int err = 0;

    if (target->state == TARGET_BYSTANDER) {
        mark_dead(target);
        return 0;
    }
    /* What is still to be named belongs to the old image. */
    if (tool->flush && (target->deployment || tracer->takes_all)) {
        err = tracer_collect(tracer);
        err = err ? err : tool->flush(tracer, target);
    }
    target_set_tracee(target, NULL, NULL);
    target->comm = text_intern(event->comm, strlen(event->comm));
    if (target->space) {
        space_close(target->space);
        target->space = NULL;
        if (space_open(target->process, &target->space) && space_open(NULL, &target->space))
            return error_no_memory();
    }
    if (tracer->takes_all)
        return err;
    target->state = TARGET_WAITING;
    target->changed = true;
    if (tracer->program.file && !(target->process && aim_runs_program(tracer, target->process)))
        mark_dead(target);
    return err;
}

/* With --exe, the news of an exec is the first that is heard of a process. */
static int on_foreign_exec(struct tracer *tracer, const struct event *event)
{
    const char *name = basename(tracer->program.path);
    struct process *process = open_or_null(event->pid);
    struct target *target;

    if (process && aim_runs_program(tracer, process)) {
        int err = aim_add(tracer, event->pid, process, NULL, &target);

        if (!err)
            target->changed = true;
        return err;
    }
    if ((!process || !process_alive(process)) && strncmp(name, event->comm, COMM_SIZE - 1) == 0)
        tracer->losses.counts[LOSS_LATE_PROCESSES]++;
    if (process)
        process_close(process);
    return 0;
}

static int on_untracked(struct tracer *tracer, const struct event *event)
{
    if (tracer->takes_all && tracer->tool->names_addresses)
        untracked_note(&tracer->untracked, event);
    if (event->kind == EVENT_THREAD_EXIT && event->pid == event->tid)
        forget_mark(tracer, event->pid);
    if (event->kind == EVENT_EXEC && tracer->program.file && !tracer->takes_all)
        return on_foreign_exec(tracer, event);
    return 0;
}

static int on_new_process(struct tracer *tracer, const struct event *event, struct target *known)
{
    struct target *parent = process_table_by_pid(&tracer->processes, event->parent);

    /* A rescan may have been quicker than the news. Otherwise the pid has been reused. */
    if (known && known->process && process_alive(known->process))
        return 0;
    if (known)
        mark_dead(known);
    return parent && !tracer->takes_all ? on_fork(tracer, event, parent)
                                        : on_untracked(tracer, event);
}

int follow_news(struct tracer *tracer, const struct event *event)
{
    if (event->kind == EVENT_DROPPED) {
        tracer->news_lost = true;
        return 0;
    }
    if (!event->pid)
        return 0;

    struct target *target = process_table_by_pid(&tracer->processes, event->pid);
    if (target && target->died_ns && target->died_ns < event->time_ns)
        target = NULL;
    if (event->kind == EVENT_FORK)
        return on_new_process(tracer, event, target);
    if (!target)
        return on_untracked(tracer, event);
    if (event->kind == EVENT_EXEC)
        return on_exec(tracer, event, target);
    if (event->kind == EVENT_MAPPING && target->space) {
        space_add_mapping(target->space, &event->mapping);
        target->changed |= target->state == TARGET_WAITING && event->mapping.inode;
    } else if (event->kind == EVENT_THREAD_EXIT) {
        target->check_ns = 0;
        if (!target->process && event->pid == event->tid)
            mark_dead(target);
    }
    return 0;
}

/* A child that is gone had its parent's mappings. */
static int add_discovered(struct tracer *tracer, pid_t pid, struct target **target)
{
    struct process *process = open_or_null(pid);
    pid_t parent_pid = process ? 0 : untracked_parent(&tracer->untracked, pid);
    int err =
        aim_add(tracer, pid, process, process_table_by_pid(&tracer->processes, parent_pid), target);

    if (err)
        return err;
    if (!process && tracer->program.file)
        (*target)->comm = text_format("%.*s", COMM_SIZE - 1, basename(tracer->program.path));
    untracked_adopt(&tracer->untracked, *target);
    (*target)->state = TARGET_TRACED;
    return arm_admit(tracer, *target);
}

int follow_record(struct tracer *tracer, const struct event *event, struct target **found)
{
    const struct record_header *header = (const void *)event->data;
    struct target *target = process_table_by_tgid(&tracer->processes, header->tgid);
    int err = 0;

    if (!target || target->pid != event->pid)
        target = process_table_by_pid(&tracer->processes, event->pid);
    if (target && target->died_ns && target->died_ns < event->time_ns && tracer->takes_all)
        target = NULL;
    if (!target && tracer->takes_all && event->pid != getpid())
        err = add_discovered(tracer, event->pid, &target);
    *found = !err && target && target->state != TARGET_BYSTANDER ? target : NULL;
    if (!*found)
        arm_mark(tracer, header->tgid, PROCESS_IGNORED);
    else if (target->tgid != header->tgid)
        err = process_table_bind(&tracer->processes, target, header->tgid);
    return err;
}

static bool is_own(const struct target *target)
{
    const struct deployment *deployment = target->deployment;

    return deployment && deployment->probes && process_pid(deployment->process) == target->pid;
}

/* Probes stop with the threads that they hang on. */
static void check(struct tracer *tracer, struct target *target)
{
    if (!process_alive(target->process)) {
        mark_dead(target);
        return;
    }
    if (!is_own(target) || !probe_set_orphaned(target->deployment->probes))
        return;
    int err = deployment_reattach(target->deployment);
    if (!process_alive(target->process)) {
        mark_dead(target);
    } else if (err) {
        log_warning("%s (pid %d) is no longer traced: %s", target->comm, target->pid, error_text());
        tracer->losses.counts[LOSS_UNTRACED_PROCESSES]++;
    } else {
        tracer->losses.counts[LOSS_PROBE_GAPS]++;
    }
}

static int retire_dead(struct tracer *tracer)
{
    struct table tgids = {0};
    bool any = false;
    int err = 0;

    for (struct target *target = tracer->processes.first; !err && target; target = target->next) {
        if (!target->died_ns || target->died_ns > tracer->drained_ns)
            continue;
        if (target->tgid && !table_count(&tgids))
            err = tracer_collect(tracer);
        any = true;
        if (!err && tracer->tool->flush)
            err = tracer->tool->flush(tracer, target);
        if (!err && process_table_by_tgid(&tracer->processes, target->tgid) == target &&
            !table_put(&tgids, &target->tgid, sizeof(target->tgid), 1))
            err = error_no_memory();
    }
    if (!err && table_count(&tgids)) {
        err = maps_forget(tracer->maps, &tgids);
        aggregates_forget(&tracer->totals, &tgids);
    }
    if (any)
        process_table_remove_dead(&tracer->processes, tracer->drained_ns);
    table_clear(&tgids);
    return err;
}

/* Whatever it ran, no probe was there to see it, unless it is what the inherited ones are in. */
static void count_if_missed(struct tracer *tracer, struct target *target)
{
    const struct deployment *kept = target->deployment;

    if (target->state != TARGET_WAITING || !target->changed)
        return;
    target->changed = false;
    if (!kept || !target_module(target, kept->plan.sites[0].at.module.file))
        tracer->losses.counts[LOSS_LATE_PROCESSES]++;
}

static int tend(struct tracer *tracer, struct target *target, uint64_t now_ns)
{
    /* Without a handle, the news of its exit is all there is, and that has been read by now. */
    if (!target->process && target->pid && target->check_ns && target->check_ns < now_ns)
        mark_dead(target);
    if (!target->died_ns && target->check_ns < now_ns) {
        target->check_ns = now_ns + CHECK_EVERY_NS;
        if (target->process)
            check(tracer, target);
    }
    if (target->died_ns)
        count_if_missed(tracer, target);
    else if (target->state == TARGET_WAITING && target->changed && target->process)
        return aim_try(tracer, target, 0);
    return 0;
}

int follow_upkeep(struct tracer *tracer)
{
    uint64_t now_ns = clock_now_ns();
    int err = 0;

    for (struct target *target = tracer->processes.first; !err && target; target = target->next)
        err = tend(tracer, target, now_ns);
    if (err || now_ns - tracer->retired_ns < RETIRE_EVERY_NS || follow_done(tracer))
        return err;
    if (tracer->news_lost)
        err = aim_rescan(tracer);
    tracer->news_lost = false;
    err = err ? err : retire_dead(tracer);
    tracer->retired_ns = clock_now_ns();
    return err;
}

void follow_conclude(struct tracer *tracer)
{
    for (struct target *target = tracer->processes.first; target; target = target->next)
        count_if_missed(tracer, target);
}

bool follow_done(const struct tracer *tracer)
{
    if (tracer->takes_all || tracer->program.file)
        return false;
    /* A fork just before an exit may still be on its way. */
    for (const struct target *target = tracer->processes.first; target; target = target->next) {
        if (target->state != TARGET_BYSTANDER &&
            (!target->died_ns || target->died_ns > tracer->drained_ns))
            return false;
    }
    return true;
}

bool follow_is_urgent(const struct tracer *tracer)
{
    return tracer->config->children || (tracer->program.file && !tracer->takes_all);
}
