#include "probes/perf/cpu_history.h"

#include <stdlib.h>
#include <sys/param.h>

#include "compat/util/table.h"

/* Names a wait, and says when it ended even after it has been overwritten. */
struct wait_link {
    uint64_t serial, in_ns;
};

struct wait {
    uint64_t out_ns;
    struct wait_link previous; /* of the same thread */
};

struct thread {
    uint64_t out_ns; /* 0 while it runs */
    bool exited;
    struct wait_link latest;
};

struct cpu_history {
    struct table threads;
    uint64_t forgotten_ns; /* a thread that is not in the table may have waited before this */
    uint64_t wait_count, exit_count;
    pid_t exits[CPU_HISTORY_EXITS];
    struct wait waits[CPU_HISTORY_WAITS];
};

struct cpu_history *cpu_history_new(void)
{
    return calloc(1, sizeof(struct cpu_history));
}

void cpu_history_free(struct cpu_history *history)
{
    if (history)
        table_clear(&history->threads);
    free(history);
}

static struct thread *find_thread(const struct cpu_history *history, pid_t tid)
{
    return table_get(&history->threads, &tid, sizeof(tid));
}

void cpu_history_switch_out(struct cpu_history *history, pid_t tid, uint64_t time_ns)
{
    struct thread *thread = table_put(&history->threads, &tid, sizeof(tid), sizeof(*thread));

    if (thread)
        thread->out_ns = time_ns;
    else
        history->forgotten_ns = UINT64_MAX;
}

void cpu_history_switch_in(struct cpu_history *history, pid_t tid, uint64_t time_ns)
{
    struct thread *thread = find_thread(history, tid);

    if (!thread || !thread->out_ns)
        return;
    history->waits[history->wait_count % CPU_HISTORY_WAITS] =
        (struct wait){thread->out_ns, thread->latest};
    thread->latest = (struct wait_link){history->wait_count++, time_ns};
    thread->out_ns = 0;
}

/* A thread's last calls are asked about after its exit, so it stays for a while. */
void cpu_history_exit(struct cpu_history *history, pid_t tid)
{
    pid_t *slot = &history->exits[history->exit_count++ % CPU_HISTORY_EXITS];
    struct thread *thread = find_thread(history, *slot);

    if (thread && thread->exited) {
        history->forgotten_ns = MAX(history->forgotten_ns, thread->latest.in_ns);
        table_remove(&history->threads, thread);
    }
    *slot = tid;
    thread = find_thread(history, tid);
    if (thread)
        thread->exited = true;
}

bool cpu_history_between(const struct cpu_history *history, pid_t tid, uint64_t start_ns,
                         uint64_t end_ns, uint64_t *on_cpu_ns)
{
    const struct thread *thread = find_thread(history, tid);
    struct wait_link link = thread ? thread->latest : (struct wait_link){0};

    *on_cpu_ns = end_ns - start_ns;
    if (!thread)
        return start_ns >= history->forgotten_ns;
    /* A call that is still running may be waiting now. */
    if (thread->out_ns && thread->out_ns < end_ns)
        *on_cpu_ns -= end_ns - MAX(thread->out_ns, start_ns);
    while (link.in_ns > start_ns) {
        if (history->wait_count - link.serial > CPU_HISTORY_WAITS)
            return false;
        const struct wait *wait = &history->waits[link.serial % CPU_HISTORY_WAITS];
        if (wait->out_ns < end_ns)
            *on_cpu_ns -= MIN(link.in_ns, end_ns) - MAX(wait->out_ns, start_ns);
        link = wait->previous;
    }
    return true;
}
