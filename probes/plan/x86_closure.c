#include "probes/plan/x86_closure.h"

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/text.h"

#define MAX_PARTS 96
#define MAX_EPILOGUE 12

struct walk {
    struct closure *closure;
    struct space *space;
    struct code_address entry;
    bool follows_tail_calls;
    bool grew;
};

/* A jump out of a part. */
struct departure {
    const struct closure_part *part;
    const struct instruction *insn;
    struct stack_offsets offsets;
};

/* -ENOENT if the address cannot be made part of the closure. */
static int walk_to(struct walk *walk, struct code_address to, bool reached,
                   struct stack_offsets offsets)
{
    struct closure *closure = walk->closure;
    struct closure_part *part = closure->parts;

    while (part < array_end(closure->parts, closure->part_count) &&
           (part->module->file != to.module->file ||
            !disassembly_contains(&part->disassembly, to.address)))
        part++;
    if (part == closure->parts + closure->part_count) {
        int err = closure->part_count < MAX_PARTS
                      ? disassembly_open(&part->disassembly, to.module->file, to.address)
                      : -ENOENT;
        if (err)
            return err;
        part->module = to.module;
        closure->part_count++;
        walk->grew = true;
    }

    const struct instruction *insn = disassembly_at(&part->disassembly, to.address);
    if (!insn)
        return -ENOENT;
    if (!reached || insn->reached)
        return 0;
    walk->grew = true;
    return disassembly_enter(&part->disassembly, to.address, offsets);
}

static int add_gap(struct walk *walk, const struct departure *from, const char *why)
{
    struct closure_gap *gap = array_push(walk->closure->gaps, walk->closure->gap_count);
    const struct x86_instruction *instruction = &from->insn->x86;
    size_t available;

    if (!gap)
        return error_no_memory();
    *gap = (struct closure_gap){from->part, *instruction, from->insn->offsets.sp, why,
                                instruction->flow == X86_BRANCH};
    if (!gap->conditional)
        return 0;

    /* A branch also runs when it is not taken. */
    const uint8_t *bytes = elf_file_bytes(from->part->module->file, instruction->value, &available);
    if (!bytes || !x86_decode(bytes, available, instruction->value, &gap->x86))
        gap->x86.probing = X86_UNPROBEABLE;
    return 0;
}

static bool is_tail_call(const struct walk *walk, const struct departure *from,
                         struct code_address to)
{
    const struct symbol *symbol = elf_file_function_at(to.module->file, to.address);

    if (from->offsets.sp != 0 ||
        disassembly_contains(&walk->closure->parts[0].disassembly, to.address))
        return false;
    /* Compilers branch to a cold part, and seldom to another function. */
    return symbol ? !symbol_is_cold_part(symbol->name) : from->insn->x86.flow == X86_JUMP;
}

static int add_recursion(struct closure *closure, const struct departure *from)
{
    struct closure_gap *jump = array_push(closure->recursions, closure->recursion_count);

    if (!jump)
        return error_no_memory();
    *jump = (struct closure_gap){from->part, from->insn->x86, .sp = from->insn->offsets.sp};
    return 0;
}

static int depart(struct walk *walk, const struct departure *from, struct code_address to)
{
    if (to.module->file == walk->entry.module->file && to.address == walk->entry.address)
        return add_recursion(walk->closure, from);
    if (!walk->follows_tail_calls && is_tail_call(walk, from, to))
        return add_gap(walk, from, "a tail call");

    int err = walk_to(walk, to, from->insn->reached, from->offsets);

    return err == -ENOENT ? add_gap(walk, from, "a jump into code whose end cannot be found") : err;
}

static int depart_through_slot(struct walk *walk, const struct departure *from,
                               const struct relocation *slot)
{
    struct destinations destinations;
    int err = 0;

    linkage_follow(walk->space, from->part->module, slot, &destinations);
    if (!destinations.count)
        return add_gap(walk, from,
                       text_format("a jump to %s in another library",
                                   slot->name[0] ? slot->name : "a function"));
    for (size_t i = 0; !err && i < destinations.count; i++)
        err = depart(walk, from, destinations.items[i]);
    return err;
}

/* An indirect jump leaves the function only once the frame is gone. */
static bool frame_is_gone(const struct disassembly *disassembly, const struct instruction *jump)
{
    if (jump->reached)
        return jump->offsets.sp == 0;
    for (const struct instruction *insn = jump;
         insn > disassembly->insns && jump - insn < MAX_EPILOGUE;) {
        const struct x86_instruction *instruction = &(--insn)->x86;

        if (instruction->flow != X86_NEXT)
            break;
        if (instruction->effect == X86_POP || instruction->effect == X86_LEAVE ||
            x86_writes(instruction, CPU_SP))
            return true;
    }
    return false;
}

/* A return to an address that was just put on the stack is a jump: retpolines do that. */
static bool returns_elsewhere(const struct disassembly *disassembly, const struct instruction *insn)
{
    if (insn == disassembly->insns || insn->targeted)
        return false;

    const struct x86_instruction *before = &insn[-1].x86;
    return before->effect == X86_PUSH ||
           (before->memory.written && before->memory.base == CPU_SP &&
            before->memory.index == X86_NO_REGISTER && before->memory.offset == 0);
}

bool closure_returns_at(const struct closure_part *part, const struct instruction *insn)
{
    return insn->x86.flow == X86_RETURN && closure_is_code(part, insn) &&
           insn->x86.probing != X86_UNPROBEABLE && !returns_elsewhere(&part->disassembly, insn);
}

