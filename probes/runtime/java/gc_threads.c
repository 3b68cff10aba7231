/* The CPU time of HotSpot's collectors, which do all their work on threads of their own. */
#include <stdlib.h>

#include "compat/util/array.h"
#include "probes/runtime/java/java.h"

/* How their names begin. The VM thread runs the serial collector, and the serial parts of others.
 */
static const char *const COLLECTOR_THREADS[] = {
    "VM Thread", "GC Thread#",     "GC task thread", "ParGC Thread#",  "Gang worker#", "G1 ",
    "CMS ",      "Concurrent Mar", "Shenandoah ",    "ZWorker",        "ZDriver",      "ZDirector",
    "XWorker",   "XDriver",        "XDirector",      "RuntimeWorker#", "StringDedup",  "StrDedup",
};

static bool is_collector(struct process *process, pid_t tid)
{
    char *name = process_read_thread_file(process, tid, "comm");
    bool found = false;

    for (size_t i = 0; name && !found && i < ARRAY_SIZE(COLLECTOR_THREADS); i++)
        found = strncmp(name, COLLECTOR_THREADS[i], strlen(COLLECTOR_THREADS[i])) == 0;
    free(name);
    return found;
}

bool java_gc_cpu_time(struct tracee *tracee, struct collector_time *time)
{
    size_t count;
    pid_t *tids;

    *time = (struct collector_time){0};
    if (!tracee->process || process_threads(tracee->process, &tids, &count))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (is_collector(tracee->process, tids[i]))
            time->cpu_ns += process_thread_times(tracee->process, tids[i]).running_ns;
    }
    free(tids);
    return time->cpu_ns;
}
