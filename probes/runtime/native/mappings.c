/* Anonymous memory that a program maps through libc. */
#include <sys/mman.h>

#include "probes/plan/function.h"
#include "probes/runtime/native/native.h"

enum argument {
    ADDRESS,
    LENGTH,
    PROTECTION,
    FLAGS,
    NEW_LENGTH = 2, /* of mremap */
};

#define MAX_LENGTH (1ULL << 47)

static int plan_mapper(struct plan *plan, const struct module *libc, const struct symbol *function,
                       bool is_mmap)
{
    struct site *site;
    int err = function_plan_entry(
        plan, libc, function,
        is_mmap ? 1U << LENGTH | 1U << PROTECTION | 1U << FLAGS : 1U << NEW_LENGTH, &site);

    if (err)
        return err;
    struct operand length = site->args[is_mmap ? LENGTH : NEW_LENGTH], flags = site->args[FLAGS],
                   protection = site->args[PROTECTION];

    /* Address space that is only reserved is no memory, and a fixed mapping replaces another. */
    flags.mask = MAP_ANONYMOUS | MAP_FIXED;
    protection.mask = PROT_READ | PROT_WRITE;
    if (is_mmap) {
        site->filters[1] = filter_unless(flags, operand_constant(MAP_ANONYMOUS));
        site->filters[2] = filter_range(protection, 0, 0);
    }
    memset(site->args, 0, sizeof(site->args));
    site->args[ALLOC_SIZE] = length;
    site->action = SITE_ALLOC;
    site->alloc.max_size = MAX_LENGTH;
    site->alloc.maps_memory = true;
    return 0;
}

static int plan_unmapper(struct plan *plan, const struct module *libc,
                         const struct symbol *function)
{
    struct site *site;
    int err = function_plan_entry(plan, libc, function, 1U << ADDRESS | 1U << LENGTH, &site);

    if (!err) {
        memset(&site->args[LENGTH + 1], 0, (SITE_ARGS - LENGTH - 1) * sizeof(*site->args));
        site->action = SITE_FREE;
    }
    return err;
}

static void keep_callers_in(const struct module *caller, struct site *site)
{
    struct operand return_address =
        operand_load(operand_register(CPU_SP), site->return_offset, X86_WORD);
    uint64_t start = 0;
    size_t size = 0;

    elf_file_section(caller->file, ".text", &start, &size);
    site->filters[2] =
        filter_range(return_address, caller->bias + start + size, caller->bias + start - 1);
}

static int plan_module(const struct tracee *tracee, const struct module *libc, bool live,
                       struct plan *plan)
{
    const struct symbol *map =
        elf_file_symbol(libc->file, "mmap") ?: elf_file_symbol(libc->file, "mmap64");
    const struct symbol *unmap = elf_file_symbol(libc->file, "munmap"),
                        *remap = elf_file_symbol(libc->file, "mremap");

    if (!map || !unmap)
        return 0;
    int err = plan_mapper(plan, libc, map, true);
    if (!err && !live)
        keep_callers_in(&tracee->module, &plan->sites[plan->count - 1]);
    if (err || !live)
        return err;
    err = function_plan_results(plan, tracee->space, libc, map, false)
              ?: plan_unmapper(plan, libc, unmap);
    if (err || !remap)
        return err;
    return plan_unmapper(plan, libc, remap) ?: plan_mapper(plan, libc, remap, false) ?: function_plan_results(plan, tracee->space, libc, remap, false);
}

/* tcmalloc, for one, has an mmap of its own. A static program has it without exporting it. */
int native_plan_mappings(const struct tracee *tracee, bool live, struct plan *plan)
{
    const struct module *module;
    int err = 0;

    for (size_t i = 0; !err && (module = space_module(tracee->space, i)); i++) {
        if (i == 0 || elf_file_export(module->file, "munmap"))
            err = plan_module(tracee, module, live, plan);
    }
    return err;
}

int native_plan_below_pools(struct tracee *tracee, const struct alloc_request *request,
                            struct alloc_method *method, struct plan *plan)
{
    int err = native_plan_alloc(tracee, request, method, plan);

    method->needs_hits = true;
    return err || request->live ? err : native_plan_mappings(tracee, false, plan);
}
