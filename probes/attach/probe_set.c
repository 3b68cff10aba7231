#include "probes/attach/probe_set.h"

#include <inttypes.h>
#include <sys/param.h>
#include <unistd.h>

#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/kernel/kernel_version.h"
#include "compat/kernel/refusal.h"
#include "compat/kernel/uprobe_link.h"
#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "probes/attach/member.h"

enum {
    SPARE_OWNERS = 4,
    /* Inheriting takes an event on every thread for every probe. */
    MAX_INHERITING_THREADS = 256,
    OWNER_ATTEMPTS = 16,
    /*
     * Each new thread pays up to about 20 microseconds for each event that it inherits. This rate
     * is 4% of a CPU. A burst may go beyond it by so many events, plus so many threads.
     */
    INHERITED_EVENTS_PER_SECOND = 2000,
    BURST_EVENTS = 2500,
    BURST_THREADS = 32,
    /* Each takes up to a tenth of a second to remove. */
    MAX_SLOW_PROBES = 600,
};

struct probe_set {
    enum probe_reach reach;
    size_t planned_count;
    struct attachment *attachments;
    size_t count;
    /* Members that have exited stay, unless they were forked: their events may have heirs. */
    struct member *members;
    size_t member_count;

    bool has_rates; /* a probe needs a sampling rate to be on */
    bool has_links;
    /* The first user probe that is no link settles the route, and the next two flags. */
    bool placed;
    enum probe_route route;
    bool follows_forks, inherits;
    bool lost_owners;      /* some links or PMU events are bound to a thread that has exited */
    uint64_t repaid_by_ns; /* when the events inherited so far would be within the allowed rate */
};

static struct process *first_process(const struct probe_set *set)
{
    return set->members[0].process;
}

int probe_set_open(struct process *process, enum probe_reach reach, size_t count,
                   struct probe_set **opened)
{
    struct probe_set *set = calloc(1, sizeof(*set));

    if (!set || !array_push(set->members, set->member_count)) {
        free(set);
        return error_no_memory();
    }
    set->members[0].process = process;
    set->reach = process ? reach : REACH_PROCESS;
    set->planned_count = count;
    guardian_await_removals();
    *opened = set;
    return 0;
}

static int choose_route(enum probe_kind kind, bool prefer_tracefs, enum probe_route *route)
{
    bool pmu = feature_available(probe_is_user(kind) ? FEATURE_UPROBE_PMU : FEATURE_KPROBE_PMU);

    *route = (prefer_tracefs || !pmu) && probe_tracefs_usable(kind) ? ROUTE_TRACEFS : ROUTE_PMU;
    return *route == ROUTE_PMU && !pmu ? probe_tracefs_refuse(kind) : 0;
}

/* A forked member's heirs inherit from its ancestor. */
static bool passes_on(const struct probe_set *set, const struct member *member)
{
    return set->inherits && !member->forked;
}

static int choose_owners(struct probe_set *set, struct member *member)
{
    bool spares = set->route == ROUTE_TRACEFS && set->reach == REACH_PROCESS;

    if (!member->process)
        return 0;
    if (passes_on(set, member)) {
        int err = owner_threads_choose(&member->owners, member->process, MAX_INHERITING_THREADS);

        if (err || member->owners.whole)
            return err;
        probe_set_stop_inheriting(set);
    }
    return owner_threads_choose(&member->owners, member->process, spares ? SPARE_OWNERS : 1);
}

static int open_all_events(struct probe_set *set, struct member *member)
{
    int err = choose_owners(set, member);

    for (size_t i = 0; !err && i < set->count; i++) {
        if (attachment_has_keeper(&set->attachments[i]))
            err = member_open_events(member, &set->attachments[i], passes_on(set, member));
    }
    return err;
}

/* Gives the member new owner threads and events. The old ones go last, so that no hit is missed. */
static int renew_events(struct probe_set *set, struct member *member)
{
    struct member fresh = {.process = member->process, .forked = member->forked};
    int err = open_all_events(set, &fresh);

    for (int i = 0; err == -ESRCH && i < OWNER_ATTEMPTS && process_alive(fresh.process); i++) {
        member_close_events(&fresh, 0);
        err = open_all_events(set, &fresh);
    }
    if (!err)
        member_swap_events(member, &fresh);
    member_clear(&fresh);
    for (size_t i = 0; !set->follows_forks && i < set->count; i++)
        attachment_restore_program(&set->attachments[i]);
    return err;
}

void probe_set_stop_inheriting(struct probe_set *set)
{
    if (!set->inherits)
        return;
    set->inherits = false;
    log_verbose("probes are no longer inherited: children get them when they are noticed");
    for (struct member *each = set->members; each < array_end(set->members, set->member_count);
         each++) {
        if (!each->forked && each->event_count && renew_events(set, each))
            member_close_events(each, 0);
    }
}

