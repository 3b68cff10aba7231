/* Native allocations: the malloc family and operator new, in every allocator that a process has. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "probes/runtime/native/allocator.h"
#include "probes/runtime/native/native.h"

#define USER_ADDRESS_SPACE (1ULL << 47)

enum overcommit_mode {
    OVERCOMMIT_GUESS,
    OVERCOMMIT_ALWAYS,
    OVERCOMMIT_NEVER,
};

/* jemalloc and mimalloc map memory with MAP_NORESERVE, which the kernel's guess lets through. */
static bool reserves_memory(struct elf_file *file)
{
    return elf_file_symbol(file, "__libc_memalign") && !elf_file_symbol(file, "mallocx") &&
           !elf_file_symbol(file, "mi_malloc");
}

/*
 * The size above which a request must fail. A probe sees no result, and one such request would
 * swamp the sum of bytes.
 */
static uint64_t largest_request(struct process *process, struct elf_file *file)
{
    uint64_t largest = USER_ADDRESS_SPACE - 1;
    long mode = OVERCOMMIT_ALWAYS, percent = 0;
    struct rlimit limit;
    struct sysinfo host;

    file_read_number(AT_FDCWD, "/proc/sys/vm/overcommit_memory", &mode);
    if (mode == OVERCOMMIT_NEVER)
        file_read_number(AT_FDCWD, "/proc/sys/vm/overcommit_ratio", &percent);
    if ((mode == OVERCOMMIT_NEVER || (mode == OVERCOMMIT_GUESS && reserves_memory(file))) &&
        sysinfo(&host) == 0)
        largest = (host.totalram / 100 * (percent > 100 ? percent : 100) + host.totalswap) *
                  host.mem_unit;
    if (prlimit(process_pid(process), RLIMIT_AS, NULL, &limit) == 0 && limit.rlim_max < largest)
        largest = limit.rlim_max;
    return largest;
}

static int plan_module(struct plan *plan, const struct tracee *tracee, const struct module *module,
                       bool is_program, bool live)
{
    struct allocator allocator;
    int err = allocator_open(&allocator, module, is_program);
    uint64_t largest = allocator.count ? largest_request(tracee->process, module->file) : 0;

    if (!err)
        err = allocator_plan(&allocator, largest, plan);
    if (!err && live && allocator.count)
        err = allocator_plan_blocks(&allocator, tracee->space, largest, plan);
    allocator_close(&allocator);
    return err;
}

int native_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                      struct alloc_method *method, struct plan *plan)
{
    size_t before = plan->count;
    const struct module *module;
    int err = 0;

    for (size_t i = 0; !err && (module = space_module(tracee->space, i)); i++)
        err = plan_module(plan, tracee, module, i == 0, request->live);
    if (!err && plan->count == before)
        return error_set(ENOENT,
                         "%s has no malloc by that name; if it is static and stripped, give its "
                         "symbols with --debug-dir",
                         tracee->module.path);
    *method = (struct alloc_method){.sample_bytes = true,
                                    .follows_blocks = request->live,
                                    .how = "from random samples of the requests"};
    return err || !request->live ? err : native_plan_mappings(tracee, true, plan);
}

static bool native_detect(const struct module *module)
{
    (void)module;
    return true;
}

static const char *native_explain_silence(struct tracee *tracee, enum activity activity)
{
    (void)tracee, (void)activity;
    return "the program was idle, or takes its memory from pools of its own; trace for longer, or "
           "while it is busy";
}

const struct runtime runtime_native = {
    .name = "c",
    .detect = native_detect,
    .plan_alloc = native_plan_alloc,
    .explain_silence = native_explain_silence,
};
