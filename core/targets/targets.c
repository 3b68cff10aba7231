#include "core/targets/targets.h"

#include "core/targets/untracked.h"

int targets_collect(struct targets *targets)
{
    const struct planner *planner = targets->planner;

    return planner->collect ? planner->collect(planner->state) : 0;
}

int targets_flush(struct targets *targets, struct target *target)
{
    const struct planner *planner = targets->planner;

    return planner->flush ? planner->flush(planner->state, target) : 0;
}

void targets_detach(struct targets *targets)
{
    for (struct target *target = targets->processes.first; target; target = target->next) {
        for (size_t i = 0; i < target->deployment_count; i++)
            deployment_detach(target->deployments[i]);
    }
    if (targets->shared)
        deployment_detach(targets->shared);
}

void targets_close(struct targets *targets)
{
    process_table_clear(&targets->processes);
    deployment_close(targets->shared);
    launch_close(targets->launch);
    registry_clear(&targets->registry);
    untracked_clear(&targets->untracked);
    table_clear(&targets->ignored);
    table_clear(&targets->aggregates);
    if (targets->program.file)
        elf_file_close(targets->program.file);
}
