#include "probes/bpf/program.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/sysinfo.h>

#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/util/error.h"
#include "probes/bpf/specialize.h"
#include "symbolize/go/binary.h"

#define VERIFIER_LOG_BYTES (8 << 20)
/* The part of the map of scopes that entries of finished calls may take. */
#define KEPT_SHARE 8

_Static_assert(sizeof(struct partner) == sizeof(struct scope), "they share a map");
_Static_assert(sizeof(struct epoch) == sizeof(struct scope), "they share a map");
_Static_assert(SITE_ARGS == OPERAND_ARG_COUNT, "a site's args are operands");
_Static_assert(SITE_TEXTS == OPERAND_TEXT_COUNT, "a site's texts are operands");
_Static_assert(SITE_SKIPS == OPERAND_SKIP_COUNT, "a site's skips are operands");

static enum program_id program_for(const struct site *site, bool slow)
{
    bool tracepoint = site->kind == PROBE_TRACEPOINT;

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
    case SITE_GOROUTINE:
        return PROGRAM_GOROUTINE_SWITCH;
    case SITE_ALLOC:
        return PROGRAM_ALLOC;
    case SITE_GLIMPSE:
        return PROGRAM_ALLOC_GLIMPSE;
    default:
        return PROGRAM_EMIT;
    }
}

static void fill_frame_operands(const struct site *site, struct operand *operands)
{
    struct operand position = operand_register(CPU_SP);
    struct operand frame = operand_register(CPU_BP);

    position.constant = site->kind == PROBE_KERNEL_RETURN ? -8 : site->return_offset;
    operands[OPERAND_POSITION] = position;
    operands[OPERAND_CALLER_FRAME] = site->owns_frame ? operand_load(frame, 0, 8) : frame;
    operands[OPERAND_GOROUTINE] = site->goroutine;
    /* At a return probe the address has been popped. */
    if (site->kind == PROBE_USER || site->kind == PROBE_KERNEL)
        operands[OPERAND_RETURN_ADDRESS] = operand_load(position, 0, 8);
}

static void fill_site(const struct site *site, struct specialization *out)
{
    for (int i = 0; i < SITE_ARGS; i++)
        out->operands[OPERAND_ARG + i] = site->args[i];
    for (int i = 0; i < SITE_TEXTS; i++) {
        out->operands[OPERAND_TEXT + i] = site->texts[i].pointer;
        out->operands[OPERAND_TEXT_LENGTH + i] = site->texts[i].length;
    }
    for (int i = 0; i < SITE_SKIPS; i++) {
        out->operands[OPERAND_SKIP + i] = site->skips[i].value;
        out->slots[SLOT_SKIP_LOW + i] = site->skips[i].low;
        out->slots[SLOT_SKIP_SPAN + i] = site->skips[i].high - site->skips[i].low;
    }
    if (!site->stackless)
        fill_frame_operands(site, out->operands);
    out->operands[OPERAND_BLOCK] = site->block;
    out->slots[SLOT_OWNS_FRAME] = site->owns_frame;
    out->slots[SLOT_STEPPED] = site->single_steps && !site->shares_trap;
    out->slots[SLOT_TRAPLESS] = !site_is_user(site) || site->shares_trap;
    out->slots[SLOT_EXTRA_IS_SIZE] = site->extra_is_size;
    out->slots[SLOT_REENTERS] = site->reenters;
    out->slots[SLOT_CONTINUES] = site->continues;
    out->slots[SLOT_ABANDONS] = site->untimed;
    out->slots[SLOT_IN_GO] = site->in_go;

    struct go_binary *go = site->in_go ? elf_file_go(site->module.file) : NULL;
    if (go && go_binary_goid_offset(go) > 0)
        out->slots[SLOT_GOROUTINE_ID_OFFSET] = go_binary_goid_offset(go);
    out->read_user = site_is_user(site) && feature_available(FEATURE_READ_USER);
}

static void fill_settings(const struct program_settings *settings, uint64_t *slots)
{
    slots[SLOT_TGID] = settings->tgid;
    slots[SLOT_DISCOVER] = settings->discover;
    slots[SLOT_INHERITED] = settings->inherited;
    slots[SLOT_GREET_THREADS] = settings->greet_threads;
    slots[SLOT_NOTE_GOROUTINE] = settings->notes_goroutines;
    slots[SLOT_THRESHOLD] = settings->threshold_ns;
    slots[SLOT_STACKS] = settings->stacks;
    slots[SLOT_TIMED] = settings->timed;
    slots[SLOT_HISTOGRAM] = settings->histograms;
    slots[SLOT_WALK_FRAMES] = settings->walk_frames;
    slots[SLOT_SAMPLE_COUNT] = settings->sample_count > 1 ? settings->sample_count : 0;
    slots[SLOT_SAMPLE_BYTES] = settings->sample_bytes;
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

    if (!err)
        err = specialize(program.insns, program.count, site, &code);
    if (err)
        return err;
    int fd = load_once(&program, &code, attach_type, loaded);
    free(code.insns);
    return fd;
}

static int map_fd(void *maps, enum map_id map)
{
    return maps_fd(maps, map);
}

int program_load(struct maps *maps, const struct program_settings *settings,
                 const struct site *site, uint64_t names)
{
    struct specialization specialization = {.map_fd = map_fd, .context = maps};

    fill_settings(settings, specialization.slots);
    fill_site(site, &specialization);
    specialization.slots[SLOT_STACK_MAP] = settings->entry_stacks && !site_is_user(site);
    specialization.slots[SLOT_STACK_WINDOW] = settings->walk_frames && site->kind == PROBE_USER &&
                                              !site->stackless &&
                                              feature_available(FEATURE_STACK_INDEXING);
    if (settings->timed)
        specialization.slots[SLOT_KEEP] = maps_room(maps, MAP_SCOPES) / KEPT_SHARE / get_nprocs();
    specialization.slots[SLOT_NOTE_THREAD] =
        settings->notes_threads && (site->in_go || site->action == SITE_GOROUTINE);
    specialization.slots[SLOT_NAMES_IN_COOKIE] = settings->attach_type && settings->loaded;
    specialization.slots[SLOT_NAMES] = specialization.slots[SLOT_NAMES_IN_COOKIE] ? 0 : names;
    return load(program_for(site, settings->slow), &specialization, settings->attach_type,
                settings->loaded);
}

int program_load_idle(void)
{
    struct specialization nothing = {0};

    return load(PROGRAM_IDLE, &nothing, 0, NULL);
}
