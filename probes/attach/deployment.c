#include "probes/attach/deployment.h"

#include <inttypes.h>

#include "compat/kernel/features.h"
#include "compat/util/array.h"
#include "compat/util/error.h"

/* A shared program has to ask for its site, but a program for each crowds the CPU's caches. */
#define MANY_SITES 32

const struct deployed_site *registry_site(const struct registry *registry, uint32_t id)
{
    return table_get(&registry->sites, &id, sizeof(id));
}

const char *registry_label(const struct registry *registry, uint32_t id)
{
    return id - LABEL_FIRST < registry->label_count ? registry->labels[id - LABEL_FIRST] : NULL;
}

void registry_clear(struct registry *registry)
{
    table_clear(&registry->sites);
    table_clear(&registry->label_ids);
    free(registry->labels);
}

/* 0 without memory. A method's enter and leave must agree, so they share one label. */
static uint32_t label_id(struct registry *registry, const struct site *site)
{
    bool method = site->action == SITE_METHOD_ENTER || site->action == SITE_METHOD_LEAVE ||
                  (site->action == SITE_COUNT && site->strings[1].pointer.present);
    const char *label = method || !site->label ? "" : site->label;
    uint32_t *id = table_put(&registry->label_ids, &label, sizeof(label), sizeof(*id));

    if (id && !*id) {
        const char **slot = array_push(registry->labels, registry->label_count);

        if (!slot)
            return 0;
        *slot = label;
        *id = LABEL_FIRST + registry->label_count - 1;
    }
    return id ? *id : 0;
}

/* The file offset by which the kernel can raise the semaphore, or 0 if it must be written. */
static uint64_t kernel_semaphore_offset(const struct location *at)
{
    return at->semaphore && !at->semaphore_base
               ? elf_file_variable_offset(at->module.file, at->semaphore)
               : 0;
}

static int locate(const struct site *site, struct probe *probe)
{
    struct elf_file *file = site->at.module.file;

    *probe = (struct probe){.kind = site->at.kind, .name = site->at.kernel_name, .file_fd = -1};
    if (!site_is_user(site))
        return 0;
    probe->name = site->at.module.path;
    probe->file_fd = elf_file_fd(file);
    probe->semaphore_base = site->at.semaphore_base;
    probe->semaphore_address = site->at.semaphore ? site->at.semaphore + site->at.module.bias : 0;
    probe->semaphore_offset = kernel_semaphore_offset(&site->at);
    if (!elf_file_is_code(file, site->at.address) ||
        elf_file_offset(file, site->at.address, &probe->offset))
        return error_set(ENOEXEC,
                         "%s places a probe at 0x%" PRIx64 ", outside its code; the file "
                         "is damaged, so install it again",
                         probe->name, site->at.address);
    return 0;
}

static int load_site(struct deployment *deployment, size_t index, uint32_t id,
                     const struct program_settings *settings, struct probe *probe)
{
    const struct site *site = &deployment->plan.sites[index];
    uint32_t label = label_id(deployment->registry, site);
    int err = label ? locate(site, probe) : error_no_memory();

    if (err)
        return err;
    probe->attach_type = settings->attach_type;
    probe->cookie = id | (uint64_t)label << IDS_LABEL_SHIFT;
    probe->program_fd = program_load(deployment->registry->maps, settings, site, probe->cookie);
    return probe->program_fd < 0 ? probe->program_fd : 0;
}

static int attach_site(struct deployment *deployment, size_t index, struct table *loaded)
{
    struct program_settings settings = deployment->settings;
    enum probe_kind kind = deployment->plan.sites[index].at.kind;
    struct probe probe;

    settings.attach_type = probe_set_attach_type(deployment->probes, kind);
    settings.loaded = settings.attach_type && deployment->plan.count >= MANY_SITES ? loaded : NULL;
    int err = load_site(deployment, index, deployment->first_site + index, &settings, &probe);
    return err ? err : probe_set_add(deployment->probes, &probe);
}

static bool is_enter(const struct site *site)
{
    return site->action == SITE_CALL_ENTER || site->action == SITE_METHOD_ENTER;
}

static int check_removal_time(const struct deployment *deployment)
{
    size_t slow = 0;

    for (size_t i = 0; i < deployment->plan.count; i++)
        slow += !probe_set_attach_type(deployment->probes, deployment->plan.sites[i].at.kind);
    return probes_check_removal_time(slow);
}

/*
 * Entries come last, so that no call is seen to start whose end cannot be seen. Of two probes on
 * one instruction the later runs first, which suits a function that only returns.
 */
static int attach(struct deployment *deployment)
{
    struct table loaded = {0};
    int err = probe_set_open(deployment->process, deployment->reach, deployment->plan.count,
                             &deployment->probes);

    if (!err)
        err = check_removal_time(deployment);
    for (int entries = 0; entries <= 1; entries++) {
        for (size_t i = 0; !err && i < deployment->plan.count; i++) {
            const struct site *site = &deployment->plan.sites[i];

            if (is_enter(site) == entries)
                err = attach_site(deployment, i, &loaded);
        }
    }
    table_clear(&loaded);
    if (err)
        deployment_detach(deployment);
    return err;
}

