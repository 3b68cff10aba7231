#include "probes/attach/probe_set.h"

#include <inttypes.h>
#include <unistd.h>

#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/kernel/kernel_version.h"
#include "compat/kernel/refusal.h"
#include "compat/kernel/uprobe_link.h"
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "probes/attach/attachment.h"

enum {
    SPARE_OWNERS = 4,
    /* Inheriting takes an event on every thread for every probe. */
    MAX_INHERITING_THREADS = 256,
    OWNER_ATTEMPTS = 16,
};

struct raised {
    struct semaphore semaphore;
    struct guardian_ticket ticket;
};

/* What the set holds in one process. */
struct holdings {
    struct process *process;
    struct raised *semaphores;
    size_t semaphore_count;
    int *events; /* of a descendant only */
    size_t event_count;
};

struct probe_set {
    struct holdings target;
    struct holdings *descendants;
    size_t descendant_count;
    struct attachment *attachments;
    size_t count;

    bool wants_inheritance;
    bool has_links;
    /* Of perf events: settled by the first user probe that is no link. */
    bool placed;
    struct attach_method method;
    struct owner_threads owners;
    bool lost_owners; /* some probes hang on threads that were replaced since */
};

int probe_set_open(struct process *process, bool descendants, struct probe_set **set)
{
    *set = calloc(1, sizeof(**set));
    if (!*set)
        return error_no_memory();
    (*set)->target.process = process;
    (*set)->wants_inheritance = process && descendants;
    return 0;
}

static int choose_route(enum probe_kind kind, bool prefer_tracefs, enum probe_route *route)
{
    bool pmu = feature_available(probe_is_user(kind) ? FEATURE_UPROBE_PMU : FEATURE_KPROBE_PMU);

    *route = (prefer_tracefs || !pmu) && probe_tracefs_usable(kind) ? ROUTE_TRACEFS : ROUTE_PMU;
    return *route == ROUTE_PMU && !pmu ? probe_tracefs_refuse(kind) : 0;
}

static int choose_owners(struct probe_set *set)
{
    struct attach_method *method = &set->method;
    size_t limit = method->route == ROUTE_PMU ? 1 : SPARE_OWNERS;
    int err = 0;

    if (method->inherit) {
        err = owner_threads_choose(&set->owners, set->target.process, MAX_INHERITING_THREADS);
        method->inherit = set->owners.whole;
    }
    if (!err && !method->inherit)
        err = owner_threads_choose(&set->owners, set->target.process, limit);
    method->owners = &set->owners;
    return err;
}

static bool is_headless(const struct probe_set *set)
{
    struct process *process = set->target.process;

    return process && !process_thread_alive(process, process_pid(process));
}

uint32_t probe_set_attach_type(struct probe_set *set, enum probe_kind kind)
{
    /* A link finds the address space through the main thread, and cannot be inherited. */
    if (!probe_is_user(kind) || set->wants_inheritance ||
        !feature_available(FEATURE_UPROBE_LINKS) || is_headless(set))
        return 0;
    /* A link's breakpoint stays in a forked child, which may go on to confine itself. */
    if (kind == PROBE_USER_RETURN && !feature_available(FEATURE_SECCOMP_SAFE_RETURNS))
        return 0;
    return UPROBE_LINK_ATTACH_TYPE;
}

/* The PMU needs no guardian, but only tracefs can hang a probe on several threads or inherit it. */
static int place_user_probes(struct probe_set *set, const struct probe *first)
{
    struct process *process = set->target.process;
    struct attach_method *method = &set->method;
    int err = choose_route(PROBE_USER, set->wants_inheritance || is_headless(set), &method->route);

    if (err)
        return err;
    method->inherit = set->wants_inheritance && method->route == ROUTE_TRACEFS &&
                      attachment_survives_inheritance(first);
    err = process ? choose_owners(set) : 0;
    set->placed = !err;
    return err;
}

static bool has_user_probes(const struct probe_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        if (probe_is_user(set->attachments[i].kind))
            return true;
    }
    return false;
}

