#include "core/targets/follow.h"

#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "core/targets/attach.h"
#include "core/targets/code_check.h"
#include "core/targets/discover.h"
#include "core/targets/ignored.h"
#include "core/targets/untracked.h"

/* The record of an exit can be lost, so each target is also checked this often. */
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

static void forget_mark(struct targets *targets, uint32_t pid)
{
    if (host_sees_initial_pids())
        maps_delete(targets->registry.maps, MAP_PROCESSES, &pid);
}

/* A child that is not traced still needs its copies of the semaphores lowered in the end. */
static int add_bystander(struct targets *targets, pid_t pid, const struct target *parent)
{
    struct target *child = NULL;
    int err = 0;

    for (size_t i = 0; !err && i < parent->deployment_count; i++) {
        struct process *process;

        if (!deployment_has_semaphores(parent->deployments[i]))
            continue;
        if (!child && !(process = open_or_null(pid)))
            return 0;
        if (!child && !(child = process_table_add(&targets->processes, pid, process)))
            return error_no_memory();
        child->state = TARGET_BYSTANDER;
        err = target_add_deployment(child, deployment_hold(parent->deployments[i]));
    }
    return err;
}

static int on_fork(struct targets *targets, const struct event *event, struct target *parent)
{
    enum fork_coverage coverage = FORK_UNPROBED;
    struct target *child;

    /* Only the first deployment follows forks. The child needs its own for the later files. */
    for (size_t i = parent->deployment_count; i-- > 0;) {
        struct probe_set *probes = parent->deployments[i]->probes;

        coverage = probes ? probe_set_forked(probes, event->pid) : FORK_UNPROBED;
    }
    if (parent->state == TARGET_BYSTANDER ||
        !(targets->selection.children || targets->program.file))
        return add_bystander(targets, event->pid, parent);

    int err = discover_add(targets, event->pid, open_or_null(event->pid), parent, &child);
    if (err)
        return err;
    attach_mark(targets, child->tgid, PROCESS_TRACED);
    child->started = parent->state == TARGET_TRACED;
    bool inherits = coverage != FORK_UNPROBED;
    targets->missed.late_processes += coverage == FORK_PROBED_LATE;
    if (inherits && (err = target_add_deployment(child, deployment_hold(parent->deployments[0]))))
        return err;
    if (parent->state == TARGET_TRACED && (inherits || !parent->deployment_count)) {
        child->state = TARGET_TRACED;
        child->changed = parent->changed || parent->deployment_count > 1;
        log_verbose("process %d is traced", child->pid);
    } else {
        child->changed = parent->state == TARGET_TRACED || parent->changed;
    }
    return parent->counted ? attach_admit(targets, child) : 0;
}

static int on_exec(struct targets *targets, const struct event *event, struct target *target)
{
    int err = 0;

    if (target->state == TARGET_BYSTANDER) {
        mark_dead(target);
        return 0;
    }
    for (size_t i = 0; target->exec_may_move && i < target->deployment_count; i++)
        deployment_detach(target->deployments[i]);
    target->exec_ns = event->time_ns;
    target->starting = NULL;
    target->started = target->waited_for_startup = target->exec_may_move = false;
    /* What is still to be named belongs to the old image. */
    if (targets->planner->flush && (target->deployment_count || targets->takes_all)) {
        err = targets_collect(targets);
        err = err ? err : targets_flush(targets, target);
    }
    target_set_tracee(target, NULL, NULL);
    target->comm = text_intern(event->comm, strlen(event->comm));
    if (target->space) {
        space_close(target->space);
        target->space = NULL;
        if (space_open(target->process, &target->space) && space_open(NULL, &target->space))
            return error_no_memory();
    }
    if (targets->takes_all)
        return err;
    target->state = TARGET_WAITING;
    target->changed = true;
    if (targets->program.file &&
        !(target->process && discover_runs_program(targets, target->process)))
        mark_dead(target);
    return err;
}

/* With --exe, the record of its exec is the first sign of a process. */
static int on_foreign_exec(struct targets *targets, const struct event *event)
{
    const char *name = basename(targets->program.path);
    struct process *process = open_or_null(event->pid);
    struct target *target;

    if (process && discover_runs_program(targets, process)) {
        int err = discover_add(targets, event->pid, process, NULL, &target);

        if (!err)
            target->changed = true;
        return err;
    }
    if ((!process || !process_alive(process)) && strncmp(name, event->comm, COMM_SIZE - 1) == 0)
        targets->missed.late_processes++;
    if (process)
        process_close(process);
    return 0;
}

