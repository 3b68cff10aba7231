/*
 * A probe costs ten times less on an instruction that the kernel emulates than on one that it has
 * to step over. So the probe slides forward from the entry, over instructions that cannot branch or
 * fault and that nothing jumps to, for as long as the arguments can still be found.
 */
#include "probes/plan/placement.h"

#include <stdio.h>
#include <stdlib.h>

#include "compat/kernel/features.h"
#include "compat/util/error.h"
#include "symbolize/space/languages.h"
#include "symbolize/x86/incoming_branches.h"

#define MAX_SLIDE 16
#define FLAG_CARRY 0x01
#define FLAG_ZERO 0x40

/* What each register holds at an instruction, in terms of the registers at the entry. */
struct slide {
    const struct instruction *insn;
    struct value {
        uint8_t origin; /* or X86_NO_REGISTER */
        int64_t offset;
    } values[CPU_REGISTER_COUNT];
    bool bp_saved; /* the caller's, just below the return address */
};

struct search {
    struct elf_file *file;
    const struct disassembly *disassembly;
    const struct instruction *entry;
    struct calling_convention convention;
    unsigned needed;
};

static const struct calling_convention c_convention = {.arguments = abi_c_arguments,
                                                       .coroutine_register = X86_NO_REGISTER};

struct calling_convention placement_convention(struct elf_file *file,
                                               const struct disassembly *function)
{
    struct calling_convention own;

    return language_abi->convention(file, function, &own) ? own : c_convention;
}

/* The flag is listed only if both the CPU and the kernel support them. */
static bool host_has_shadow_stacks(void)
{
    FILE *cpus = fopen("/proc/cpuinfo", "re");
    char *line = NULL;
    size_t room = 0;
    bool possible = true;

    while (cpus && getline(&line, &room, cpus) > 0) {
        if (strncmp(line, "flags", strlen("flags")) == 0) {
            possible = strstr(line, " user_shstk");
            break;
        }
    }
    free(line);
    if (cpus)
        fclose(cpus);
    return possible;
}

/*
 * When Linux runs a probed call, most releases push its return address onto the ordinary stack but
 * not onto the shadow stack. The callee's return then kills the process.
 */
bool placement_can_probe(const struct x86_instruction *instruction)
{
    static int shadow_stacks = -1;

    if (instruction->flow == X86_CALL && shadow_stacks < 0)
        shadow_stacks = host_has_shadow_stacks();
    return instruction->probing != X86_UNPROBEABLE &&
           (instruction->flow != X86_CALL || !shadow_stacks);
}

bool placement_single_steps(const struct x86_instruction *instruction)
{
    return instruction->probing != X86_EMULATED &&
           (instruction->probing != X86_EMULATED_PUSH || !feature_available(FEATURE_EMULATED_PUSH));
}

static struct slide slide_start(const struct instruction *entry)
{
    struct slide slide = {.insn = entry};

    for (size_t i = 0; i < CPU_REGISTER_COUNT; i++)
        slide.values[i].origin = i;
    return slide;
}

static bool slide_unchanged(const struct slide *slide, uint8_t which)
{
    return slide->values[which].origin == which && slide->values[which].offset == 0;
}

static void slide_advance(struct slide *slide)
{
    const struct instruction *insn = slide->insn++;
    const struct x86_instruction *instruction = &insn->x86;
    struct value result = {.origin = X86_NO_REGISTER};
    int32_t stored_at = instruction->effect == X86_PUSH ? slide->insn->offsets.sp
                        : instruction->memory.written   ? instruction_stack_offset(insn)
                                                        : OFFSET_UNKNOWN;

    if (stored_at == -X86_WORD)
        slide->bp_saved = instruction->source == CPU_BP && slide_unchanged(slide, CPU_BP);
    if (instruction->effect == X86_COPY) {
        result = slide->values[instruction->source];
        result.offset += instruction->value;
    }
    for (size_t i = 0; i < CPU_REGISTER_COUNT; i++) {
        if (x86_writes(instruction, i))
            slide->values[i] = result;
    }
}

static struct operand slide_recover(const struct slide *slide, enum cpu_register wanted)
{
    if (slide_unchanged(slide, wanted))
        return operand_register(wanted);
    for (size_t i = 0; i < CPU_REGISTER_COUNT; i++) {
        if (slide->values[i].origin == wanted) {
            struct operand operand = operand_register(i);

            operand.constant = -slide->values[i].offset;
            return operand;
        }
    }
    return (struct operand){0};
}