/* Changes the set's placement in a way that may get round err. False if there is none. */
static bool adapt(struct probe_set *set, int err)
{
    struct process *process = set->target.process;

    if (err == -ESRCH && process && process_alive(process)) {
        set->lost_owners = has_user_probes(set);
        return choose_owners(set) == 0;
    }
    /* The PMU can ask for CAP_SYS_ADMIN where tracefs only asks for access to its files. */
    if (err == -EACCES && set->method.route == ROUTE_PMU && probe_tracefs_usable(PROBE_USER)) {
        set->method.route = ROUTE_TRACEFS;
        return true;
    }
    return false;
}

static void lower_semaphores(struct holdings *holdings)
{
    for (size_t i = 0; i < holdings->semaphore_count; i++) {
        if (!guardian_undo(holdings->semaphores[i].ticket))
            semaphore_lower(&holdings->semaphores[i].semaphore);
        semaphore_close(&holdings->semaphores[i].semaphore);
    }
    free(holdings->semaphores);
}

/* Takes over the semaphore, which hand_over gives to the guardian. */
static int hold_semaphore(struct holdings *holdings, struct semaphore *semaphore,
                          int (*hand_over)(const struct semaphore *, struct guardian_ticket *))
{
    struct raised *raised = array_push(holdings->semaphores, holdings->semaphore_count);
    int err = raised ? hand_over(semaphore, &raised->ticket) : error_no_memory();

    if (!err) {
        raised->semaphore = *semaphore;
        return 0;
    }
    holdings->semaphore_count -= raised != NULL;
    semaphore_close(semaphore);
    return err;
}

static int write_semaphore(struct probe_set *set, const struct probe *probe)
{
    struct semaphore semaphore;

    if (!set->target.process)
        return error_set(EOPNOTSUPP,
                         "a probe in %s has a semaphore, which the kernel cannot raise, and "
                         "oldtrace only in a known process; give -p",
                         probe->name);
    /* The sites of one USDT probe share its semaphore. */
    for (size_t i = 0; i < set->target.semaphore_count; i++) {
        if (set->target.semaphores[i].semaphore.address == probe->semaphore_address)
            return 0;
    }
    if (!semaphore_needs_raising(set->target.process, probe->semaphore_address,
                                 probe->semaphore_base))
        return 0;
    int err = semaphore_open(set->target.process, probe->semaphore_address, probe->semaphore_base,
                             &semaphore);
    return err ? err : hold_semaphore(&set->target, &semaphore, guardian_raise);
}

static int attach_user(struct probe_set *set, const struct probe *probe,
                       struct attach_method *method, struct attachment *attachment)
{
    bool linked = method->route == ROUTE_LINK;
    int err = linked || set->placed ? 0 : place_user_probes(set, probe);

    if (err)
        return err;
    method->counts_semaphore = probe->semaphore_offset && probe->semaphore_offset <= UINT32_MAX &&
                               feature_available(FEATURE_KERNEL_SEMAPHORES);
    err = attachment_open(attachment, probe, method);
    for (int attempt = 0; err && !linked && attempt < OWNER_ATTEMPTS && adapt(set, err); attempt++)
        err = attachment_open(attachment, probe, method);
    /* All probes at one place must agree on who raises the semaphore: follow the earlier tracer. */
    if (err == -EINVAL && method->counts_semaphore) {
        method->counts_semaphore = false;
        err = attachment_open(attachment, probe, method);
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
                          struct attach_method *method, struct attachment *attachment)
{
    int real_fd = attachment_real_file(set->target.process, probe);
    struct probe real = *probe;

