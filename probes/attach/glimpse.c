#include "probes/attach/glimpse.h"

#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/kernel/uprobe_link.h"
#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "probes/attach/attachment.h"
#include "probes/attach/closing.h"

/* A glimpse ends with whichever of the two comes first. */
#define WANTED_RECORDS 2048
#define LONGEST_NS (20 * NS_PER_MS)
/* Or after this, if oldtrace has been stopped meanwhile. */
#define STALLED_NS (500 * NS_PER_MS)
#define STEP_US 400
#define LONGEST_CUE_NS (100 * NS_PER_MS)
#define CUE_STEP_US 250
#define RECORD_COST_NS 1500
/* Each takes a tenth of a second to remove. */
#define MOST_TRACEFS_PROBES 8
#define THREAD_STACK_SIZE (256 << 10)

struct spot {
    int file_fd, program_fd;
    uint64_t offset, cookie;
    struct attachment holder; /* without links */
};

struct glimpse {
    struct spot *spots;
    size_t count;
    bool linked;
};

/* The thread has this to itself until it is joined. */
static struct {
    struct glimpse *glimpse; /* NULL if there is no thread */
    const struct maps *maps;
    struct total_key cue; /* with no tgid, none */
    pthread_t thread;
    pid_t pid, tid;
    int *fds;
    sigset_t mask;
    struct glimpse_result result;
} current;

size_t glimpse_most_probes(void)
{
    if (feature_available(FEATURE_UPROBE_LINKS))
        return SIZE_MAX;
    return probe_tracefs_usable(PROBE_USER) ? MOST_TRACEFS_PROBES : 0;
}

uint32_t glimpse_attach_type(void)
{
    return feature_available(FEATURE_UPROBE_LINKS) ? UPROBE_LINK_ATTACH_TYPE : 0;
}

static int hold(struct spot *spot, struct process *process, const struct probe *probe)
{
    struct anchors ourselves = {.items = &(struct anchor){.tid = getpid()}, .count = 1};
    struct placement placement = {.route = ROUTE_TRACEFS, .anchors = &ourselves};
    struct probe real = *probe;
    int real_fd = attachment_real_file(process, probe);

    if (real_fd < 0 && real_fd != -ENOENT)
        return real_fd;
    real.file_fd = real_fd < 0 ? probe->file_fd : real_fd;
    int err = attachment_open(&spot->holder, &real, &placement);
    file_close(&real_fd);
    return err;
}

int glimpse_add(struct glimpse **glimpse, struct process *process, const struct probe *probe)
{
    if (!*glimpse)
        *glimpse = calloc(1, sizeof(**glimpse));

    struct spot *spot = *glimpse ? array_push((*glimpse)->spots, (*glimpse)->count) : NULL;
    if (!spot) {
        close(probe->program_fd);
        return error_no_memory();
    }
    *spot = (struct spot){.file_fd = probe->file_fd,
                          .program_fd = probe->program_fd,
                          .offset = probe->offset,
                          .cookie = probe->cookie};
    (*glimpse)->linked = probe->attach_type != 0;
    int err = (*glimpse)->linked ? 0 : hold(spot, process, probe);
    if (err) {
        close(probe->program_fd);
        (*glimpse)->count--;
    }
    return err;
}

static void let_go(void)
{
    free(current.fds);
    current.glimpse = NULL;
    pthread_sigmask(SIG_SETMASK, &current.mask, NULL);
}

static void wait_for_thread(void)
{
    if (current.glimpse) {
        pthread_join(current.thread, NULL);
        let_go();
    }
}

void glimpse_close(struct glimpse *glimpse)
{
    if (!glimpse)
        return;
    if (current.glimpse == glimpse)
        wait_for_thread();
    for (size_t i = 0; i < glimpse->count; i++) {
        if (glimpse->linked)
            close(glimpse->spots[i].program_fd);
        else
            attachments_close(&glimpse->spots[i].holder, 1);
    }
    free(glimpse->spots);
    free(glimpse);
}