/* In a function that holds data, only what is reached is known to be code. */
static bool loses_track(const struct disassembly *disassembly, const struct instruction *insn)
{
    const struct x86_instruction *instruction = &insn->x86;
    bool runs_on = instruction->flow != X86_JUMP && instruction->flow != X86_RETURN &&
                   instruction->flow != X86_STOP;
    uint64_t next = x86_next(instruction);

    return instruction->effect == X86_STRANGE || insn->switches ||
           (runs_on && next < disassembly->end && !disassembly_at(disassembly, next)) ||
           (x86_jumps_directly(instruction) &&
            disassembly_contains(disassembly, instruction->value) &&
            !disassembly_at(disassembly, instruction->value));
}

/* A gap where no probe can see that a call leaves. */
static int add_blind_gap(struct walk *walk, const struct departure *from, const char *why)
{
    int err = add_gap(walk, from, why);

    if (!err)
        walk->closure->gaps[walk->closure->gap_count - 1].x86.probing = X86_UNPROBEABLE;
    return err;
}

static int walk_cold_cases(struct walk *walk, const struct disassembly *disassembly,
                           const struct departure *from)
{
    for (size_t i = 0; i < disassembly->cold_case_count; i++) {
        struct code_address to = {from->part->module, disassembly->cold_cases[i]};
        int err = walk_to(walk, to, from->insn->reached, from->offsets);

        if (err && err != -ENOENT) /* what follows a table can look like one more entry */
            return err;
    }
    return 0;
}

static int walk_instruction(struct walk *walk, const struct closure_part *part,
                            const struct instruction *insn)
{
    const struct disassembly *disassembly = &part->disassembly;
    const struct x86_instruction *instruction = &insn->x86;
    struct departure from = {part, insn, instruction_offsets_after(insn)};

    if (!disassembly->sound && loses_track(disassembly, insn))
        return add_blind_gap(walk, &from, "code that cannot be decoded");
    if (instruction->flow == X86_RETURN && !closure_returns_at(part, insn))
        return add_blind_gap(walk, &from, "a return that cannot be probed or goes elsewhere");
    if (insn->switches)
        return walk_cold_cases(walk, disassembly, &from);
    if ((instruction->flow != X86_JUMP && instruction->flow != X86_BRANCH) ||
        (!instruction->indirect && disassembly_contains(disassembly, instruction->value)))
        return 0;

    const struct relocation *slot = linkage_slot(part->module->file, instruction);
    if (slot)
        return depart_through_slot(walk, &from, slot);
    if (!instruction->indirect)
        return depart(walk, &from, (struct code_address){part->module, instruction->value});
    return frame_is_gone(disassembly, insn) ? add_gap(walk, &from, "a jump through a pointer") : 0;
}

/* Hand-written code may run on through padding into the next function. */
static int walk_past_end(struct walk *walk, const struct closure_part *part,
                         const struct instruction *last)
{
    struct departure from = {part, last, instruction_offsets_after(last)};
    struct x86_instruction padding;
    uint64_t address = part->disassembly.end, start, end;
    struct elf_file *file = part->module->file;
    size_t available;

    for (; !disassembly_bounds(file, address, &start, &end); address = x86_next(&padding)) {
        const uint8_t *bytes = elf_file_bytes(file, address, &available);

        if (!bytes || !x86_decode(bytes, available, address, &padding) ||
            padding.effect != X86_NOTHING)
            break;
    }

    int err = walk_to(walk, (struct code_address){part->module, address}, true, from.offsets);
    return err == -ENOENT ? add_blind_gap(walk, &from, "code past its own end") : err;
}

static int walk_part(struct walk *walk, const struct closure_part *part)
{
    const struct instruction *last = disassembly_open_end(&part->disassembly);
    int err = 0;

    for (size_t i = 0; !err && i < part->disassembly.count; i++) {
        if (closure_is_code(part, &part->disassembly.insns[i]))
            err = walk_instruction(walk, part, &part->disassembly.insns[i]);
    }
    return !err && last && last->reached && part->disassembly.sound
               ? walk_past_end(walk, part, last)
               : err;
}

static int walk_closure(struct walk walk)
{
    struct closure *closure = walk.closure;

    /* Allocated in full, so that a part stays where it is while others are added. */
    *closure = (struct closure){.parts = calloc(MAX_PARTS, sizeof(*closure->parts))};
    if (!closure->parts)
        return error_no_memory();

    /* A cold part can jump back to code that nothing else reaches, so repeat until none is new. */
    int err = walk_to(&walk, walk.entry, true, OFFSETS_AT_ENTRY);
    while (!err && walk.grew) {
        walk.grew = false;
        closure->gap_count = closure->recursion_count = 0;
        for (size_t i = 0; !err && i < closure->part_count; i++)
            err = walk_part(&walk, &closure->parts[i]);
    }
    if (err)
        closure_close(closure);
    return err;
}

int closure_open(struct closure *closure, struct space *space, struct code_address function)
{
    return walk_closure((struct walk){closure, space, function, .follows_tail_calls = true});
}

int closure_open_own(struct closure *closure, struct code_address function)
{
    return walk_closure((struct walk){.closure = closure, .entry = function});
}

void closure_close(struct closure *closure)
{
    for (size_t i = 0; i < closure->part_count; i++)
        disassembly_close(&closure->parts[i].disassembly);
    free(closure->parts);
    free(closure->gaps);
    free(closure->recursions);
    *closure = (struct closure){0};
}
