#include "probes/plan/plan.h"

#include "compat/util/array.h"

struct site *plan_add(struct plan *plan)
{
    return array_push(plan->sites, plan->count);
}

void plan_clear(struct plan *plan)
{
    free(plan->sites);
    *plan = (struct plan){0};
}

void plan_count_only(struct plan *plan, size_t first)
{
    size_t kept = first;

    for (size_t i = first; i < plan->count; i++) {
        if (plan->sites[i].action == SITE_CALL_ENTER) {
            plan->sites[kept] = plan->sites[i];
            plan->sites[kept++].action = SITE_COUNT;
        }
    }
    plan->count = kept;
}