static int on_untracked(struct targets *targets, const struct event *event)
{
    if (targets->takes_all && targets->planner->names_addresses)
        untracked_note(&targets->untracked, event);
    if (event->kind == EVENT_THREAD_EXIT && event->pid == event->tid)
        forget_mark(targets, event->pid);
    if (event->kind == EVENT_EXEC && targets->program.file && !targets->takes_all)
        return on_foreign_exec(targets, event);
    return 0;
}

static int on_new_process(struct targets *targets, const struct event *event, struct target *known)
{
    struct target *parent = process_table_by_pid(&targets->processes, event->parent);

    /* A rescan may have been quicker than the record. Otherwise the pid has been reused. */
    if (known && known->process && process_alive(known->process))
        return 0;
    if (known)
        mark_dead(known);
    return parent && !targets->takes_all ? on_fork(targets, event, parent)
                                         : on_untracked(targets, event);
}

int follow_sideband(struct targets *targets, const struct event *event)
{
    if (event->kind == EVENT_DROPPED) {
        targets->sideband_lost = true;
        return 0;
    }
    if (!event->pid)
        return 0;

    struct target *target = process_table_by_pid(&targets->processes, event->pid);
    if (target && target->died_ns && target->died_ns < event->time_ns)
        target = NULL;
    if (event->kind == EVENT_FORK)
        return on_new_process(targets, event, target);
    if (!target)
        return on_untracked(targets, event);
    if (event->kind == EVENT_EXEC)
        return on_exec(targets, event, target);
    if (event->kind == EVENT_MAPPING && target->space) {
        space_add_mapping(target->space, &event->mapping);
        target->changed |= target->state != TARGET_REFUSED && event->mapping.inode;
    } else if (event->kind == EVENT_THREAD_EXIT) {
        if (target->deployment_count && target->deployments[0]->probes)
            targets->inherited_events +=
                probe_set_thread_exited(target->deployments[0]->probes, event->pid == event->tid);
        targets->ended_threads++;
        target->check_ns = 0;
        if (!target->process && event->pid == event->tid)
            mark_dead(target);
    }
    return 0;
}

/* A child that is gone had its parent's mappings. */
static int add_discovered(struct targets *targets, pid_t pid, struct target **target)
{
    struct process *process = open_or_null(pid);
    pid_t parent_pid = process ? 0 : untracked_parent(&targets->untracked, pid);
    int err = discover_add(targets, pid, process,
                           process_table_by_pid(&targets->processes, parent_pid), target);

    if (err)
        return err;
    if (!process && targets->program.file)
        (*target)->comm = text_format("%.*s", COMM_SIZE - 1, basename(targets->program.path));
    untracked_adopt(&targets->untracked, *target);
    (*target)->state = TARGET_TRACED;
    return attach_admit(targets, *target);
}

int follow_record(struct targets *targets, const struct event *event, struct target **found)
{
    const struct record_header *header = (const void *)event->data;
    struct target *target = process_table_by_tgid(&targets->processes, header->tgid);
    int err = 0;

    if (!target || target->pid != event->pid)
        target = process_table_by_pid(&targets->processes, event->pid);
    if (target && target->died_ns && target->died_ns < event->time_ns && targets->takes_all)
        target = NULL;
    if (!target && targets->takes_all && event->pid != getpid())
        err = add_discovered(targets, event->pid, &target);
    *found = !err && target && target->state != TARGET_BYSTANDER ? target : NULL;
    if (!*found) {
        attach_mark(targets, header->tgid, PROCESS_IGNORED);
        return err ?: ignored_add(&targets->ignored, header->tgid, event->pid);
    }
    if (target->tgid != header->tgid)
        err = process_table_bind(&targets->processes, target, header->tgid);
    return err;
}

/* Probes stop when their owner threads exit. */
static void reattach_if_orphaned(struct targets *targets, struct target *target,
                                 struct deployment *deployment)
{
    if (!deployment->probes || !probe_set_orphaned(deployment->probes, target->pid))
        return;
    int err = deployment_reattach(deployment, target->pid);
    if (!process_alive(target->process)) {
        mark_dead(target);
    } else if (err) {
        log_warning("%s (pid %d) is no longer traced: %s", target->comm, target->pid, error_text());
        targets->missed.untraced_processes++;
    } else {
        log_verbose("process %d has its probes again", target->pid);
        targets->missed.probe_gaps++;
    }
}

/* Many Go programs turn the allocation sampler off in main(), and any may do so later. */
static int keep_sampler_on(struct targets *targets, const struct target *target)
{
    for (size_t i = 0; i < target->deployment_count; i++) {
        struct probe_set *probes = target->deployments[i]->probes;
        int restored = probes ? probe_set_restore_rates(probes, target->pid) : 0;

        if (restored < 0)
            return restored;
        targets->missed.sampler_gaps += restored;
    }
    return 0;
}

