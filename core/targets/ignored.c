#include "core/targets/ignored.h"

#include <signal.h>

#include "compat/util/clock.h"
#include "compat/util/error.h"

/* A process outside the namespace counts as gone after this. If it is not, it is ignored anew. */
#define OUTSIDER_LIFETIME_NS (5 * NS_PER_SECOND)

struct ignored_process {
    pid_t pid;
    uint64_t since_ns;
};

int ignored_add(struct table *ignored, uint32_t tgid, pid_t pid)
{
    struct ignored_process *process = table_put(ignored, &tgid, sizeof(tgid), sizeof(*process));

    if (!process)
        return error_no_memory();
    *process = (struct ignored_process){pid, clock_now_ns()};
    return 0;
}

static bool is_gone(const struct ignored_process *process)
{
    if (!process->pid)
        return clock_now_ns() - process->since_ns > OUTSIDER_LIFETIME_NS;
    return kill(process->pid, 0) && errno == ESRCH;
}

int ignored_take_gone(struct table *ignored, const struct process_table *processes,
                      struct table *gone)
{
    for (struct ignored_process *each = table_first(ignored), *next; each; each = next) {
        const uint32_t *tgid = table_key(each, NULL);

        next = table_next(each);
        if (!is_gone(each))
            continue;
        if (!process_table_by_tgid(processes, *tgid) && !table_put(gone, tgid, sizeof(*tgid), 1))
            return error_no_memory();
        table_remove(ignored, each);
    }
    return 0;
}