/* An access through a pointer may fault, or wait for a disk: the call must be seen before that. */
static bool can_slide_over(const struct search *search, const struct instruction *insn)
{
    const struct x86_instruction *instruction = &insn->x86;
    const struct x86_memory *memory = &instruction->memory;
    int32_t offset = instruction_stack_offset(insn);

    if (instruction->flow != X86_NEXT || instruction->effect > X86_PUSH)
        return false;
    if (!memory->present || !memory->accessed)
        return true;
    if (offset != OFFSET_UNKNOWN)
        return !memory->written || offset + memory->size <= 0 ||
               (offset >= X86_WORD && search->convention.in_coroutine &&
                search->convention.arguments);
    return !memory->written && memory->index == X86_NO_REGISTER &&
           (memory->base == CPU_IP || (memory->thread_local && memory->base == X86_NO_REGISTER));
}

static void describe_coroutine(const struct calling_convention *convention,
                               const struct slide *slide, struct site *site)
{
    site->in_coroutine = true;
    if (slide->insn == convention->stack_check) {
        site->coroutine = operand_register(convention->check_register);
        /* A pass that takes the jbe goes on to grow the stack, and comes here again. */
        site->filters[0] = filter_range(operand_register(CPU_FLAGS), 1, UINT64_MAX);
        site->filters[0].value.mask = FLAG_CARRY | FLAG_ZERO;
    } else if (convention->coroutine_register != X86_NO_REGISTER) {
        site->coroutine = slide_recover(slide, convention->coroutine_register);
    }
}

/* Fills in the site. False if something that is needed is gone by this instruction. */
static bool describe(const struct search *search, const struct slide *slide, struct site *site)
{
    const struct calling_convention *convention = &search->convention;
    const struct instruction *insn = slide->insn;

    if (!placement_can_probe(&insn->x86) || insn->offsets.sp > 0 ||
        insn->offsets.sp == OFFSET_UNKNOWN)
        return false;
    *site = (struct site){
        .at.kind = PROBE_USER,
        .at.address = insn->x86.address,
        .at.single_steps = placement_single_steps(&insn->x86),
        .return_offset = -insn->offsets.sp,
        .owns_frame = slide->bp_saved && insn->offsets.bp == -X86_WORD,
    };
    if (convention->in_coroutine)
        describe_coroutine(convention, slide, site);
    for (int i = 0; i < ABI_ARGUMENTS; i++) {
        site->args[i] = convention->arguments
                            ? slide_recover(slide, convention->arguments[i])
                            : operand_load(operand_register(CPU_SP),
                                           site->return_offset + (i + 1) * X86_WORD, X86_WORD);
        if (!site->args[i].present && search->needed & (1U << i))
            return false;
    }
    return (site->owns_frame || slide_unchanged(slide, CPU_BP)) &&
           (site->coroutine.present || convention->coroutine_register == X86_NO_REGISTER);
}

static bool entered_only_from_above(const struct search *search, const struct instruction *last)
{
    for (const struct instruction *insn = search->entry + 1; insn <= last; insn++) {
        if (insn->targeted ||
            incoming_branch_possible(search->file, search->disassembly, insn->x86.address))
            return false;
    }
    return true;
}

/* Finds the first instruction that can take the probe. With cheap, it must be an emulated one. */
static bool slide_to_site(const struct search *search, bool cheap, struct site *site)
{
    const struct instruction *end = search->disassembly->insns + search->disassembly->count;
    struct slide slide = slide_start(search->entry);

    while (!describe(search, &slide, site) || (cheap && site->at.single_steps)) {
        if (slide.insn + 1 == end || slide.insn - search->entry == MAX_SLIDE ||
            !can_slide_over(search, slide.insn))
            return false;
        slide_advance(&slide);
    }
    return entered_only_from_above(search, slide.insn);
}

/* The prologue runs again after the stack has grown, but only one pass gets through the check. */
static bool place_on_stack_check(const struct search *search, struct site *site)
{
    struct slide slide = slide_start(search->entry);

    while (slide.insn < search->convention.stack_check)
        slide_advance(&slide);
    return describe(search, &slide, site);
}

static bool jumps_to(const struct disassembly *disassembly, uint64_t from, uint64_t target)
{
    for (size_t i = 0; i < disassembly->count; i++) {
        const struct x86_instruction *instruction = &disassembly->insns[i].x86;

        if (instruction->address >= from && x86_jumps_directly(instruction) &&
            (uint64_t)instruction->value == target)
            return true;
    }
    return false;
}