static void check(struct targets *targets, struct target *target)
{
    if (!process_alive(target->process))
        mark_dead(target);
    for (size_t i = 0; !target->died_ns && i < target->deployment_count; i++)
        reattach_if_orphaned(targets, target, target->deployments[i]);
}

static void forget_aggregates(struct table *aggregates, const struct table *tgids)
{
    for (struct aggregate *each = table_first(aggregates), *next; each; each = next) {
        next = table_next(each);
        if (table_get(tgids, table_key(each, NULL), sizeof(uint32_t)))
            table_remove(aggregates, each);
    }
}

static int retire_dead(struct targets *targets)
{
    struct table tgids = {0};
    bool any = false;
    int err = 0;

    for (struct target *target = targets->processes.first; !err && target; target = target->next) {
        if (!target->died_ns || target->died_ns > targets->drained_ns)
            continue;
        if (target->tgid && !table_count(&tgids))
            err = targets_collect(targets);
        any = true;
        if (!err)
            err = targets_flush(targets, target);
        if (!err && process_table_by_tgid(&targets->processes, target->tgid) == target &&
            !table_put(&tgids, &target->tgid, sizeof(target->tgid), 1))
            err = error_no_memory();
    }
    if (!err)
        err = ignored_take_gone(&targets->ignored, &targets->processes, &tgids);
    if (!err && table_count(&tgids)) {
        err = maps_forget(targets->registry.maps, &tgids);
        forget_aggregates(&targets->aggregates, &tgids);
    }
    if (any)
        process_table_remove_dead(&targets->processes, targets->drained_ns);
    table_clear(&tgids);
    return err;
}

/* A process that was never planned had no probes, unless its inherited ones still applied. */
static void count_if_missed(struct targets *targets, struct target *target)
{
    const struct deployment *kept = target->deployment_count ? target->deployments[0] : NULL;

    if (target->state != TARGET_WAITING || !target->changed || !targets->planner->plan)
        return;
    target->changed = false;
    if (!kept || !target_module(target, kept->plan.sites[0].at.module.file))
        targets->missed.late_processes++;
}

static int tend(struct targets *targets, struct target *target, uint64_t now_ns)
{
    /* Without a handle, only the record of its exit can tell, and that has been read by now. */
    if (!target->process && target->pid && target->check_ns && target->check_ns < now_ns)
        mark_dead(target);
    if (!target->died_ns && target->check_ns < now_ns) {
        target->check_ns = now_ns + CHECK_EVERY_NS;
        if (target->process)
            check(targets, target);
    }
    if (target->died_ns)
        count_if_missed(targets, target);
    if (target->died_ns || !target->changed || !target->process)
        return 0;
    if (target->state == TARGET_WAITING)
        return attach_or_skip(targets, target, 0);
    return target->state == TARGET_TRACED && target->deployment_count
               ? attach_new_files(targets, target)
               : 0;
}

int follow_upkeep(struct targets *targets)
{
    uint64_t now_ns = clock_now_ns();
    int err = 0;

    for (struct target *target = targets->processes.first; !err && target; target = target->next)
        err = tend(targets, target, now_ns) ?: keep_sampler_on(targets, target);
    if (!err)
        err = maps_prune(targets->registry.maps);
    if (err || now_ns - targets->retired_ns < RETIRE_EVERY_NS || follow_done(targets))
        return err;
    if (targets->sideband_lost)
        err = discover_rescan(targets);
    targets->sideband_lost = false;
    err = err ? err : retire_dead(targets);
    targets->retired_ns = clock_now_ns();
    return err;
}

/* Code that was moved or patched during the run has lost its probes. */
static void count_if_code_changed(struct targets *targets, const struct target *target)
{
    for (size_t i = 0;
         target->state == TARGET_TRACED && target->process && i < target->deployment_count; i++) {
        if (code_check_target(target, &target->deployments[i]->plan)) {
            log_warning("events are missing: %s", error_text());
            targets->missed.untraced_processes++;
            return;
        }
    }
}

void follow_conclude(struct targets *targets)
{
    for (struct target *target = targets->processes.first; target; target = target->next) {
        count_if_missed(targets, target);
        if (!target->died_ns)
            count_if_code_changed(targets, target);
    }
}

bool follow_done(const struct targets *targets)
{
    if (targets->takes_all || targets->program.file)
        return false;
    /* A fork just before an exit may still be on its way. */
    for (const struct target *target = targets->processes.first; target; target = target->next) {
        if (target->state != TARGET_BYSTANDER &&
            (!target->died_ns || target->died_ns > targets->drained_ns))
            return false;
    }
    return true;
}

bool follow_is_urgent(const struct targets *targets)
{
    return targets->selection.children || (targets->program.file && !targets->takes_all);
}
