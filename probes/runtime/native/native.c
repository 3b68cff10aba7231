/* Native allocations: the malloc family and operator new, in every allocator that a process has. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "probes/plan/function.h"
#include "probes/plan/placement.h"
#include "probes/runtime/common/runtime.h"
#include "probes/runtime/native/allocator.h"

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

static int plan_entry(struct plan *plan, const struct module *module,
                      const struct entry_point *entry, uint64_t largest)
{
    const struct signature *signature = &entry->signature;
    bool has_factor = signature->factor != NO_ARGUMENT;
    unsigned needed = 1U << signature->size | (has_factor ? 1U << signature->factor : 0);
    struct site *site;
    int err = function_plan_entry(plan, module, entry->function, needed, &site);

    if (err)
        return err;
    struct operand size = site->args[signature->size];
    struct operand factor = has_factor ? site->args[signature->factor] : (struct operand){0};

    memset(site->args, 0, sizeof(site->args));
    site->args[ALLOC_SIZE] = size;
    site->args[ALLOC_FACTOR] = factor;
    site->action = SITE_ALLOC;
    site->alloc.min_size = signature->resizes;
    site->alloc.max_size = largest;
    site->alloc.jumped_to = entry->jumped_to;
    for (size_t i = 0; i < SITE_INNER_CALLERS && entry->inner_callers[i]; i++)
        site->alloc.inner_callers[i] = (int32_t)(entry->inner_callers[i] - site->at.address);
    return 0;
}

static struct site *find_mark(const struct plan *plan, const struct module *module,
                              uint64_t address)
{
    for (struct site *site = plan->sites; site < plan->sites + plan->count; site++) {
        if (site->action == SITE_ALLOC_FORWARD && site->at.module.file == module->file &&
            site->at.address == address)
            return site;
    }
    return NULL;
}

/* Entry points share helpers, so one instruction can be asked for more than once. */
static int plan_mark(struct plan *plan, const struct module *module, uint64_t address, bool jumps)
{
    struct site *known = find_mark(plan, module, address);
    struct x86_instruction instruction;
    size_t size = 0;
    const uint8_t *bytes = elf_file_bytes(module->file, address, &size);

    if (known) {
        known->args[0].constant |= jumps;
        return 0;
    }
    if (!bytes || !x86_decode(bytes, size, address, &instruction) ||
        instruction.probing == X86_UNPROBEABLE || instruction.flow == X86_CALL)
        return error_set(ENOTSUP,
                         "the allocator in %s passes requests on at an instruction that cannot be "
                         "probed (%#llx), so they would count twice; use another build of it",
                         module->path, (unsigned long long)address);
    return placement_append(
        plan, &(struct site){.at = {.kind = PROBE_USER,
                                    .module = *module,
                                    .address = address,
                                    .single_steps = placement_single_steps(&instruction)},
                             .action = SITE_ALLOC_FORWARD,
                             .args[0] = operand_constant(jumps)});
}

/* A conditional jump may not be taken, so the instruction after it takes the mark back. */
static int plan_jumps(struct plan *plan, const struct module *module,
                      const struct entry_point *entry)
{
    int err = 0;

    for (size_t i = 0; !err && i < entry->forward_count; i++) {
        const struct x86_instruction *jump = &entry->forwards[i].instruction;

        if (jump->flow != X86_CALL)
            err = plan_mark(plan, module, jump->address, true);
        if (!err && jump->flow == X86_BRANCH)
            err = plan_mark(plan, module, x86_next(jump), false);
    }
    return err;
}

static int plan_module(struct plan *plan, const struct tracee *tracee, const struct module *module,
                       bool is_program)
{
    struct allocator allocator;
    int err = allocator_open(&allocator, module, is_program) ?: allocator_choose_probes(&allocator);
    uint64_t largest = allocator.count ? largest_request(tracee->process, module->file) : 0;

    for (size_t i = 0; !err && i < allocator.count; i++) {
        if (allocator.entries[i].probed)
            err = plan_entry(plan, module, &allocator.entries[i], largest)
                      ?: plan_jumps(plan, module, &allocator.entries[i]);
    }
    allocator_close(&allocator);
    return err;
}

static int native_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                             struct alloc_method *method, struct plan *plan)
{
    size_t before = plan->count;
    const struct module *module;
    int err = 0;

    (void)request;
    for (size_t i = 0; !err && (module = space_module(tracee->space, i)); i++)
        err = plan_module(plan, tracee, module, i == 0);
    if (!err && plan->count == before)
        return error_set(ENOENT,
                         "%s has no malloc by that name; if it is static and stripped, give its "
                         "symbols with --debug-dir",
                         tracee->module.path);
    *method =
        (struct alloc_method){.sample_bytes = true, .how = "from random samples of the requests"};
    return err;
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
