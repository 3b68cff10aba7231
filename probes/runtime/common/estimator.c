#include "probes/runtime/common/estimator.h"

#include <stdlib.h>

#include "compat/util/error.h"
#include "compat/util/text.h"
#include "probes/runtime/common/runtime.h"

void estimator_free(struct estimator *estimator)
{
    free(estimator);
}

struct estimator *estimator_new(int (*add)(struct estimator *, struct allocation *,
                                           const struct allocation_sink *))
{
    struct estimator *estimator = malloc(sizeof(*estimator));

    if (estimator)
        *estimator = (struct estimator){.add = add, .free = estimator_free};
    return estimator;
}

int runtime_refuse_live(const struct tracee *tracee, const char *name)
{
    const char *pid = tracee->process ? text_format("%d", process_pid(tracee->process)) : "PID";

    return error_set(
        ENOTSUP,
        "%s moves its objects, so --live cannot follow them; `oldtrace gc %s` shows the "
        "collections, and `oldtrace alloc --bytes %s` who allocates; with -l c, --live "
        "follows native memory",
        name, pid, pid);
}
