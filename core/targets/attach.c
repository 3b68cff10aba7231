#include "core/targets/attach.h"

#include <stdlib.h>

#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/signals.h"
#include "core/targets/code_check.h"
#include "core/targets/startup.h"

#define MAX_REFUSALS_SHOWN 5
/* A program may load hundreds of libraries, so planning gets only this share of the time. */
#define PLANNING_PAUSE_FACTOR 10

/* A plan, and what it was made from. */
struct draft {
    const struct runtime *runtime;
    struct tracee *tracee;
    struct plan plan;
    struct program_settings settings;
};

static void draft_clear(struct draft *draft)
{
    tracee_free(draft->runtime, draft->tracee);
    plan_clear(&draft->plan);
}

static void discard_message(void *context, const char *message)
{
    (void)context;
    (void)message;
}

/* A pool's workers would each repeat what the first one had to say. */
static int draft_plan(struct targets *targets, struct draft *draft, const struct tracee *tracee,
                      bool quiet)
{
    draft->settings = targets->planner->settings;
    draft->tracee = malloc(sizeof(*draft->tracee));
    if (!draft->tracee)
        return error_no_memory();
    *draft->tracee = *tracee;
    if (!targets->planner->plan)
        return 0;
    if (quiet)
        log_set_diversion(discard_message, NULL);
    int err = targets->planner->plan(targets->planner->state, draft->runtime, draft->tracee,
                                     &draft->plan, &draft->settings);
    if (quiet)
        log_set_diversion(NULL, NULL);
    return err;
}

static int find_runtime(struct targets *targets, struct space *space, unsigned flags,
                        const struct runtime **runtime, struct tracee *tracee)
{
    const struct planner *planner = targets->planner;
    const struct runtime *found = planner->runtime;
    int err = runtime_find(space, &found, tracee);
    /* The shells and helpers that a JVM starts do not belong in its profile. */
    bool native =
        targets->runtime ? targets->runtime == runtime_of_native_code() : flags & ATTACH_SETTLED;

    if (planner->takes_native && !planner->runtime && (err ? native : !found->plan_alloc)) {
        found = runtime_of_native_code();
        err = runtime_find(space, &found, tracee);
    }
    *runtime = err ? NULL : found;
    return err;
}

void attach_mark(struct targets *targets, uint32_t tgid, enum process_state state)
{
    uint64_t value = state;

    if (tgid && targets->planner->plan &&
        maps_update(targets->registry.maps, MAP_PROCESSES, &tgid, &value) &&
        state != PROCESS_IGNORED)
        targets->missed.untraced_processes++;
}

int attach_admit(struct targets *targets, struct target *target)
{
    if (target->counted)
        return 0;
    target->counted = true;
    targets->traced_count++;
    if (targets->takes_all || targets->selection.dry_run || !target->process ||
        !targets->planner->add)
        return 0;
    int err = targets->planner->add(targets->planner->state, target->process);
    return err && !process_alive(target->process) ? 0 : err;
}

static int deploy(struct targets *targets, pid_t pid, enum probe_reach reach, struct plan *plan,
                  const struct program_settings *settings, struct deployment **deployment)
{
    signals_block();
    return deployment_open(&targets->registry, pid, reach, plan, settings, deployment);
}

/* Kernel probes fire for every process, so the first plan's serve all the targets. */
static int deploy_kernel_sites(struct targets *targets, const struct target *target,
                               struct draft *draft)
{
    const struct target_selection *selection = &targets->selection;
    struct program_settings settings = draft->settings;
    struct plan kernel = {0};
    size_t kept = 0;

    for (size_t i = 0; i < draft->plan.count; i++) {
        const struct site *site = &draft->plan.sites[i];
        struct site *to = site_is_user(site) ? &draft->plan.sites[kept++] : plan_add(&kernel);

        if (!to) {
            plan_clear(&kernel);
            return error_no_memory();
        }
        *to = *site;
    }
    draft->plan.count = kept;
    if (!kernel.count || targets->shared || targets->selection.dry_run) {
        plan_clear(&kernel);
        return 0;
    }
    settings.discover = selection->children || !host_sees_initial_pids();
    settings.tgid = settings.discover || selection->pid_count > 1 ? 0 : target->tgid;
    return deploy(targets, 0, REACH_PROCESS, &kernel, &settings, &targets->shared);
}

static int deploy_user_sites(struct targets *targets, struct target *target, struct draft *draft,
                             enum probe_reach reach)
{
    struct program_settings *settings = &draft->settings;
    struct deployment *deployment;

