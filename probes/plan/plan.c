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
