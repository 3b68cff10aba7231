#include "core/targets/attach.h"

#include <stdlib.h>

#include "compat/kernel/host.h"
#include "compat/util/error.h"
#include "compat/util/signals.h"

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
static int draft_plan(struct tracer *tracer, struct draft *draft, const struct tracee *tracee,
                      bool quiet)
{
    draft->settings = tracer->tool->settings;
    draft->tracee = malloc(sizeof(*draft->tracee));
    if (!draft->tracee)
        return error_no_memory();
    *draft->tracee = *tracee;
    log_set_diversion(quiet ? discard_message : NULL, NULL);
    int err =
        tracer->tool->plan(tracer, draft->runtime, draft->tracee, &draft->plan, &draft->settings);
    log_set_diversion(NULL, NULL);
    return err;
}

static int find_runtime(struct tracer *tracer, struct space *space, unsigned flags,
                        const struct runtime **runtime, struct tracee *tracee)
{
    const struct tool *tool = tracer->tool;
    const struct runtime *found = tool->runtime;
    int err = runtime_find(space, &found, tracee);
    /* The shells and helpers that a JVM starts do not belong in its profile. */
    bool native =
        tracer->runtime ? tracer->runtime == runtime_of_native_code() : flags & ARM_SETTLED;

    if (tool->takes_native && !tool->runtime && (err ? native : !found->plan_alloc)) {
        found = runtime_of_native_code();
        err = runtime_find(space, &found, tracee);
    }
    *runtime = err ? NULL : found;
    return err;
}

void arm_mark(struct tracer *tracer, uint32_t tgid, enum process_state state)
{
    uint64_t value = state;

    if (tgid && maps_update(tracer->maps, MAP_PROCESSES, &tgid, &value) && state != PROCESS_IGNORED)
        tracer->losses.counts[LOSS_UNTRACED_PROCESSES]++;
}

int arm_admit(struct tracer *tracer, struct target *target)
{
    if (target->counted)
        return 0;
    target->counted = true;
    tracer->status.process_count++;
    if (tracer->takes_all || !target->process || !tracer->tool->add)
        return 0;
    int err = tracer->tool->add(tracer, target->process);
    return err && !process_alive(target->process) ? 0 : err;
}

static int deploy(struct tracer *tracer, pid_t pid, struct plan *plan,
                  const struct program_settings *settings, struct deployment **deployment)
{
    int err = signals_open(&tracer->signal_fd);

    if (!err)
        return deployment_open(&tracer->registry, pid, plan, settings, deployment);
    plan_clear(plan);
    return err;
}

/* Kernel probes fire for every process, so the first plan's serve all the targets. */
static int deploy_kernel_sites(struct tracer *tracer, const struct target *target,
                               struct draft *draft)
{
    const struct run_config *config = tracer->config;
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
    if (!kernel.count || tracer->shared) {
        plan_clear(&kernel);
        return 0;
    }
    settings.discover = config->children || !host_sees_initial_pids();
    settings.tgid = settings.discover || config->pid_count > 1 ? 0 : target->tgid;
    return deploy(tracer, 0, &kernel, &settings, &tracer->shared);
}

static int deploy_user_sites(struct tracer *tracer, struct target *target, struct draft *draft,
                             unsigned flags)
{
    struct program_settings *settings = &draft->settings;
    struct deployment *deployment = NULL;

    /* Inside a pid namespace, BPF cannot be told in time which children to pass by. */
    settings->inherited = tracer->config->children && flags & ARM_ROOT && host_sees_initial_pids();
    settings->discover = settings->inherited || !host_sees_initial_pids();
    settings->tgid = settings->discover ? 0 : target->tgid;

    /* The old probes go first, or those that the plans have in common would count twice. */
    int err = tracer->live && target->deployment ? tracer_collect(tracer) : 0;
    deployment_close(target->deployment);
    target->deployment = NULL;
    arm_mark(tracer, target->tgid, flags & ARM_ROOT ? PROCESS_TRACED : PROCESS_SEPARATE);
    if (!err && draft->plan.count)
        err = deploy(tracer, target->pid, &draft->plan, settings, &deployment);
    if (deployment && draft->runtime)
        deployment_set_runtime(deployment, draft->runtime, &draft->tracee->module);
    target->deployment = deployment;
    tracer->losses.counts[LOSS_LATE_PROCESSES] += deployment && tracer->live;
    return err;
}

static void note_runtime(struct tracer *tracer, const struct runtime *runtime)
{
    if (runtime && !tracer->runtime) {
        tracer->runtime = runtime;
        tracer->status.language = runtime->name;
    }
}

int arm_target(struct tracer *tracer, struct target *target, unsigned flags)
{
    struct tracee tracee = {.process = target->process, .space = target->space};
    struct draft draft = {0};
    bool kept = false;
    int err = 0;

    target->changed = false;
    if (tracer->tool->needs_runtime)
        err = find_runtime(tracer, target->space, flags, &draft.runtime, &tracee);
    if (!err)
        err = draft_plan(tracer, &draft, &tracee,
                         tracer->status.process_count && draft.runtime == tracer->runtime);
    if (!err)
        err = deploy_kernel_sites(tracer, target, &draft);
    if (!err) {
        kept = target->deployment && deployment_serves(target->deployment, &draft.plan);
        err = kept ? 0 : deploy_user_sites(tracer, target, &draft, flags);
    }
    if (!err && !(kept && target->tracee)) {
        target_set_tracee(target, draft.runtime, draft.tracee);
        draft.tracee = NULL;
    }
    if (!err) {
        note_runtime(tracer, draft.runtime);
        target->state = TARGET_TRACED;
        if (tracer->live)
            log_verbose("tracing process %d", target->pid);
        err = arm_admit(tracer, target);
        log_verbose("process %d is traced", target->pid);
    }
    draft_clear(&draft);
    return err;
}

int arm_host(struct tracer *tracer, const struct runtime *runtime, const struct module *program)
{
    struct tracee tracee = {.module = program ? *program : (struct module){0}};
    struct draft draft = {.runtime = runtime};
    int err = draft_plan(tracer, &draft, &tracee, false);

    tracer->takes_all = true;
    draft.settings.discover = true;
    if (!err)
        err = deploy(tracer, 0, &draft.plan, &draft.settings, &tracer->shared);
    if (!err && runtime)
        deployment_set_runtime(tracer->shared, runtime, program);
    if (!err && tracer->tool->add)
        err = tracer->tool->add(tracer, NULL);
    note_runtime(tracer, runtime);
    draft_clear(&draft);
    return err;
}

/* A runtime makes its state while planning, so a process that shares a plan has it made anew. */
struct tracee *arm_tracee(struct tracer *tracer, struct target *target,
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
    if (target->tracee && tracer->tool->flush)
        tracer->tool->flush(tracer, target);
    int err = draft_plan(tracer, &draft, &tracee, true);
    if (!err) {
        target_set_tracee(target, draft.runtime, draft.tracee);
        draft.tracee = NULL;
    }
    draft_clear(&draft);
    return err ? NULL : target->tracee;
}
