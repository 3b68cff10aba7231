#include "core/targets/target.h"

#include <stdlib.h>

#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/text.h"

static bool index_put(struct table *index, uint32_t key, struct target *target)
{
    struct target **entry = table_put(index, &key, sizeof(key), sizeof(struct target *));

    if (entry)
        *entry = target;
    return entry;
}

static struct target *index_get(const struct table *index, uint32_t key)
{
    struct target **entry = table_get(index, &key, sizeof(key));

    return entry ? *entry : NULL;
}

/* A newer process may have taken the id over. */
static void index_remove(struct table *index, uint32_t key, const struct target *target)
{
    struct target **entry = table_get(index, &key, sizeof(key));

    if (entry && *entry == target)
        table_remove(index, entry);
}

struct target *process_table_add(struct process_table *processes, pid_t pid,
                                 struct process *process)
{
    struct target *target = calloc(1, sizeof(*target));

    if (!target || (pid && !index_put(&processes->by_pid, pid, target))) {
        if (process)
            process_close(process);
        free(target);
        return NULL;
    }
    target->pid = pid;
    target->process = process;
    target->comm = process ? process_name(process) : text_format("[unknown]");
    *(processes->last ? &processes->last->next : &processes->first) = target;
    processes->last = target;
    return target;
}

int process_table_bind(struct process_table *processes, struct target *target, uint32_t tgid)
{
    target->tgid = tgid;
    return index_put(&processes->by_tgid, tgid, target) ? 0 : error_no_memory();
}

struct target *process_table_by_pid(const struct process_table *processes, pid_t pid)
{
    return index_get(&processes->by_pid, pid);
}

struct target *process_table_by_tgid(const struct process_table *processes, uint32_t tgid)
{
    return index_get(&processes->by_tgid, tgid);
}

static void target_free(struct process_table *processes, struct target *target)
{
    index_remove(&processes->by_pid, target->pid, target);
    index_remove(&processes->by_tgid, target->tgid, target);
    target_set_tracee(target, NULL, NULL);
    target_close_deployments(target);
    if (target->space)
        space_close(target->space);
    if (target->process)
        process_close(target->process);
    free(target);
}

void process_table_remove_dead(struct process_table *processes, uint64_t died_ns)
{
    processes->last = NULL;
    for (struct target **link = &processes->first, *target; (target = *link);) {
        if (target->died_ns && target->died_ns <= died_ns) {
            *link = target->next;
            target_free(processes, target);
        } else {
            processes->last = target;
            link = &target->next;
        }
    }
}

void process_table_clear(struct process_table *processes)
{
    for (struct target *target = processes->first; target; target = target->next)
        target->died_ns = 1;
    process_table_remove_dead(processes, 1);
    table_clear(&processes->by_pid);
    table_clear(&processes->by_tgid);
}

int target_add_deployment(struct target *target, struct deployment *deployment)
{
    struct deployment **entry = array_push(target->deployments, target->deployment_count);

    if (!entry) {
        deployment_close(deployment);
        return error_no_memory();
    }
    *entry = deployment;
    return 0;
}

void target_close_deployments(struct target *target)
{
    while (target->deployment_count)
        deployment_close(target->deployments[--target->deployment_count]);
    free(target->deployments);
    target->deployments = NULL;
}

bool target_is_probed_in(const struct target *target, const struct elf_file *file)
{
    for (size_t i = 0; i < target->deployment_count; i++) {
        const struct plan *plan = &target->deployments[i]->plan;

        for (size_t j = 0; j < plan->count; j++) {
            if (plan->sites[j].at.module.file == file)
                return true;
        }
    }
    return false;
}

void tracee_free(const struct runtime *runtime, struct tracee *tracee)
{
    if (tracee && tracee->estimator)
        tracee->estimator->free(tracee->estimator);
    if (tracee && runtime && runtime->release)
        runtime->release(tracee);
    free(tracee);
}

void target_set_tracee(struct target *target, const struct runtime *runtime, struct tracee *tracee)
{
    tracee_free(target->runtime, target->tracee);
    target->runtime = runtime;
    target->tracee = tracee;
}

uint64_t target_cpu_ns(const struct target *target)
{
    struct timespec time;
    clockid_t clock;

    if (!target->pid || target->died_ns || clock_getcpuclockid(target->pid, &clock) ||
        clock_gettime(clock, &time))
        return 0;
    return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

const struct module *target_module(const struct target *target, const struct elf_file *file)
{
    const struct module *module = NULL;

    for (size_t i = 0; target->space && (module = space_module(target->space, i)); i++) {
        if (module->file == file)
            break;
    }
    return module;
}