    if (!draft->plan.count)
        return 0;
    if (targets->selection.dry_run) {
        targets->planned_sites += draft->plan.count;
        return deployment_check(target->process, &draft->plan);
    }
    settings->inherited = reach != REACH_PROCESS;
    settings->discover = reach == REACH_DESCENDANTS || !host_sees_initial_pids();
    settings->tgid = settings->discover || settings->inherited ? 0 : target->tgid;
    int err = deploy(targets, target->pid, reach, &draft->plan, settings, &deployment);
    if (err)
        return err;
    if (draft->runtime)
        deployment_set_runtime(deployment, draft->runtime, &draft->tracee->module);
    return target_add_deployment(target, deployment);
}

static enum probe_reach choose_reach(const struct targets *targets, unsigned flags)
{
    const struct target_selection *selection = &targets->selection;

    /* Inside a pid namespace, BPF cannot be told in time which processes to pass by. */
    if (targets->live || !host_sees_initial_pids())
        return REACH_PROCESS;
    if (selection->children)
        return flags & ATTACH_ROOT ? REACH_DESCENDANTS : REACH_PROCESS;
    /* Links are quick to remove even if each process has its own. */
    return (selection->pid_count > 1 || selection->exe) && !feature_available(FEATURE_UPROBE_LINKS)
               ? REACH_POOL
               : REACH_PROCESS;
}

/* The workers of a pool share one deployment. */
static struct deployment *find_shareable(const struct targets *targets, const struct plan *plan)
{
    for (const struct target *each = targets->processes.first; !targets->live && each;
         each = each->next) {
        if (each->deployment_count && deployment_is_shareable(each->deployments[0], plan))
            return each->deployments[0];
    }
    return NULL;
}

/* After an exec the old probes go first, or those that both plans have would count twice. */
static int replace_user_sites(struct targets *targets, struct target *target, struct draft *draft,
                              unsigned flags)
{
    int err = targets->live && target->deployment_count ? targets_collect(targets) : 0;

    target_close_deployments(target);

    /* Probes that must go at an exec are this process's alone. */
    enum probe_reach reach = target->exec_may_move ? REACH_PROCESS : choose_reach(targets, flags);
    struct deployment *pool = target->exec_may_move ? NULL : find_shareable(targets, &draft->plan);
    bool separate = !pool && reach == REACH_PROCESS && !(flags & ATTACH_ROOT);

    attach_mark(targets, target->tgid, separate ? PROCESS_SEPARATE : PROCESS_TRACED);
    if (!err && pool)
        err = probe_set_join(pool->probes, target->pid)
                  ?: target_add_deployment(target, deployment_hold(pool));
    else if (!err)
        err = deploy_user_sites(targets, target, draft, reach);
    targets->missed.late_processes +=
        target->deployment_count && (targets->live || target->waited_for_startup);
    return err;
}

static int check_sites(struct target *target, const struct plan *plan)
{
    return plan->count ? startup_check(target, plan) ?: code_check_target(target, plan) : 0;
}

int attach_target(struct targets *targets, struct target *target, unsigned flags)
{
    struct tracee tracee = {.process = target->process, .space = target->space};
    struct draft draft = {0};
    bool kept = false;
    int err = 0;

    if (startup_is_pending(target))
        return -EAGAIN;
    target->changed = false;
    if (targets->planner->needs_runtime)
        err = find_runtime(targets, target->space, flags, &draft.runtime, &tracee);
    if (!err)
        err = draft_plan(targets, &draft, &tracee,
                         targets->traced_count && draft.runtime == targets->runtime);
    if (!err)
        err = check_sites(target, &draft.plan);
    if (!err)
        err = deploy_kernel_sites(targets, target, &draft);
    if (!err) {
        kept =
            target->deployment_count == 1 && deployment_serves(target->deployments[0], &draft.plan);
        err = kept ? 0 : replace_user_sites(targets, target, &draft, flags);
    }
    if (!err && !(kept && target->tracee)) {
        target_set_tracee(target, draft.runtime, draft.tracee);
        draft.tracee = NULL;
    }
    if (!err) {
        targets->runtime = targets->runtime ? targets->runtime : draft.runtime;
        target->state = TARGET_TRACED;
        if (targets->live)
            log_verbose("tracing process %d", target->pid);
        err = attach_admit(targets, target);
        log_verbose("process %d is traced", target->pid);
    }
    draft_clear(&draft);
    return err;
}