size_t probe_set_thread_exited(struct probe_set *set, bool main_thread)
{
    const uint64_t each_ns = NS_PER_SECOND / INHERITED_EVENTS_PER_SECOND;
    uint64_t now_ns = clock_now_ns();

    if (!set->inherits)
        return 0;
    if (!main_thread)
        set->repaid_by_ns = MAX(set->repaid_by_ns, now_ns) + set->count * each_ns;
    if (set->repaid_by_ns > now_ns + (BURST_EVENTS + BURST_THREADS * set->count) * each_ns)
        probe_set_stop_inheriting(set);
    return set->count;
}

static bool is_headless(const struct probe_set *set)
{
    struct process *process = first_process(set);

    return process && !process_thread_alive(process, process_pid(process));
}

uint32_t probe_set_attach_type(struct probe_set *set, enum probe_kind kind)
{
    /* A link finds the address space through the main thread, and cannot be shared. */
    bool linked = probe_is_user(kind) && set->reach == REACH_PROCESS &&
                  feature_available(FEATURE_UPROBE_LINKS) && !is_headless(set);

    return linked ? UPROBE_LINK_ATTACH_TYPE : 0;
}

/* The PMU needs no guardian, but its probes cannot be shared, inherited, moved or withdrawn. */
static int place_user_probes(struct probe_set *set, const struct probe *first)
{
    bool simple =
        set->reach == REACH_PROCESS && set->planned_count <= FEW_PROBES && !is_headless(set);
    int err = choose_route(PROBE_USER, !simple, &set->route);

    if (err)
        return err;
    set->follows_forks = set->inherits = set->reach == REACH_DESCENDANTS &&
                                         set->route == ROUTE_TRACEFS &&
                                         attachment_program_survives(first);
    err = choose_owners(set, set->members);
    set->placed = !err;
    return err;
}

/* Changes the placement of PMU events in a way that may get round err. False if there is none. */
static bool adapt(struct probe_set *set, int err)
{
    struct process *process = first_process(set);

    if (set->route != ROUTE_PMU)
        return false;
    if (err == -ESRCH && process && process_alive(process)) {
        set->lost_owners = set->count;
        return choose_owners(set, set->members) == 0;
    }
    /* The PMU can ask for CAP_SYS_ADMIN where tracefs only asks for access to its files. */
    if (err == -EACCES && probe_tracefs_usable(PROBE_USER)) {
        set->route = ROUTE_TRACEFS;
        return true;
    }
    return false;
}

static int open_user_probe(const struct probe_set *set, const struct probe *probe,
                           struct attach_method *method, struct attachment *attachment)
{
    const struct member *first = set->members;

    method->route = probe->attach_type ? ROUTE_LINK : set->route;
    if (first->process)
        method->pid = probe->attach_type ? process_pid(first->process) : first->owners.items[0].tid;
    return attachment_open(attachment, probe, method);
}

static int attach_user(struct probe_set *set, const struct probe *probe,
                       struct attach_method *method, struct attachment *attachment)
{
    bool linked = probe->attach_type;
    int err = linked || set->placed ? 0 : place_user_probes(set, probe);

    if (err)
        return err;
    method->counts_semaphore = probe->semaphore_offset && probe->semaphore_offset <= UINT32_MAX &&
                               feature_available(FEATURE_KERNEL_SEMAPHORES);
    err = open_user_probe(set, probe, method, attachment);
    for (int attempt = 0; err && !linked && attempt < OWNER_ATTEMPTS && adapt(set, err); attempt++)
        err = open_user_probe(set, probe, method, attachment);
    /* All probes at one place must agree on who raises the semaphore: follow the earlier tracer. */
    if (err == -EINVAL && method->counts_semaphore) {
        method->counts_semaphore = false;
        err = open_user_probe(set, probe, method, attachment);
    }
    set->has_links |= linked && !err;
    /* If the main thread left a moment ago, the link was made without a breakpoint. */
    set->lost_owners |= linked && !err && is_headless(set);
    return err;
}

static const char *route_name(enum probe_route route)
{
    return route == ROUTE_LINK ? "a BPF link" : route == ROUTE_PMU ? "the perf PMU" : "tracefs";
}

static int add_user_probe(struct probe_set *set, const struct probe *probe,
                          struct attachment *attachment)
{
    int real_fd = attachment_real_file(first_process(set), probe);
    struct attach_method method = {0};
    struct probe real = *probe;