static int register_sites(struct deployment *deployment)
{
    struct registry *registry = deployment->registry;

    deployment->first_site = registry->last_site + 1;
    registry->last_site += deployment->plan.count;
    for (size_t i = 0; i < deployment->plan.count; i++) {
        uint32_t id = deployment->first_site + i;
        struct deployed_site *entry = table_put(&registry->sites, &id, sizeof(id), sizeof(*entry));

        if (!entry)
            return error_no_memory();
        *entry = (struct deployed_site){&deployment->plan.sites[i], deployment};
    }
    return 0;
}

int deployment_open(struct registry *registry, pid_t pid, enum probe_reach reach, struct plan *plan,
                    const struct program_settings *settings, struct deployment **opened)
{
    struct deployment *deployment = malloc(sizeof(*deployment));

    if (!deployment) {
        plan_clear(plan);
        return error_no_memory();
    }
    *deployment = (struct deployment){
        .plan = *plan, .settings = *settings, .registry = registry, .reach = reach, .holders = 1};
    *plan = (struct plan){0};
    for (size_t i = 0; i < deployment->plan.count; i++) {
        struct site *site = &deployment->plan.sites[i];

        if (site_is_user(site)) {
            site->at.module.path = elf_file_path(elf_file_hold(site->at.module.file));
            deployment->settings.notes_coroutines |= site->action == SITE_COROUTINE;
        }
    }
    int err = register_sites(deployment);
    if (!err && pid)
        err = process_open(pid, &deployment->process);
    if (!err)
        err = attach(deployment);
    if (err)
        deployment_close(deployment);
    else
        *opened = deployment;
    return err;
}

void deployment_set_runtime(struct deployment *deployment, const struct runtime *runtime,
                            const struct module *module)
{
    deployment->runtime = runtime;
    deployment->module = *module;
    deployment->module.path = elf_file_path(elf_file_hold(module->file));
}

struct deployment *deployment_hold(struct deployment *deployment)
{
    deployment->holders++;
    return deployment;
}

void deployment_close(struct deployment *deployment)
{
    if (!deployment || --deployment->holders)
        return;
    deployment_detach(deployment);
    for (size_t i = 0; i < deployment->plan.count; i++) {
        uint32_t id = deployment->first_site + i;
        void *entry = table_get(&deployment->registry->sites, &id, sizeof(id));

        if (entry)
            table_remove(&deployment->registry->sites, entry);
        if (site_is_user(&deployment->plan.sites[i]))
            elf_file_close(deployment->plan.sites[i].at.module.file);
    }
    if (deployment->runtime)
        elf_file_close(deployment->module.file);
    if (deployment->process)
        process_close(deployment->process);
    plan_clear(&deployment->plan);
    free(deployment);
}

void deployment_detach(struct deployment *deployment)
{
    probe_set_close(deployment->probes);
    deployment->probes = NULL;
}

int deployment_reattach(struct deployment *deployment, pid_t pid)
{
    int err = probe_set_move(deployment->probes, pid);

    if (err != -EOPNOTSUPP || pid != process_pid(deployment->process))
        return err;
    deployment_detach(deployment);
    return attach(deployment);
}

bool deployment_has_semaphores(const struct deployment *deployment)
{
    for (size_t i = 0; i < deployment->plan.count; i++) {
        if (deployment->plan.sites[i].at.semaphore)
            return true;
    }
    return false;
}

/* Run-time addresses, which differ after an exec, can only be in constants. */
static bool same_site(const struct site *a, const struct site *b)
{
    for (int i = 0; i < SITE_ARGS; i++) {
        if (a->args[i].constant != b->args[i].constant)
            return false;
    }
    for (int i = 0; i < SITE_FILTERS; i++) {
        if (a->filters[i].low != b->filters[i].low ||
            a->filters[i].value.constant != b->filters[i].value.constant)
            return false;
    }
    return a->at.module.file == b->at.module.file && a->at.address == b->at.address &&
           a->at.kind == b->at.kind && a->action == b->action;
}

static bool has_same_sites(const struct deployment *deployment, const struct plan *plan)
{
    if (!deployment->probes || plan->count != deployment->plan.count)
        return false;
    for (size_t i = 0; i < plan->count; i++) {
        if (!same_site(&plan->sites[i], &deployment->plan.sites[i]))
            return false;
    }
    return true;
}

int deployment_check(struct process *process, const struct plan *plan)
{
    int err = 0;

    for (size_t i = 0; !err && i < plan->count; i++) {
        struct probe probe;

        err = locate(&plan->sites[i], &probe) ?: probe_check(process, &probe);
    }
    return err;
}

/* An exec takes a written semaphore away with the old address space. */
bool deployment_serves(const struct deployment *deployment, const struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        const struct location *at = &plan->sites[i].at;

        if (at->semaphore &&
            !(kernel_semaphore_offset(at) && feature_available(FEATURE_KERNEL_SEMAPHORES)))
            return false;
    }
    return has_same_sites(deployment, plan);
}

bool deployment_is_shareable(const struct deployment *deployment, const struct plan *plan)
{
    if (!has_same_sites(deployment, plan) || !probe_set_shareable(deployment->probes))
        return false;
    for (size_t i = 0; i < plan->count; i++) {
        const struct location *own = &deployment->plan.sites[i].at, *other = &plan->sites[i].at;

        if (own->semaphore && own->module.bias != other->module.bias)
            return false;
    }
    return true;
}
