#include "compat/kernel/features.h"

#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/kernel/kernel_version.h"
#include "compat/kernel/tracefs.h"
#include "compat/kernel/uprobe_link.h"
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/file.h"

#define PMU_DIRECTORY "/sys/bus/event_source/devices"

static int load(enum bpf_prog_type type, uint32_t attach_type, const struct bpf_insn *code,
                size_t count)
{
    union bpf_attr attr;

    if (host_kills_for(SYS_bpf))
        return -1;
    memset(&attr, 0, sizeof(attr));
    attr.prog_type = type;
    attr.insns = (uintptr_t)code;
    attr.insn_cnt = count;
    attr.license = (uintptr_t) "GPL";
    attr.kern_version = host_kernel_code();
    attr.expected_attach_type = attach_type;
    return (int)syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof(attr));
}

static bool program_loads(enum bpf_prog_type type, const struct bpf_insn *code, size_t count)
{
    int fd = load(type, 0, code, count);

    return fd >= 0 && close(fd) == 0;
}

#define SET(reg, value)                                                                            \
    {                                                                                              \
        .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = (reg), .imm = (value)                      \
    }
#define RETURN_ZERO                                                                                \
    SET(BPF_REG_0, 0),                                                                             \
    {                                                                                              \
        .code = BPF_JMP | BPF_EXIT                                                                 \
    }

static bool try_read_user(void)
{
    const struct bpf_insn code[] = {
        {.code = BPF_ST | BPF_MEM | BPF_DW, .dst_reg = BPF_REG_10, .off = -8},
        {.code = BPF_ALU64 | BPF_MOV | BPF_X, .dst_reg = BPF_REG_1, .src_reg = BPF_REG_10},
        {.code = BPF_ALU64 | BPF_ADD, .dst_reg = BPF_REG_1, .imm = -8},
        SET(BPF_REG_2, 8),
        SET(BPF_REG_3, 0),
        {.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_probe_read_user},
        RETURN_ZERO,
    };

    return program_loads(BPF_PROG_TYPE_KPROBE, code, ARRAY_SIZE(code));
}

/* At the usual depth, which kernel.perf_event_max_stack may forbid. */
static bool try_stack_maps(void)
{
    union bpf_attr attr;

    if (host_kills_for(SYS_bpf))
        return false;
    memset(&attr, 0, sizeof(attr));
    attr.map_type = BPF_MAP_TYPE_STACK_TRACE;
    attr.key_size = sizeof(uint32_t);
    attr.value_size = PERF_MAX_STACK_DEPTH * sizeof(uint64_t);
    attr.max_entries = 1;
    int fd = (int)syscall(SYS_bpf, BPF_MAP_CREATE, &attr, sizeof(attr));
    return fd >= 0 && close(fd) == 0;
}

/*
 * Up to 4.14 a tracepoint holds one program for the whole host, which any other tracer's exit may
 * detach. Trying a second could do that to someone else, so this asks for a type that came later.
 */
static bool try_tracepoint_programs(void)
{
    const struct bpf_insn code[] = {RETURN_ZERO};

    return program_loads(BPF_PROG_TYPE_RAW_TRACEPOINT, code, ARRAY_SIZE(code));
}

/* Trying the syntax is no test: an older kernel accepts it, and makes a probe of another name. */
static bool try_maxactive(void)
{
    return tracefs_documents("r[maxactive]");
}

int feature_pmu_type(const char *name)
{
    char path[sizeof(PMU_DIRECTORY) + 32];
    long type = 0;

    snprintf(path, sizeof(path), PMU_DIRECTORY "/%s/type", name);
    int err = file_read_number(AT_FDCWD, path, &type);
    return err ? err : (int)type;
}

static bool try_uprobe_pmu(void)
{
    return feature_pmu_type("uprobe") >= 0;
}

static bool try_kprobe_pmu(void)
{
    return feature_pmu_type("kprobe") >= 0;
}

/* Only a stopwatch could tell, and a wrong answer costs nothing but speed. */
static bool try_emulated_push(void)
{
    return host_kernel_code() >= kernel_code(4, 16, 0) || feature_in_kernel(FEATURE_UPROBE_PMU);
}

static bool try_kernel_semaphores(void)
{
    if (feature_in_kernel(FEATURE_UPROBE_PMU))
        return access(PMU_DIRECTORY "/uprobe/format/ref_ctr_offset", F_OK) == 0;
    return tracefs_documents("ref_ctr_offset");
}

static bool try_detached_mounts(void)
{
    return !host_kills_for(SYS_fsopen) && syscall(SYS_fsopen, NULL, ~0U) < 0 && errno == EINVAL;
}

/* Lowering the limit to see would disturb other threads; this helper came in the same release. */
static bool try_unlocked_maps(void)
{
    const struct bpf_insn code[] = {
        {.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_ktime_get_coarse_ns}, RETURN_ZERO};

    return program_loads(BPF_PROG_TYPE_SOCKET_FILTER, code, ARRAY_SIZE(code));
}

