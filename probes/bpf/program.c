#include "probes/bpf/program.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/sysinfo.h>

#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/kernel/refusal.h"
#include "compat/kernel/uprobe_link.h"
#include "compat/util/error.h"
#include "probes/bpf/specialize.h"

#define VERIFIER_LOG_BYTES (8 << 20)
/* Entries that are kept for later calls may take one part in this many of MAP_SCOPES. */
#define KEPT_SHARE 8

_Static_assert(sizeof(struct binding) == sizeof(struct scope), "they share a map");
_Static_assert(SITE_ARGS == OPERAND_ARG_COUNT, "a site's args are operands");
_Static_assert(SITE_STRINGS == OPERAND_STRING_COUNT, "a site's strings are operands");
_Static_assert(SITE_FILTERS == OPERAND_FILTER_COUNT, "a site's filters are operands");
_Static_assert(SITE_INNER_CALLERS == MAX_INNER_CALLERS, "a site's inner callers are parameters");

static enum program_id program_for(const struct site *site, const struct program_settings *settings)
{
    bool tracepoint = site->at.kind == PROBE_TRACEPOINT, slow = settings->slow;

    switch (site->action) {
    case SITE_COUNT:
        return PROGRAM_COUNT_CALLS;
    case SITE_METHOD_ENTER:
        return tracepoint ? PROGRAM_SYSCALL_ENTER : PROGRAM_METHOD_ENTER;
    case SITE_METHOD_LEAVE:
        return tracepoint ? PROGRAM_SYSCALL_LEAVE : PROGRAM_METHOD_LEAVE;
    case SITE_CALL_ENTER:
        return slow ? PROGRAM_SLOW_ENTER : PROGRAM_FUNCTION_ENTER;
    case SITE_CALL_LEAVE:
        return slow ? PROGRAM_SLOW_LEAVE : PROGRAM_FUNCTION_LEAVE;
    case SITE_COROUTINE:
        return PROGRAM_COROUTINE_SWITCH;
    case SITE_ALLOC:
        return settings->live ? PROGRAM_LIVE_ENTER : PROGRAM_ALLOC;
    case SITE_ALLOC_RETURN:
        return PROGRAM_LIVE_LEAVE;
    case SITE_FREE:
        return PROGRAM_LIVE_FREE;
    case SITE_ALLOC_FORWARD:
        return PROGRAM_ALLOC_FORWARD;
    default:
        return PROGRAM_EMIT;
    }
}

static void fill_frame_operands(const struct site *site, struct operand *operands)
{
    struct operand position = operand_register(CPU_SP);
    struct operand frame = operand_register(CPU_BP);

    position.constant = site->at.kind == PROBE_KERNEL_RETURN ? -8 : site->return_offset;
    operands[OPERAND_POSITION] = position;
    operands[OPERAND_CALLER_FRAME] = site->owns_frame ? operand_load(frame, 0, 8) : frame;
    operands[OPERAND_COROUTINE] = site->coroutine;
    operands[OPERAND_FRAME] = site->frame.address;
    operands[OPERAND_FRAME].is_frame = true;
    if (site->frame.address.present)
        operands[OPERAND_POSITION] = site->frame.key;
    /* At a return probe the address has been popped. */
    else if (site->at.kind == PROBE_USER || site->at.kind == PROBE_KERNEL)
        operands[OPERAND_RETURN_ADDRESS] = operand_load(position, 0, 8);
}