    if (real_fd < 0 && real_fd != -ENOENT)
        return real_fd;
    if (real_fd >= 0) {
        real.file_fd = real_fd;
        log_verbose("%s is on overlayfs: probing the file in its layer", probe->name);
    }
    int err = attach_user(set, &real, &method, attachment);
    file_close(&real_fd);
    if (err)
        return err;
    log_verbose("uprobe %s+0x%" PRIx64 " through %s%s%s", probe->name, probe->offset,
                route_name(method.route), set->inherits ? ", inherited" : "",
                !probe->semaphore_address ? ""
                : method.counts_semaphore ? ", semaphore raised by the kernel"
                                          : ", semaphore written through /proc/PID/mem");
    return 0;
}

static int add_kernel_probe(const struct probe *probe, struct attachment *attachment)
{
    bool returns = probe->kind == PROBE_KERNEL_RETURN, tracepoint = probe->kind == PROBE_TRACEPOINT;
    struct attach_method method = {.route = ROUTE_TRACEFS};
    /* Only tracefs takes maxactive, and tells of missed hits. */
    int err = tracepoint ? 0 : choose_route(probe->kind, returns, &method.route);

    if (!err)
        err = attachment_open(attachment, probe, &method);
    if (!err)
        log_verbose("%s %s through %s",
                    tracepoint ? "tracepoint"
                    : returns  ? "kretprobe"
                               : "kprobe",
                    probe->name, route_name(method.route));
    return err;
}

/* Makes the set's newest probe fire in its first member. */
static int reach_first_member(struct probe_set *set, const struct probe *probe)
{
    const struct attachment *attachment = &set->attachments[set->count - 1];
    struct member *member = set->members;

    if (attachment_has_keeper(attachment)) {
        int err = member_open_events(member, attachment, set->inherits);

        if (err == -ESRCH)
            err = renew_events(set, member);
        if (err)
            return attachment_explain_event(probe, -err);
        attachment_restore_program(attachment);
    }
    if (attachment->semaphore_address && !member->process)
        return error_set(EOPNOTSUPP,
                         "a probe in %s has a semaphore, which the kernel cannot raise, and "
                         "oldtrace only in a known process; give -p",
                         probe->name);
    set->has_rates |= attachment->semaphore_base != 0;
    return member_raise_semaphore(member, attachment);
}

int probe_set_add(struct probe_set *set, const struct probe *probe)
{
    struct attachment attachment;
    int err = probe_is_user(probe->kind) ? add_user_probe(set, probe, &attachment)
                                         : add_kernel_probe(probe, &attachment);

    if (err) {
        close(probe->program_fd);
        return err;
    }
    struct attachment *slot = array_push(set->attachments, set->count);
    if (!slot) {
        attachments_close(&attachment, 1);
        return error_no_memory();
    }
    *slot = attachment;
    return reach_first_member(set, probe);
}

static void remove_member(struct probe_set *set, size_t index)
{
    member_clear(&set->members[index]);
    if (index)
        process_close(set->members[index].process);
    set->members[index] = set->members[--set->member_count];
}

void probe_set_close(struct probe_set *set)
{
    if (!set)
        return;
    while (set->member_count)
        remove_member(set, set->member_count - 1);
    attachments_close(set->attachments, set->count);
    free(set->members);
    free(set->attachments);
    free(set);
}

static int add_member(struct probe_set *set, pid_t pid, struct member **member)
{
    *member = array_push(set->members, set->member_count);
    if (!*member)
        return error_no_memory();
    int err = process_open(pid, &(*member)->process);
    set->member_count -= err != 0;
    return err;
}

/* A member that has exited may have the same pid. */
static struct member *find_member(const struct probe_set *set, pid_t pid)
{
    for (struct member *each = set->members; each < array_end(set->members, set->member_count);
         each++) {
        if (process_pid(each->process) == pid && process_alive(each->process))
            return each;
    }
    return NULL;
}

bool probe_set_shareable(const struct probe_set *set)
{
    return set->reach != REACH_PROCESS && set->route == ROUTE_TRACEFS &&
           attachment_has_keeper(&set->attachments[0]);
}

static int explain_events(int err)
{
    return err ? host_explain(HOST_OPEN_EVENT, -err) : 0;
}

int probe_set_join(struct probe_set *set, pid_t pid)
{
    struct member *member;
    int err = add_member(set, pid, &member);

    if (err)
        return err;
    err = explain_events(renew_events(set, member));
    for (size_t i = 0; !err && i < set->count; i++)
        err = member_raise_semaphore(member, &set->attachments[i]);
    if (err)
        remove_member(set, set->member_count - 1);
    for (size_t i = 0; err && i < set->count; i++)
        attachment_restore_program(&set->attachments[i]);
    return err;
}