/* Reads one of two words of the stack, again and again until a counter runs out. */
static bool try_stack_indexing(void)
{
    const struct bpf_insn code[] = {
        {.code = BPF_ST | BPF_MEM | BPF_DW, .dst_reg = BPF_REG_10, .off = -8},
        {.code = BPF_ST | BPF_MEM | BPF_DW, .dst_reg = BPF_REG_10, .off = -16},
        {.code = BPF_LDX | BPF_MEM | BPF_DW, .dst_reg = BPF_REG_2, .src_reg = BPF_REG_1},
        {.code = BPF_ALU64 | BPF_AND, .dst_reg = BPF_REG_2, .imm = 8},
        {.code = BPF_ALU64 | BPF_ADD | BPF_X, .dst_reg = BPF_REG_2, .src_reg = BPF_REG_10},
        SET(BPF_REG_3, 2),
        {.code = BPF_LDX | BPF_MEM | BPF_DW,
         .dst_reg = BPF_REG_0,
         .src_reg = BPF_REG_2,
         .off = -16},
        {.code = BPF_ALU64 | BPF_SUB, .dst_reg = BPF_REG_3, .imm = 1},
        {.code = BPF_JMP | BPF_JNE, .dst_reg = BPF_REG_3, .off = -3},
        RETURN_ZERO,
    };

    return program_loads(BPF_PROG_TYPE_KPROBE, code, ARRAY_SIZE(code));
}

/*
 * A directory as the file shows that the kernel knows such links. The first ones saw only the main
 * thread, and the change that fixed this also began to refuse a negative pid.
 */
static bool try_uprobe_links(void)
{
    const struct bpf_insn code[] = {RETURN_ZERO};
    struct uprobe_link link = {
        .program_fd = load(BPF_PROG_TYPE_KPROBE, UPROBE_LINK_ATTACH_TYPE, code, ARRAY_SIZE(code)),
        .path = "/"};
    bool known = link.program_fd >= 0 && uprobe_link_create(&link) == -EBADF;

    link.pid = -1;
    bool is_fixed = known && uprobe_link_create(&link) == -EINVAL;
    file_close(&link.program_fd);
    return is_fixed;
}

static const struct {
    const char *name;
    unsigned major, minor;
    bool (*try)(void);
} FEATURES[FEATURE_COUNT] = {
    [FEATURE_STACK_MAPS] = {"stack_maps", 4, 6, try_stack_maps},
    [FEATURE_TRACEPOINT_PROGRAMS] = {"tracepoint_programs", 4, 17, try_tracepoint_programs},
    [FEATURE_KRETPROBE_MAXACTIVE] = {"kretprobe_maxactive", 4, 12, try_maxactive},
    [FEATURE_EMULATED_PUSH] = {"emulated_push", 4, 16, try_emulated_push},
    [FEATURE_UPROBE_PMU] = {"uprobe_pmu", 4, 17, try_uprobe_pmu},
    [FEATURE_KPROBE_PMU] = {"kprobe_pmu", 4, 17, try_kprobe_pmu},
    [FEATURE_KERNEL_SEMAPHORES] = {"kernel_semaphores", 4, 20, try_kernel_semaphores},
    [FEATURE_DETACHED_MOUNTS] = {"detached_mounts", 5, 2, try_detached_mounts},
    [FEATURE_READ_USER] = {"probe_read_user", 5, 5, try_read_user},
    [FEATURE_UNLOCKED_MAPS] = {"unlocked_maps", 5, 11, try_unlocked_maps},
    [FEATURE_STACK_INDEXING] = {"stack_indexing", 5, 12, try_stack_indexing},
    [FEATURE_UPROBE_LINKS] = {"uprobe_links", 6, 10, try_uprobe_links},
};

bool feature_in_kernel(enum feature feature)
{
    static bool tried[FEATURE_COUNT], found[FEATURE_COUNT];

    if (!tried[feature]) {
        int saved_errno = errno;

        /* On old kernels even a trial counts as locked memory, and would fail for lack of it. */
        host_raise_limits();
        found[feature] = FEATURES[feature].try();
        tried[feature] = true;
        errno = saved_errno;
    }
    return found[feature];
}

bool feature_available(enum feature feature)
{
    return host_version_allowed(FEATURES[feature].major, FEATURES[feature].minor) &&
           feature_in_kernel(feature);
}

const char *feature_name(enum feature feature)
{
    return FEATURES[feature].name;
}

void features_log(void)
{
    if (!log_is_verbose())
        return;
    uint32_t code = host_kernel_code();
    log_verbose("kernel version %u.%u.%u", code >> 16, code >> 8 & 0xff, code & 0xff);
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++) {
        bool allowed = host_version_allowed(FEATURES[feature].major, FEATURES[feature].minor);

        log_verbose("feature %s: %s%s", feature_name(feature),
                    feature_available(feature) ? "yes" : "no", allowed ? "" : " (--as-kernel)");
    }
}

size_t lockable_bytes(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY ||
        feature_in_kernel(FEATURE_UNLOCKED_MAPS))
        return SIZE_MAX;
    return limit.rlim_cur;
}