static void refuse(struct targets *targets, const struct target *target, const char *what)
{
    if (++targets->missed.untraced_processes <= MAX_REFUSALS_SHOWN)
        log_warning("%s (pid %d) %s: %s", target->comm, target->pid, what, error_text());
}

int attach_or_skip(struct targets *targets, struct target *target, unsigned flags)
{
    int err = attach_target(targets, target, flags);

    if (!err || err == -ENOMEM || (err == -E2BIG && !targets->live))
        return err;
    if (!process_alive(target->process)) {
        target->changed = true;
    } else if (err == -ENOENT || err == -EAGAIN) {
        if (!target->changed)
            log_verbose("process %d waits: %s", target->pid, error_text());
        target->changed = err == -EAGAIN;
    } else {
        target->state = TARGET_REFUSED;
        refuse(targets, target, "is not traced");
    }
    return 0;
}

/* Leaves the user sites in those files in which the target has no probe yet. */
static void keep_new_sites(const struct target *target, struct plan *plan)
{
    size_t kept = 0;

    for (size_t i = 0; i < plan->count; i++) {
        const struct site *site = &plan->sites[i];

        if (site_is_user(site) && !target_is_probed_in(target, site->at.module.file))
            plan->sites[kept++] = *site;
    }
    plan->count = kept;
}

int attach_new_files(struct targets *targets, struct target *target)
{
    const struct deployment *first = target->deployments[0];
    const struct module *module = first->runtime ? target_module(target, first->module.file) : NULL;
    struct tracee tracee = {.process = target->process, .space = target->space};
    struct draft draft = {.runtime = first->runtime};
    uint64_t begin_ns = clock_now_ns();

    if (begin_ns < target->plan_after_ns)
        return 0;
    tracee.module = module ? *module : first->module;
    int err = draft_plan(targets, &draft, &tracee, true);
    target->plan_after_ns = begin_ns + (clock_now_ns() - begin_ns) * PLANNING_PAUSE_FACTOR;
    target->changed = err == -EAGAIN;
    keep_new_sites(target, &draft.plan);
    if (!err && draft.plan.count) {
        log_verbose("process %d has loaded %s", target->pid, draft.plan.sites[0].at.module.path);
        err = code_check_target(target, &draft.plan)
                  ?: deploy_user_sites(targets, target, &draft, REACH_PROCESS);
        targets->missed.late_libraries += !err;
        if (!err)
            log_verbose("the new library of process %d is traced", target->pid);
    }
    if (err && err != -EAGAIN && err != -ENOENT && process_alive(target->process))
        refuse(targets, target, "has loaded a library that is not traced");
    draft_clear(&draft);
    return err == -ENOMEM ? err : 0;
}

int attach_host(struct targets *targets, const struct runtime *runtime,
                const struct module *program)
{
    struct tracee tracee = {.module = program ? *program : (struct module){0}};
    struct draft draft = {.runtime = runtime};
    int err = draft_plan(targets, &draft, &tracee, false);

    targets->takes_all = true;
    draft.settings.discover = true;
    if (!err)
        err = startup_check_host(&draft.plan) ?: code_check_host(&draft.plan);
    if (!err)
        err = deploy(targets, 0, REACH_PROCESS, &draft.plan, &draft.settings, &targets->shared);
    if (!err && runtime)
        deployment_set_runtime(targets->shared, runtime, program);
    if (!err && targets->planner->add)
        err = targets->planner->add(targets->planner->state, NULL);
    targets->runtime = runtime;
    draft_clear(&draft);
    return err;
}

/* A runtime makes its state while planning, so a process that shares a plan has it made anew. */
struct tracee *attach_tracee(struct targets *targets, struct target *target,
                             const struct deployment *deployment)
{
    if (target->tracee && target->tracee->module.file == deployment->module.file)
        return target->tracee;

    const struct module *own = target_module(target, deployment->module.file);
    struct tracee tracee = {.module = own ? *own : deployment->module};
    struct draft draft = {.runtime = deployment->runtime};

    if (deployment->process) {
        tracee.process = target->process ? target->process : deployment->process;
        tracee.space = target->space;
    }
    if (target->tracee)
        targets_flush(targets, target);
    int err = draft_plan(targets, &draft, &tracee, true);
    if (!err) {
        target_set_tracee(target, draft.runtime, draft.tracee);
        draft.tracee = NULL;
    }
    draft_clear(&draft);
    return err ? NULL : target->tracee;
}