static void forget_dead_forks(struct probe_set *set)
{
    for (size_t i = set->member_count; i-- > 0;) {
        if (set->members[i].forked && !process_alive(set->members[i].process))
            remove_member(set, i);
    }
}

/*
 * A child gets events of its own even if it has inherited some. At a context switch the kernel may
 * swap the inherited events of two related threads, and the exit of one would then take the probes
 * out of the other's process.
 */
enum fork_coverage probe_set_forked(struct probe_set *set, pid_t child)
{
    enum fork_coverage coverage = set->inherits        ? FORK_INHERITED
                                  : set->follows_forks ? FORK_PROBED_LATE
                                                       : FORK_UNPROBED;
    struct member *member;

    if (!set->members[0].semaphore_count && !set->follows_forks)
        return coverage;
    forget_dead_forks(set);
    if (find_member(set, child) || add_member(set, child, &member))
        return coverage;
    member->forked = true;
    member_adopt_semaphores(member, set->members);
    if (set->follows_forks && renew_events(set, member) && !set->inherits)
        return FORK_UNPROBED;
    return coverage;
}

/* Only a trial with a thread that exits could tell, and a wrong "yes" costs just a new attach. */
static bool links_have_stopped(const struct probe_set *set)
{
    return set->has_links && host_kernel_code() < kernel_code(6, 12, 0) && is_headless(set);
}

bool probe_set_orphaned(struct probe_set *set, pid_t pid)
{
    const struct member *member = find_member(set, pid);

    /* Inherited probes live on in the threads that were started later. */
    if (!member || set->inherits)
        return false;
    if (member == set->members && (set->lost_owners || links_have_stopped(set)))
        return true;
    return member->owners.count && owner_threads_gone(&member->owners, member->process);
}

int probe_set_restore_rates(struct probe_set *set, pid_t pid)
{
    struct member *member = set->has_rates ? find_member(set, pid) : NULL;

    return member ? member_restore_rates(member) : 0;
}

int probe_set_move(struct probe_set *set, pid_t pid)
{
    struct member *member = find_member(set, pid);

    if (!member || !member->event_count || set->has_links || set->lost_owners)
        return -EOPNOTSUPP;
    int err = renew_events(set, member);
    /* Otherwise it would be tried again and again. */
    if (err)
        owner_threads_clear(&member->owners);
    return explain_events(err);
}

static bool has_definition(const void *context, unsigned number)
{
    const struct probe_set *set = context;

    for (size_t i = 0; i < set->count; i++) {
        if (set->attachments[i].held.definition == number)
            return true;
    }
    return false;
}

uint64_t probe_set_missed(struct probe_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        if (!probe_is_user(set->attachments[i].held.kind) && set->attachments[i].held.definition)
            return probe_tracefs_missed(has_definition, set);
    }
    return 0;
}

static int check_process(struct process *process)
{
    struct owner_threads owners = {0};
    int err = owner_threads_choose(&owners, process, 1);

    if (!err && owners.items[0].watch_fd < 0)
        err = host_explain(HOST_OPEN_EVENT, -owners.items[0].watch_fd);
    owner_threads_clear(&owners);
    return err;
}

int probe_check(struct process *process, const struct probe *probe)
{
    struct semaphore semaphore;
    enum probe_route route;
    bool linked = probe_is_user(probe->kind) && feature_available(FEATURE_UPROBE_LINKS);
    int err = linked ? 0 : choose_route(probe->kind, false, &route);

    if (err || !probe_is_user(probe->kind) || !process)
        return err;
    int real_fd = attachment_real_file(process, probe);
    if (real_fd < 0 && real_fd != -ENOENT)
        return real_fd;
    file_close(&real_fd);
    err = check_process(process);
    if (err || !probe->semaphore_address ||
        (probe->semaphore_offset && feature_available(FEATURE_KERNEL_SEMAPHORES)) ||
        !semaphore_needs_raising(process, probe->semaphore_address, probe->semaphore_base))
        return err;
    err = semaphore_open(process, probe->semaphore_address, probe->semaphore_base, &semaphore);
    if (!err)
        semaphore_close(&semaphore);
    return err;
}

int probes_check_removal_time(size_t count)
{
    size_t total = attachments_slow_count() + count;

    if (total <= MAX_SLOW_PROBES)
        return 0;
    return error_set(E2BIG,
                     "removing %zu perf-event probes could take over a minute, and hold up other "
                     "tracers meanwhile; name fewer functions or processes, for at most %d probes "
                     "(timing a function takes one at its entry and one at each return)",
                     total, MAX_SLOW_PROBES);
}

void probes_shutdown(void)
{
    guardian_stop();
}