static void fill_site(const struct site *site, struct specialization *out)
{
    for (int i = 0; i < SITE_ARGS; i++)
        out->operands[OPERAND_ARG + i] = site->args[i];
    for (int i = 0; i < SITE_STRINGS; i++) {
        out->operands[OPERAND_STRING + i] = site->strings[i].pointer;
        out->operands[OPERAND_STRING_LENGTH + i] = site->strings[i].length;
    }
    for (int i = 0; i < SITE_FILTERS; i++) {
        out->operands[OPERAND_FILTER + i] = site->filters[i].value;
        out->operands[OPERAND_FILTER_ORIGIN + i] = site->filters[i].origin;
        out->params[PARAM_FILTER_LOW + i] = site->filters[i].low;
        out->params[PARAM_FILTER_SPAN + i] = site->filters[i].high - site->filters[i].low;
    }
    fill_frame_operands(site, out->operands);
    for (int i = 0; i < STRING_ARGUMENT_COUNT; i++)
        out->params[PARAM_STRING_ARGUMENT + i] = site->string_arguments >> i & 1;
    out->params[PARAM_BOXED_STRINGS] = site->boxed.ascii_start | (uint64_t)site->boxed.other_start
                                                                     << 32;
    out->params[PARAM_NAMES_LATER] = site->frame.named_later;
    out->params[PARAM_FILTERS_METHODS] = site_names_methods(site);
    out->params[PARAM_OWNS_FRAME] = site->owns_frame;
    out->params[PARAM_STEPPED] = site->at.single_steps && !site->at.shares_trap;
    out->params[PARAM_TRAPLESS] = !site_is_user(site) || site->at.shares_trap;
    if (site->action == SITE_CALL_ENTER) {
        out->params[PARAM_REENTERS] = site->enter.reenters;
        out->params[PARAM_CONTINUES] = site->enter.continues;
    } else if (site->action == SITE_CALL_LEAVE) {
        out->params[PARAM_ABANDONS] = site->leave.untimed;
        out->params[PARAM_CONTINUES] = site->leave.continues;
    } else if (site->action == SITE_ALLOC) {
        out->params[PARAM_MIN_SIZE] = site->alloc.min_size;
        out->params[PARAM_MAX_SIZE] = site->alloc.max_size ?: UINT64_MAX;
        out->params[PARAM_MAPS_MEMORY] = site->alloc.maps_memory;
        out->params[PARAM_JUMPED_TO] = site->alloc.jumped_to;
        for (int i = 0; i < SITE_INNER_CALLERS; i++)
            out->params[PARAM_INNER_CALLER + i] = (int64_t)site->alloc.inner_callers[i];
    }
    out->params[PARAM_IN_COROUTINE] = site->in_coroutine;
    out->params[PARAM_COROUTINE_ID_OFFSET] = site->coroutine_layout.id_offset;
    out->read_user = site_is_user(site) && feature_available(FEATURE_READ_USER);
}

static void fill_settings(const struct program_settings *settings, uint64_t *params)
{
    params[PARAM_TGID] = settings->tgid;
    params[PARAM_DISCOVER] = settings->discover;
    params[PARAM_INHERITED] = settings->inherited;
    params[PARAM_MAP_THREAD_IDS] = settings->map_thread_ids;
    params[PARAM_NOTE_COROUTINE] = settings->notes_coroutines;
    params[PARAM_THRESHOLD] = settings->threshold_ns;
    params[PARAM_STACKS] = settings->stacks;
    params[PARAM_SCRIPTS] = settings->scripts;
    params[PARAM_TIMED] = settings->timed;
    params[PARAM_HISTOGRAM] = settings->histograms;
    params[PARAM_WALK_FRAMES] = settings->walk_frames;
    params[PARAM_SAMPLE_COUNT] = settings->sample_count > 1 ? settings->sample_count : 0;
    params[PARAM_SAMPLE_ADAPTIVELY] = settings->sample_adaptively;
    params[PARAM_KEEP_TOTALS] = settings->keep_totals;
}

static int load_code(const struct prebuilt *program, const struct code *code, uint32_t attach_type,
                     char *log)
{
    struct bpf_prog_load_opts options = {.sz = sizeof(options),
                                         .kern_version = host_kernel_code(),
                                         .expected_attach_type = attach_type,
                                         .log_level = log != NULL,
                                         .log_buf = log,
                                         .log_size = log ? VERIFIER_LOG_BYTES : 0};

    return bpf_prog_load(program->type, NULL, "Dual MIT/GPL", code->insns, code->count, &options);
}

/* The verifier ends its log with what it objects to. Without a log, the host refused. */
static int explain_refusal(const struct prebuilt *program, const struct code *code,
                           uint32_t attach_type, int refusal)
{
    char *log = calloc(1, VERIFIER_LOG_BYTES);

    if (!log)
        return error_no_memory();
    int fd = load_code(program, code, attach_type, log);
    size_t length = strlen(log);
    if (fd < 0 && (length == 0 || refusal == EPERM || refusal == EMFILE || refusal == ENFILE ||
                   refusal == ENOMEM)) {
        fd = host_explain(HOST_LOAD_PROGRAM, refusal);
    } else if (fd < 0) {
        char *statistics = strstr(log, "\nprocessed ");

        log[statistics ? (size_t)(statistics - log) : length - 1] = '\0';
        char *line = strrchr(log, '\n');
        fd = error_set(refusal,
                       "the kernel's verifier refuses the BPF program %s (%s); try --as-kernel "
                       "4.5, and report this with the kernel's version",
                       program->name, line ? line + 1 : log);
    }
    free(log);
    return fd;
}