/* Returns the descriptor that keeps the breakpoint in the target. */
static int put_in(const struct spot *spot)
{
    if (current.glimpse->linked) {
        struct file_name path = file_name(spot->file_fd);

        return uprobe_link_create(&(struct uprobe_link){.program_fd = spot->program_fd,
                                                        .path = path.text,
                                                        .offset = spot->offset,
                                                        .cookie = spot->cookie,
                                                        .pid = current.pid});
    }
    int fd = attachment_open_event(&spot->holder, current.tid);
    /* Before 4.14 the last glimpse took the program off. Since then, this finds it still on. */
    if (fd >= 0 && ioctl(spot->holder.events[0], PERF_EVENT_IOC_SET_BPF, spot->program_fd) &&
        errno != EEXIST) {
        int err = -errno;

        close(fd);
        return err;
    }
    return fd;
}

static uint64_t records_sent(void)
{
    uint64_t counters[COUNTER_COUNT];

    maps_counters(current.maps, counters);
    return counters[COUNTER_SENT];
}

static uint64_t cue_count(void)
{
    struct total_key key = current.cue;
    struct total total;
    uint64_t count = 0;

    for (key.shard = 0; key.shard < (uint32_t)MIN(host_cpu_limit(), TOTAL_SHARDS); key.shard++)
        if (maps_lookup(current.maps, MAP_TOTALS, &key, &total))
            count += total.sums[SUM_OBJECTS];
    return count;
}

static void await_cue(void)
{
    uint64_t end_ns = clock_now_ns() + LONGEST_CUE_NS, before = cue_count();

    do
        usleep(CUE_STEP_US);
    while (cue_count() == before && clock_now_ns() < end_ns);
}

static void *take_glimpse(void *context)
{
    const struct glimpse *glimpse = context;
    size_t count = 0;
    int err = 0;

    if (current.cue.tgid)
        await_cue();
    while (!err && count < glimpse->count) {
        int fd = put_in(&glimpse->spots[count]);

        if (fd < 0)
            err = -fd;
        else
            current.fds[count++] = fd;
    }
    uint64_t live_ns = clock_now_ns(), before = records_sent();
    struct closing *closing = closing_begin(current.fds, count, STALLED_NS);
    while (!err && records_sent() - before < WANTED_RECORDS &&
           clock_now_ns() - live_ns < LONGEST_NS)
        usleep(STEP_US);
    uint64_t closing_ns = clock_now_ns(), records = records_sent() - before;
    closing_finish(closing);

    uint64_t ended_ns = clock_now_ns();
    /* A perf event's breakpoint stays until it is closed. A link's is long gone by then. */
    uint64_t present_ns = (glimpse->linked ? closing_ns : ended_ns) - live_ns;
    double share = (double)records * RECORD_COST_NS / (double)(closing_ns - live_ns + 1);
    uint64_t traps_ns = (uint64_t)((double)present_ns * MIN(share, 1));
    current.result =
        (struct glimpse_result){.ended_ns = ended_ns,
                                .cost_ns = traps_ns + clock_read_ns(CLOCK_THREAD_CPUTIME_ID),
                                .error = err};
    return NULL;
}

/* The thread takes no signal, and Ctrl-Z has to wait, or the probes would stay in the target. */
static int start_thread(void)
{
    pthread_attr_t attr;
    sigset_t blocked;

    sigfillset(&blocked);
    pthread_sigmask(SIG_SETMASK, &blocked, &current.mask);
    pthread_attr_init(&attr);
    pthread_attr_setstacksize(&attr, THREAD_STACK_SIZE);
    int code = pthread_create(&current.thread, &attr, take_glimpse, current.glimpse);
    pthread_attr_destroy(&attr);
    blocked = current.mask;
    sigaddset(&blocked, SIGTSTP);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    return code;
}

int glimpse_start(struct glimpse *glimpse, struct process *process, const struct maps *maps,
                  const struct total_key *cue)
{
    size_t count;
    pid_t *tids;
    int err = process_threads(process, &tids, &count);

    if (err)
        return err;
    wait_for_thread();
    current.pid = process_pid(process);
    current.tid = tids[0];
    free(tids);
    current.fds = calloc(glimpse->count, sizeof(*current.fds));
    if (!current.fds)
        return error_no_memory();
    current.glimpse = glimpse;
    current.maps = maps;
    current.cue = cue ? *cue : (struct total_key){0};

    int code = start_thread();
    if (!code)
        return 0;
    let_go();
    return error_set(code, "cannot start a thread (%s); raise the limit on processes",
                     strerror(code));
}

bool glimpse_over(struct glimpse_result *result)
{
    if (current.glimpse && pthread_tryjoin_np(current.thread, NULL))
        return false;
    if (current.glimpse)
        let_go();
    *result = current.result;
    return true;
}