static bool cold_part_jumps_to(const struct search *search, uint64_t target)
{
    for (size_t i = 0; i < search->disassembly->count; i++) {
        const struct x86_instruction *instruction = &search->disassembly->insns[i].x86;
        struct disassembly cold;

        if (!x86_jumps_directly(instruction) ||
            disassembly_contains(search->disassembly, instruction->value))
            continue;

        const struct symbol *symbol = elf_file_function_at(search->file, instruction->value);
        if (!symbol || !symbol_is_cold_part(symbol->name) ||
            disassembly_open(&cold, search->file, instruction->value) < 0)
            continue;

        bool found = jumps_to(&cold, cold.start, target);
        disassembly_close(&cold);
        return found;
    }
    return false;
}

static bool all_targets_known(const struct disassembly *disassembly)
{
    bool switches = false, has_table = false;

    for (size_t i = 0; i < disassembly->count; i++) {
        switches |= disassembly->insns[i].switches;
        has_table |= disassembly->insns[i].in_table;
    }
    return disassembly->sound && (has_table || !switches);
}

static bool sliding_wanted(const struct search *search)
{
    const char *setting = getenv("OLDTRACE_NO_SLIDE");

    return search->convention.in_coroutine || !setting || strcmp(setting, "1") != 0;
}

static bool place(const struct search *search, struct placement *placement)
{
    uint64_t entry = search->entry->x86.address;
    struct slide unmoved = slide_start(search->entry);

    if (search->convention.stack_check)
        return place_on_stack_check(search, &placement->site);
    placement->loops = search->entry->in_table || jumps_to(search->disassembly, entry, entry) ||
                       cold_part_jumps_to(search, entry);
    if (!all_targets_known(search->disassembly))
        return describe(search, &unmoved, &placement->site);
    return (sliding_wanted(search) && slide_to_site(search, true, &placement->site)) ||
           slide_to_site(search, false, &placement->site);
}

/* Of a function whose end is unknown, only the first instruction can be trusted. */
static int open_first_instruction(struct disassembly *disassembly, struct elf_file *file,
                                  uint64_t address)
{
    size_t available;
    const uint8_t *bytes = elf_file_bytes(file, address, &available);

    disassembly_close(disassembly);
    disassembly->insns = calloc(1, sizeof(*disassembly->insns));
    if (!disassembly->insns)
        return error_no_memory();
    disassembly->count = bytes && x86_decode(bytes, available, address, &disassembly->insns->x86);
    disassembly->start = address;
    disassembly->end = address + disassembly->insns->x86.length;
    return 0;
}

int placement_append(struct plan *plan, const struct site *site)
{
    struct site *added = plan_add(plan);

    if (!added)
        return error_no_memory();
    *added = *site;
    if (site->in_coroutine)
        added->coroutine_layout = language_abi->coroutine_layout(site->at.module.file);
    return 0;
}

int placement_find(struct code_address function, const char *name, unsigned needed,
                   struct placement *placement)
{
    const struct module *module = function.module;
    uint64_t address = function.address;
    struct disassembly disassembly;
    struct search search = {.file = module->file,
                            .disassembly = &disassembly,
                            .convention = c_convention,
                            .needed = needed};
    int err = disassembly_open(&disassembly, module->file, address);

    *placement = (struct placement){0};
    if (err == -ENOENT || (!err && !disassembly_at(&disassembly, address)))
        err = open_first_instruction(&disassembly, module->file, address);
    if (!err)
        err = disassembly_enter(&disassembly, address, OFFSETS_AT_ENTRY);
    if (err)
        goto out;

    search.entry = disassembly_at(&disassembly, address);
    if (address == disassembly.start)
        search.convention = placement_convention(module->file, &disassembly);
    if (!search.entry || !place(&search, placement))
        err = error_set(ENOTSUP,
                        "%s starts with an instruction that the kernel cannot probe safely; trace "
                        "its caller instead",
                        name);
    placement->site.at.module = *module;
out:
    disassembly_close(&disassembly);
    return err;
}

struct site placement_kernel_entry(const char *name)
{
    struct site site = {.at.kind = PROBE_KERNEL, .at.kernel_name = name};

    for (int i = 0; i < ABI_ARGUMENTS; i++)
        site.args[i] = operand_register(abi_c_arguments[i]);
    return site;
}

struct site placement_kernel_return(const char *name)
{
    return (struct site){.at.kind = PROBE_KERNEL_RETURN,
                         .at.kernel_name = name,
                         .args[0] = operand_register(CPU_AX),
                         .return_offset = -X86_WORD};
}