static int load_once(const struct prebuilt *program, const struct code *code, uint32_t attach_type,
                     struct table *loaded)
{
    size_t size = code->count * sizeof(*code->insns);
    int *known = loaded ? table_get(loaded, code->insns, size) : NULL;
    int fd =
        known ? fcntl(*known, F_DUPFD_CLOEXEC, 0) : load_code(program, code, attach_type, NULL);

    if (fd < 0)
        return explain_refusal(program, code, attach_type, known ? errno : -fd);
    if (loaded && !known && (known = table_put(loaded, code->insns, size, sizeof(*known))))
        *known = fd;
    return fd;
}

static int load(enum program_id id, const struct specialization *site, uint32_t attach_type,
                struct table *loaded)
{
    struct prebuilt program;
    struct code code;
    int err = prebuilt_get(id, &program);

    if (site->params[PARAM_TIMER])
        program.type = BPF_PROG_TYPE_PERF_EVENT;
    if (!err)
        err = specialize(program.insns, program.count, site, &code);
    if (err)
        return err;
    int fd = load_once(&program, &code, attach_type, loaded);
    free(code.insns);
    return fd;
}

struct program_maps {
    struct maps *maps;
    enum map_id tail_calls; /* what stands for MAP_SCRIPT_PROGRAMS */
};

static int map_fd(void *context, enum map_id map)
{
    const struct program_maps *own = context;

    return maps_fd(own->maps, map == MAP_SCRIPT_PROGRAMS ? own->tail_calls : map);
}

int program_load(struct maps *maps, const struct program_settings *settings,
                 const struct site *site, uint64_t ids)
{
    struct program_maps own = {maps, settings->attach_type ? MAP_SCRIPT_LINK_PROGRAMS
                                                           : MAP_SCRIPT_PROGRAMS};
    struct specialization specialization = {.map_fd = map_fd, .context = &own};

    fill_settings(settings, specialization.params);
    fill_site(site, &specialization);
    specialization.params[PARAM_STACK_MAP] = settings->entry_stacks && !site_is_user(site);
    specialization.params[PARAM_STACK_WINDOW] = settings->walk_frames &&
                                                site->at.kind == PROBE_USER &&
                                                feature_available(FEATURE_STACK_INDEXING);
    if (settings->timed)
        specialization.params[PARAM_KEEP] = maps_room(maps, MAP_SCOPES) / KEPT_SHARE / get_nprocs();
    specialization.params[PARAM_NOTE_THREAD] =
        settings->notes_threads && (site->in_coroutine || site->action == SITE_COROUTINE);
    specialization.params[PARAM_IDS_IN_COOKIE] = settings->attach_type && settings->loaded;
    specialization.params[PARAM_IDS] = specialization.params[PARAM_IDS_IN_COOKIE] ? 0 : ids;
    return load(program_for(site, settings), &specialization, settings->attach_type,
                settings->loaded);
}

int program_load_capture(struct maps *maps, enum program_id id, enum map_id tail_calls)
{
    struct program_maps own = {maps, tail_calls};
    struct specialization specialization = {.map_fd = map_fd, .context = &own};

    /* The timer's own program reads the kernel's stack. */
    specialization.read_user = id != PROGRAM_SCRIPT_SAMPLE && feature_available(FEATURE_READ_USER);
    specialization.params[PARAM_TIMER] = tail_calls == MAP_SCRIPT_TIMER_PROGRAMS;
    return load(id, &specialization,
                tail_calls == MAP_SCRIPT_LINK_PROGRAMS ? UPROBE_LINK_ATTACH_TYPE : 0, NULL);
}

int program_load_idle(void)
{
    struct specialization nothing = {0};

    return load(PROGRAM_IDLE, &nothing, 0, NULL);
}