    if (real_fd < 0 && real_fd != -ENOENT)
        return real_fd;
    if (real_fd >= 0) {
        real.file_fd = real_fd;
        log_verbose("%s is on overlayfs: probing the file in its layer", probe->name);
    }
    int err = attach_user(set, &real, method, attachment);
    file_close(&real_fd);
    if (err)
        return err;
    log_verbose("%s %s+0x%" PRIx64 " through %s%s%s",
                probe->kind == PROBE_USER ? "uprobe" : "uretprobe", probe->name, probe->offset,
                route_name(method->route), method->inherit ? ", inherited" : "",
                !probe->semaphore_address  ? ""
                : method->counts_semaphore ? ", semaphore raised by the kernel"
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

int probe_set_add(struct probe_set *set, const struct probe *probe)
{
    bool user = probe_is_user(probe->kind);
    struct process *process = set->target.process;
    struct attach_method link = {.route = ROUTE_LINK, .pid = process ? process_pid(process) : 0};
    struct attach_method *method = probe->attach_type ? &link : &set->method;
    struct attachment attachment;
    int err = user ? add_user_probe(set, probe, method, &attachment)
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
    if (user && probe->semaphore_address && !method->counts_semaphore)
        err = write_semaphore(set, probe);
    if (err)
        attachments_close(&set->attachments[--set->count], 1);
    return err;
}

static void release_descendant(struct holdings *descendant)
{
    lower_semaphores(descendant);
    for (size_t i = 0; i < descendant->event_count; i++)
        close(descendant->events[i]);
    free(descendant->events);
    process_close(descendant->process);
}

void probe_set_close(struct probe_set *set)
{
    if (!set)
        return;
    lower_semaphores(&set->target);
    for (size_t i = 0; i < set->descendant_count; i++)
        release_descendant(&set->descendants[i]);
    attachments_close(set->attachments, set->count);
    owner_threads_clear(&set->owners);
    free(set->descendants);
    free(set->attachments);
    free(set);
}

bool probe_set_inherited(const struct probe_set *set)
{
    return (!set->placed && !set->has_links) || !set->target.process || set->method.inherit;
}

static void forget_dead_descendants(struct probe_set *set)
{
    for (size_t i = set->descendant_count; i-- > 0;) {
        if (process_alive(set->descendants[i].process))
            continue;
        release_descendant(&set->descendants[i]);
        set->descendants[i] = set->descendants[--set->descendant_count];
    }
}

/*
 * At a context switch the kernel may swap the inherited events of two related threads. When one of
 * them exits, it takes along the events that kept the probes in the other's process. Events that
 * are the child's own cannot be swapped.
 */
static void pin_probes(const struct probe_set *set, struct holdings *child)
{
    for (size_t i = 0; i < set->count; i++) {
        if (!probe_is_user(set->attachments[i].kind))
            continue;
        int fd = attachment_open_event(&set->attachments[i], process_pid(child->process));
        int *slot = fd < 0 ? NULL : array_push(child->events, child->event_count);

        if (slot)
            *slot = fd;
        else
            file_close(&fd);
    }
}

void probe_set_forked(struct probe_set *set, pid_t child)
{
    struct holdings holdings = {0};
    struct semaphore copy;

    if (!set->target.semaphore_count && !set->method.inherit)
        return;
    forget_dead_descendants(set);
    for (size_t i = 0; i < set->descendant_count; i++) {
        if (process_pid(set->descendants[i].process) == child)
            return;
    }
    if (process_open(child, &holdings.process))
        return;
    if (set->method.inherit)
        pin_probes(set, &holdings);
    for (size_t i = 0; i < set->target.semaphore_count; i++) {
        if (semaphore_open_copy(holdings.process, &set->target.semaphores[i].semaphore, &copy))
            hold_semaphore(&holdings, &copy, guardian_adopt);
    }
    struct holdings *slot = array_push(set->descendants, set->descendant_count);
    if (slot)
        *slot = holdings;
    else
        release_descendant(&holdings);
}

/* Only a trial with a thread that exits could tell, and a wrong "yes" costs just a new attach. */
static bool links_have_stopped(const struct probe_set *set)
{
    return set->has_links && host_kernel_code() < kernel_code(6, 12, 0) && is_headless(set);
}

bool probe_set_orphaned(struct probe_set *set)
{
    if (set->lost_owners || links_have_stopped(set))
        return true;
    /* Inherited probes live on in the threads that were started later. */
    return set->owners.count && !set->method.inherit &&
           owner_threads_gone(&set->owners, set->target.process);
}

static bool has_definition(const void *context, unsigned number)
{
    const struct probe_set *set = context;

    for (size_t i = 0; i < set->count; i++) {
        if (set->attachments[i].definition.number == number)
            return true;
    }
    return false;
}

uint64_t probe_set_missed(struct probe_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        if (!probe_is_user(set->attachments[i].kind) && set->attachments[i].definition.number)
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

void probes_shutdown(void)
{
    guardian_stop();
}
