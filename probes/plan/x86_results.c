/*
 * Sees a function's result without a probe on its return instruction, which the kernel would have
 * to single-step. Jumps and branches are emulated, and are several times cheaper.
 *
 * The search goes backwards from each return, and follows the result from register to register,
 * until every path to the return has crossed a jump or a branch. A probe on a branch looks at the
 * flags, and counts only if the branch goes that path's way. A return for which this does not work
 * gets the probe itself.
 */
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/plan/timing.h"

enum {
    FLAG_CARRY = 0x1,
    FLAG_ZERO = 0x40,
    FLAG_SIGN = 0x80,
    FLAG_OVERFLOW = 0x800,
    MAX_STEPS = 256,
};

/* By the upper three bits of a condition code: it holds if flags & mask is from low to high. */
static const struct {
    uint16_t mask, low, high;
} CONDITIONS[8] = {
    [1] = {FLAG_CARRY, FLAG_CARRY, FLAG_CARRY},
    [2] = {FLAG_ZERO, FLAG_ZERO, FLAG_ZERO},
    [3] = {FLAG_CARRY | FLAG_ZERO, FLAG_CARRY, FLAG_CARRY | FLAG_ZERO},
    [4] = {FLAG_SIGN, FLAG_SIGN, FLAG_SIGN},
    [6] = {FLAG_SIGN | FLAG_OVERFLOW, FLAG_SIGN, FLAG_OVERFLOW},
};

struct search {
    const struct closure *closure;
    struct plan sites; /* for the return at hand */
    int steps;
};

/* False for a condition that is no single range of flags. */
static bool filter_on_branch(struct site *site, bool taken)
{
    size_t size;
    const uint8_t *code = elf_file_bytes(site->at.module.file, site->at.address, &size);
    uint8_t opcode = code[0] == 0x0f ? code[1] - 0x10 : code[0];
    struct operand flags = operand_register(CPU_FLAGS);
    uint64_t low = CONDITIONS[opcode >> 1 & 7].low, high = CONDITIONS[opcode >> 1 & 7].high;

    flags.mask = CONDITIONS[opcode >> 1 & 7].mask;
    /* The lowest bit negates the condition. */
    site->filters[0] = taken == (opcode & 1) ? filter_range(flags, low, high)
                                             : filter_range(flags, high + 1, low - 1);
    return opcode >> 4 == 7 && flags.mask;
}

static bool add_site(struct search *search, const struct closure_part *part,
                     const struct instruction *insn, struct operand result, bool taken)
{
    struct site *site = plan_add(&search->sites);

    if (!site || insn->offsets.sp == OFFSET_UNKNOWN || !placement_can_probe(&insn->x86))
        return false;
    *site = timing_return_site(part, insn);
    site->args[0] = result;
    site->return_offset = -insn->offsets.sp;
    return insn->x86.flow != X86_BRANCH || filter_on_branch(site, taken);
}

/* Turns the place of the result after this instruction into its place before. */
static bool step_back(const struct x86_instruction *at, struct operand *result)
{
    if (at->flow != X86_NEXT || at->effect > X86_LEAVE)
        return false;
    if (!result->has_base || !x86_writes(at, result->base))
        return true;
    result->constant += at->value;
    result->has_base = at->effect == X86_COPY;
    result->base = result->has_base ? at->source : 0;
    return at->effect == X86_COPY || at->effect == X86_CONSTANT;
}

static bool cover_jumps_to(struct search *search, uint64_t address, struct operand result)
{
    const struct closure *closure = search->closure;

    for (const struct closure_part *part = closure->parts;
         part < array_end(closure->parts, closure->part_count); part++) {
        for (const struct instruction *insn = part->disassembly.insns;
             insn < array_end(part->disassembly.insns, part->disassembly.count); insn++) {
            if (x86_jumps_directly(&insn->x86) && (uint64_t)insn->x86.value == address &&
                insn->reached && !add_site(search, part, insn, result, true))
                return false;
        }
    }
    return true;
}

/* Adds sites that see every path which arrives at this instruction. */
static bool cover(struct search *search, const struct closure_part *part,
                  const struct instruction *insn, struct operand result)
{
    if (insn == part->disassembly.insns || insn->in_table || ++search->steps > MAX_STEPS)
        return false;

    const struct x86_instruction *previous = &insn[-1].x86;
    struct operand earlier = result;
    size_t before = search->sites.count;
    bool falls_through = insn[-1].reached && previous->flow != X86_JUMP &&
                         previous->flow != X86_RETURN && previous->flow != X86_STOP;

    if (cover_jumps_to(search, insn->x86.address, result) &&
        (!falls_through ||
         (previous->flow == X86_BRANCH
              ? add_site(search, part, insn - 1, result, false)
              : step_back(previous, &earlier) && cover(search, part, insn - 1, earlier))))
        return true;
    /* A single step here still spares the paths that join later. */
    search->sites.count = before;
    return insn->x86.flow == X86_NEXT && add_site(search, part, insn, result, false);
}

static int add_new_sites(struct plan *plan, const struct plan *sites)
{
    for (struct site *site = sites->sites; site < array_end(sites->sites, sites->count); site++) {
        bool is_known = false;

        site->action = SITE_ALLOC_RETURN;
        for (const struct site *other = plan->sites; other < array_end(plan->sites, plan->count);
             other++) {
            if (other->at.module.file != site->at.module.file ||
                other->at.address != site->at.address)
                continue;
            site->at.shares_trap = true;
            is_known |=
                other->action == site->action && other->filters[0].low == site->filters[0].low;
        }
        if (!is_known && placement_append(plan, site))
            return error_no_memory();
    }
    return 0;
}

int function_plan_results(struct plan *plan, struct space *space, const struct module *module,
                          const struct symbol *function, bool after_writes)
{
    struct closure closure;
    int err = closure_open(&closure, space, (struct code_address){module, function->address});

    if (err == -ENOENT)
        return error_set(ENOTSUP, "nothing in %s tells where %s ends; install its debug symbols",
                         module->path, function->name);
    for (const struct closure_part *part = closure.parts;
         !err && part < array_end(closure.parts, closure.part_count); part++) {
        for (const struct instruction *insn = part->disassembly.insns;
             !err && insn < array_end(part->disassembly.insns, part->disassembly.count); insn++) {
            struct search search = {.closure = &closure};
            struct site own = timing_return_site(part, insn);

            if (!closure_returns_at(part, insn))
                continue;
            bool is_covered = !after_writes && part->disassembly.sound && insn->reached &&
                              cover(&search, part, insn, own.args[0]);
            err = add_new_sites(plan, is_covered ? &search.sites : &(struct plan){&own, 1});
            plan_clear(&search.sites);
        }
    }
    closure_close(&closure);
    return err;
}
