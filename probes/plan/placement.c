/*
 * A probe costs ten times less on an instruction that the kernel emulates than on one that it has
 * to step over. So the probe slides forward from the entry, over instructions that cannot branch or
 * fault and that nothing jumps to, for as long as the arguments can still be found.
 */
#include "probes/plan/placement.h"

#include <stdlib.h>

#include "compat/kernel/features.h"
#include "compat/util/error.h"
#include "probes/plan/go_calls.h"
#include "symbolize/x86/incoming_branches.h"

#define LONGEST_SLIDE 16
#define FLAG_CARRY 0x01
#define FLAG_ZERO 0x40

const enum cpu_register placement_c_arguments[PLACEMENT_ARGUMENTS] = {CPU_DI, CPU_SI, CPU_DX,
                                                                      CPU_CX, CPU_R8, CPU_R9};

/* What each register holds at an instruction, in terms of the registers at the entry. */
struct slide {
    const struct step *step;
    struct value {
        uint8_t origin; /* or X86_NO_REGISTER */
        int64_t offset;
    } values[CPU_REGISTER_COUNT];
    bool bp_saved; /* the caller's, just below the return address */
};

struct search {
    struct elf_file *file;
    const struct routine *routine;
    const struct step *entry;
    struct go_call go;
    struct placement_needs needs;
};

bool placement_single_steps(const struct x86_instruction *instruction)
{
    return instruction->probing != X86_EMULATED &&
           (instruction->probing != X86_EMULATED_PUSH || !feature_available(FEATURE_EMULATED_PUSH));
}

