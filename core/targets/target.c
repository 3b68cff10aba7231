#include "core/targets/target.h"

#include <stdlib.h>

#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/text.h"

static bool index_put(struct table *index, uint32_t key, struct target *target)
{
    struct target **slot = table_put(index, &key, sizeof(key), sizeof(struct target *));

    if (slot)
        *slot = target;
    return slot;
}

static struct target *index_get(const struct table *index, uint32_t key)
{
    struct target **slot = table_get(index, &key, sizeof(key));

    return slot ? *slot : NULL;
}

/* A newer process may have taken the id over. */
static void index_remove(struct table *index, uint32_t key, const struct target *target)
{
    struct target **slot = table_get(index, &key, sizeof(key));

    if (slot && *slot == target)
        table_remove(index, slot);
}

struct target *roster_add(struct roster *roster, pid_t pid, struct process *process)
{
    struct target *target = calloc(1, sizeof(*target));

    if (!target || (pid && !index_put(&roster->by_pid, pid, target))) {
        if (process)
            process_close(process);
        free(target);
        return NULL;
    }
    target->pid = pid;
    target->process = process;
    target->comm = process ? process_name(process) : text_format("[unknown]");
    *(roster->last ? &roster->last->next : &roster->first) = target;
    roster->last = target;
    return target;
}

int roster_bind(struct roster *roster, struct target *target, uint32_t tgid)
{
    target->tgid = tgid;
    return index_put(&roster->by_tgid, tgid, target) ? 0 : error_no_memory();
}

struct target *roster_by_pid(const struct roster *roster, pid_t pid)
{
    return index_get(&roster->by_pid, pid);
}

struct target *roster_by_tgid(const struct roster *roster, uint32_t tgid)
{
    return index_get(&roster->by_tgid, tgid);
}

static void target_free(struct roster *roster, struct target *target)
{
    index_remove(&roster->by_pid, target->pid, target);
    index_remove(&roster->by_tgid, target->tgid, target);
    target_set_tracee(target, NULL, NULL);
    table_clear(&target->held);
    deployment_close(target->deployment);
    if (target->space)
        space_close(target->space);
    if (target->process)
        process_close(target->process);
    free(target);
}

void roster_remove_dead(struct roster *roster, uint64_t died_ns)
{
    roster->last = NULL;
    for (struct target **link = &roster->first, *target; (target = *link);) {
        if (target->died_ns && target->died_ns <= died_ns) {
            *link = target->next;
            target_free(roster, target);
        } else {
            roster->last = target;
            link = &target->next;
        }
    }
}

void roster_clear(struct roster *roster)
{
    for (struct target *target = roster->first; target; target = target->next)
        target->died_ns = 1;
    roster_remove_dead(roster, 1);
    table_clear(&roster->by_pid);
    table_clear(&roster->by_tgid);
}

void tracee_free(const struct runtime *runtime, struct tracee *tracee)
{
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
