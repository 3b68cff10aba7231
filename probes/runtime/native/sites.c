/* The probes on an allocator's entry points. */
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/plan/placement.h"
#include "probes/runtime/native/allocator.h"

static int plan_entry(struct plan *plan, const struct module *module,
                      const struct entry_point *entry, uint64_t largest)
{
    const struct signature *signature = &entry->signature;
    const int arguments[] = {[ALLOC_SIZE] = signature->size,
                             [ALLOC_FACTOR] = signature->factor,
                             [ALLOC_KIND] = (int)signature->kind - 1,
                             [ALLOC_EXTRA] = NO_ARGUMENT,
                             [ALLOC_OUT] = signature->stores_result ? 0 : NO_ARGUMENT};
    struct operand operands[SITE_ARGS] = {[ALLOC_SIZE] = operand_constant(signature->bytes)};
    unsigned needed = 0;
    struct site *site;

    for (size_t i = 0; i < ARRAY_SIZE(arguments); i++)
        needed |= arguments[i] == NO_ARGUMENT ? 0 : 1U << arguments[i];
    int err = function_plan_entry(plan, module, entry->function, needed, &site);
    if (err)
        return err;
    for (size_t i = 0; i < ARRAY_SIZE(arguments); i++) {
        if (arguments[i] != NO_ARGUMENT)
            operands[i] = site->args[arguments[i]];
    }
    memcpy(site->args, operands, sizeof(site->args));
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
    for (struct site *site = plan->sites; site < array_end(plan->sites, plan->count); site++) {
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

int allocator_plan(struct allocator *allocator, uint64_t largest, struct plan *plan)
{
    int err = allocator_choose_probes(allocator);

    for (const struct entry_point *entry = allocator->entries;
         !err && entry < array_end(allocator->entries, allocator->count); entry++) {
        if (entry->probed)
            err = plan_entry(plan, allocator->module, entry, largest)
                      ?: plan_jumps(plan, allocator->module, entry);
    }
    return err;
}

/* A request that must fail leaves its block alone. */
static int plan_free(struct plan *plan, const struct module *module, const struct symbol *function,
                     const struct signature *resize, uint64_t largest)
{
    int block = !resize ? 0 : resize->size - 1 - (resize->factor != NO_ARGUMENT);
    struct site *site;
    int err = function_plan_entry(plan, module, function,
                                  1U << block | (resize ? 1U << resize->size : 0), &site);

    if (err)
        return err;
    struct operand address = site->args[block];
    if (resize)
        site->filters[1] = filter_range(site->args[resize->size], largest + 1, UINT64_MAX);
    memset(site->args, 0, sizeof(site->args));
    site->args[0] = address;
    site->action = SITE_FREE;
    for (const struct site *other = plan->sites; other < site; other++)
        site->at.shares_trap |=
            other->at.module.file == module->file && other->at.address == site->at.address;
    return 0;
}

int allocator_plan_blocks(const struct allocator *allocator, struct space *space, uint64_t largest,
                          struct plan *plan)
{
    const struct module *module = allocator->module;
    int err = 0;

    for (const struct entry_point *entry = allocator->entries;
         !err && entry < array_end(allocator->entries, allocator->count); entry++) {
        if (entry->probed)
            err = function_plan_results(plan, space, module, entry->function,
                                        entry->signature.stores_result);
        if (!err && entry->probed && entry->signature.resizes)
            err = plan_free(plan, module, entry->function, &entry->signature, largest);
    }
    for (size_t i = 0; !err && i < allocator->free_count; i++)
        err = plan_free(plan, module, allocator->frees[i], NULL, 0);
    return err;
}