static struct slide slide_start(const struct step *entry)
{
    struct slide slide = {.step = entry};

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
    const struct step *step = slide->step++;
    const struct x86_instruction *instruction = &step->instruction;
    struct value result = {.origin = X86_NO_REGISTER};
    int32_t stored_at = instruction->effect == X86_PUSH ? slide->step->frame.sp
                        : instruction->memory.written   ? step_stack_offset(step)
                                                        : FRAME_UNKNOWN;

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
static bool can_slide_over(const struct search *search, const struct step *step)
{
    const struct x86_instruction *instruction = &step->instruction;
    const struct x86_memory *memory = &instruction->memory;
    int32_t offset = step_stack_offset(step);

    if (instruction->flow != X86_NEXT || instruction->effect > X86_PUSH)
        return false;
    if (!memory->present || !memory->accessed)
        return true;
    if (offset != FRAME_UNKNOWN)
        return !memory->written || offset + memory->size <= 0 ||
               (offset >= X86_WORD && search->go.in_go && !search->go.stack_arguments);
    return !memory->written && memory->index == X86_NO_REGISTER &&
           (memory->base == CPU_IP || (memory->thread_local && memory->base == X86_NO_REGISTER));
}

static void describe_go(const struct search *search, const struct slide *slide, struct site *site)
{
    site->in_go = true;
    if (slide->step == search->go.check) {
        site->goroutine = operand_register(search->go.goroutine_register);
        site->skips[0] = (struct site_skip){operand_register(CPU_FLAGS), 1, UINT64_MAX};
        site->skips[0].value.mask = FLAG_CARRY | FLAG_ZERO;
    } else if (search->go.goroutine_in_r14) {
        site->goroutine = slide_recover(slide, CPU_R14);
    }
}

/* Fills in the site. False if something that is needed is gone by this instruction. */
static bool describe(const struct search *search, const struct slide *slide, struct site *site)
{
    const enum cpu_register *order = search->go.in_go ? go_call_arguments : placement_c_arguments;
    const struct step *step = slide->step;

    if (step->instruction.probing == X86_UNPROBEABLE || step->frame.sp > 0 ||
        step->frame.sp == FRAME_UNKNOWN || (search->needs.entry_stack && step->frame.sp != 0))
        return false;
    *site = (struct site){
        .kind = PROBE_USER,
        .address = step->instruction.address,
        .single_steps = placement_single_steps(&step->instruction),
        .return_offset = -step->frame.sp,
        .owns_frame = slide->bp_saved && step->frame.bp == -X86_WORD,
    };
    if (search->go.in_go)
        describe_go(search, slide, site);
    for (int i = 0; i < PLACEMENT_ARGUMENTS; i++) {
        site->args[i] = search->go.stack_arguments
                            ? operand_load(operand_register(CPU_SP),
                                           site->return_offset + (i + 1) * X86_WORD, X86_WORD)
                            : slide_recover(slide, order[i]);
        if (!site->args[i].present && search->needs.arguments & (1U << i))
            return false;
    }
    return (site->owns_frame || slide_unchanged(slide, CPU_BP)) &&
           (site->goroutine.present || !search->go.goroutine_in_r14);
}

static bool entered_only_from_above(const struct search *search, const struct step *last)
{
    for (const struct step *step = search->entry + 1; step <= last; step++) {
        if (step->targeted ||
            inbound_possible(search->file, search->routine, step->instruction.address))
            return false;
    }
    return true;
}

/* The first instruction that will do; with cheap, the first of those that is emulated. */
static bool slide_to_site(const struct search *search, bool cheap, struct site *site)
{
    const struct step *end = search->routine->steps + search->routine->count;
    struct slide slide = slide_start(search->entry);

    while (!describe(search, &slide, site) || (cheap && site->single_steps)) {
        if (slide.step + 1 == end || slide.step - search->entry == LONGEST_SLIDE ||
            !can_slide_over(search, slide.step))
            return false;
        slide_advance(&slide);
    }
    return entered_only_from_above(search, slide.step);
}

/* The prologue runs again after the stack has grown, but only one pass gets through the check. */
static bool place_on_stack_check(const struct search *search, struct site *site)
{
    struct slide slide = slide_start(search->entry);

    while (slide.step < search->go.check)
        slide_advance(&slide);
    return describe(search, &slide, site);
}

static bool jumps_to(const struct routine *routine, uint64_t from, uint64_t target)
{
    for (size_t i = 0; i < routine->count; i++) {
        const struct x86_instruction *instruction = &routine->steps[i].instruction;

        if (instruction->address >= from && x86_jumps_directly(instruction) &&
            (uint64_t)instruction->value == target)
            return true;
    }
    return false;
}

static bool cold_part_jumps_to(const struct search *search, uint64_t target)
{
    for (size_t i = 0; i < search->routine->count; i++) {
        const struct x86_instruction *instruction = &search->routine->steps[i].instruction;
        struct routine cold;

        if (!x86_jumps_directly(instruction) ||
            routine_contains(search->routine, instruction->value))
            continue;

        const struct symbol *symbol = elf_file_function_at(search->file, instruction->value);
        if (!symbol || !routine_name_is_cold(symbol->name) ||
            routine_open(&cold, search->file, instruction->value) < 0)
            continue;

        bool found = jumps_to(&cold, cold.start, target);
        routine_close(&cold);
        return found;
    }
    return false;
}

static bool all_targets_known(const struct routine *routine)
{
    bool switches = false, has_table = false;

    for (size_t i = 0; i < routine->count; i++) {
        switches |= routine->steps[i].switches;
        has_table |= routine->steps[i].in_table;
    }
    return routine->sound && (has_table || !switches);
}

static bool sliding_wanted(const struct search *search)
{
    const char *setting = getenv("OLDTRACE_NO_SLIDE");

    return search->go.in_go || !setting || strcmp(setting, "1") != 0;
}

static bool place(const struct search *search, struct placement *placement)
{
    uint64_t entry = search->entry->instruction.address;
    struct slide unmoved = slide_start(search->entry);

    if (search->go.check)
        return place_on_stack_check(search, &placement->site);
    placement->loops = search->entry->in_table || jumps_to(search->routine, entry, entry) ||
                       cold_part_jumps_to(search, entry);
    if (!all_targets_known(search->routine))
        return describe(search, &unmoved, &placement->site);
    return (sliding_wanted(search) && slide_to_site(search, true, &placement->site)) ||
           slide_to_site(search, false, &placement->site);
}

/* Of a function whose end is unknown, only the first instruction can be trusted. */
static int open_first_instruction(struct routine *routine, struct elf_file *file, uint64_t address)
{
    size_t available;
    const uint8_t *bytes = elf_file_bytes(file, address, &available);

    routine_close(routine);
    routine->steps = calloc(1, sizeof(*routine->steps));
    if (!routine->steps)
        return error_no_memory();
    routine->count = bytes && x86_decode(bytes, available, address, &routine->steps->instruction);
    routine->start = address;
    routine->end = address + routine->steps->instruction.length;
    return 0;
}

int placement_append(struct plan *plan, const struct site *site)
{
    struct site *added = plan_add(plan);

    if (!added)
        return error_no_memory();
    *added = *site;
    return 0;
}

int placement_find(struct code_address function, const char *name, struct placement_needs needs,
                   struct placement *placement)
{
    const struct module *module = function.module;
    uint64_t address = function.address;
    struct routine routine;
    struct search search = {.file = module->file, .routine = &routine, .needs = needs};
    int err = routine_open(&routine, module->file, address);

    *placement = (struct placement){0};
    if (err == -ENOENT || (!err && !routine_step(&routine, address)))
        err = open_first_instruction(&routine, module->file, address);
    if (!err)
        err = routine_enter(&routine, address, FRAME_AT_ENTRY);
    if (err)
        goto out;

    search.entry = routine_step(&routine, address);
    if (address == routine.start)
        search.go = go_call_of(module->file, &routine);
    if (!search.entry || !place(&search, placement))
        err = error_set(ENOTSUP,
                        "%s starts with an instruction that the kernel cannot probe safely; trace "
                        "its caller instead",
                        name);
    placement->site.module = *module;
out:
    routine_close(&routine);
    return err;
}
