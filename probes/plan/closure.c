#include "probes/plan/closure.h"

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/text.h"

#define MOST_PARTS 96
#define LONGEST_EPILOGUE 12

struct walk {
    struct body *body;
    struct space *space;
    struct code_address entry;
    bool follows_tail_calls;
    bool grew;
};

/* Where a walk leaves a part. */
struct departure {
    const struct body_part *part;
    const struct step *step;
    struct frame frame;
};

/* -ENOENT if the address cannot be made part of the body. */
static int walk_to(struct walk *walk, struct code_address to, bool reached, struct frame frame)
{
    struct body *body = walk->body;
    struct body_part *part = body->parts;

    while (part < body->parts + body->part_count &&
           (part->module->file != to.module->file || !routine_contains(&part->routine, to.address)))
        part++;
    if (part == body->parts + body->part_count) {
        int err = body->part_count < MOST_PARTS
                      ? routine_open(&part->routine, to.module->file, to.address)
                      : -ENOENT;
        if (err)
            return err;
        part->module = to.module;
        body->part_count++;
        walk->grew = true;
    }

    const struct step *step = routine_step(&part->routine, to.address);
    if (!step)
        return -ENOENT;
    if (!reached || step->reached)
        return 0;
    walk->grew = true;
    return routine_enter(&part->routine, to.address, frame);
}

static int add_gap(struct walk *walk, const struct departure *from, const char *why)
{
    struct body_gap *gap = array_push(walk->body->gaps, walk->body->gap_count);
    const struct x86_instruction *instruction = &from->step->instruction;
    size_t available;

    if (!gap)
        return error_no_memory();
    *gap = (struct body_gap){from->part, *instruction, from->step->frame.sp, why,
                             instruction->flow == X86_BRANCH};
    if (!gap->conditional)
        return 0;

    /* A branch also runs when it is not taken. */
    const uint8_t *bytes = elf_file_bytes(from->part->module->file, instruction->value, &available);
    if (!bytes || !x86_decode(bytes, available, instruction->value, &gap->instruction))
        gap->instruction.probing = X86_UNPROBEABLE;
    return 0;
}

static bool is_tail_call(const struct walk *walk, const struct departure *from,
                         struct code_address to)
{
    const struct symbol *symbol = elf_file_function_at(to.module->file, to.address);

    if (from->frame.sp != 0 || routine_contains(&walk->body->parts[0].routine, to.address))
        return false;
    /* Compilers branch to a cold part, and seldom to another function. */
    return symbol ? !routine_name_is_cold(symbol->name) : from->step->instruction.flow == X86_JUMP;
}

static int add_recursion(struct body *body, const struct departure *from)
{
    struct body_gap *jump = array_push(body->recursions, body->recursion_count);

    if (!jump)
        return error_no_memory();
    *jump = (struct body_gap){from->part, from->step->instruction, .sp = from->step->frame.sp};
    return 0;
}

static int depart(struct walk *walk, const struct departure *from, struct code_address to)
{
    if (to.module->file == walk->entry.module->file && to.address == walk->entry.address)
        return add_recursion(walk->body, from);
    if (!walk->follows_tail_calls && is_tail_call(walk, from, to))
        return add_gap(walk, from, "a tail call");

    int err = walk_to(walk, to, from->step->reached, from->frame);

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
static bool frame_is_gone(const struct routine *routine, const struct step *jump)
{
    if (jump->reached)
        return jump->frame.sp == 0;
    for (const struct step *step = jump; step > routine->steps && jump - step < LONGEST_EPILOGUE;) {
        const struct x86_instruction *instruction = &(--step)->instruction;

        if (instruction->flow != X86_NEXT)
            break;
        if (instruction->effect == X86_POP || instruction->effect == X86_LEAVE ||
            x86_writes(instruction, CPU_SP))
            return true;
    }
    return false;
}

/* A return to an address that was just put on the stack is a jump: retpolines do that. */
static bool returns_elsewhere(const struct routine *routine, const struct step *step)
{
    if (step == routine->steps || step->targeted)
        return false;

    const struct x86_instruction *before = &step[-1].instruction;
    return before->effect == X86_PUSH ||
           (before->memory.written && before->memory.base == CPU_SP &&
            before->memory.index == X86_NO_REGISTER && before->memory.offset == 0);
}

bool body_returns_at(const struct body_part *part, const struct step *step)
{
    return step->instruction.flow == X86_RETURN && body_is_code(part, step) &&
           step->instruction.probing != X86_UNPROBEABLE && !returns_elsewhere(&part->routine, step);
}

/* In a routine that holds data, only what is reached is known to be code. */
static bool loses_track(const struct routine *routine, const struct step *step)
{
    const struct x86_instruction *instruction = &step->instruction;
    bool runs_on = instruction->flow != X86_JUMP && instruction->flow != X86_RETURN &&
                   instruction->flow != X86_STOP;
    uint64_t next = x86_next(instruction);

    return instruction->effect == X86_STRANGE || step->switches ||
           (runs_on && next < routine->end && !routine_step(routine, next)) ||
           (x86_jumps_directly(instruction) && routine_contains(routine, instruction->value) &&
            !routine_step(routine, instruction->value));
}

static int add_blind_gap(struct walk *walk, const struct departure *from, const char *why)
{
    int err = add_gap(walk, from, why);

    if (!err)
        walk->body->gaps[walk->body->gap_count - 1].instruction.probing = X86_UNPROBEABLE;
    return err;
}

static int walk_cold_cases(struct walk *walk, const struct routine *routine,
                           const struct departure *from)
{
    for (size_t i = 0; i < routine->cold_case_count; i++) {
        struct code_address to = {from->part->module, routine->cold_cases[i]};
        int err = walk_to(walk, to, from->step->reached, from->frame);

        if (err && err != -ENOENT) /* what follows a table can look like one more entry */
            return err;
    }
    return 0;
}

static int walk_step(struct walk *walk, const struct body_part *part, const struct step *step)
{
    const struct routine *routine = &part->routine;
    const struct x86_instruction *instruction = &step->instruction;
    struct departure from = {part, step, step_frame_after(step)};

    if (!routine->sound && loses_track(routine, step))
        return add_blind_gap(walk, &from, "code that cannot be decoded");
    if (instruction->flow == X86_RETURN && !body_returns_at(part, step))
        return add_blind_gap(walk, &from, "a return that cannot be probed or goes elsewhere");
    if (step->switches)
        return walk_cold_cases(walk, routine, &from);
    if ((instruction->flow != X86_JUMP && instruction->flow != X86_BRANCH) ||
        (!instruction->indirect && routine_contains(routine, instruction->value)))
        return 0;

    const struct relocation *slot = linkage_slot(part->module->file, instruction);
    if (slot)
        return depart_through_slot(walk, &from, slot);
    if (!instruction->indirect)
        return depart(walk, &from, (struct code_address){part->module, instruction->value});
    return frame_is_gone(routine, step) ? add_gap(walk, &from, "a jump through a pointer") : 0;
}

/* Hand-written code may run on through padding into the next function. */
static int walk_past_end(struct walk *walk, const struct body_part *part, const struct step *last)
{
    struct departure from = {part, last, step_frame_after(last)};
    struct x86_instruction padding;
    uint64_t address = part->routine.end, start, end;
    struct elf_file *file = part->module->file;
    size_t available;

    for (; !routine_bounds(file, address, &start, &end); address = x86_next(&padding)) {
        const uint8_t *bytes = elf_file_bytes(file, address, &available);

        if (!bytes || !x86_decode(bytes, available, address, &padding) ||
            padding.effect != X86_NOTHING)
            break;
    }

    int err = walk_to(walk, (struct code_address){part->module, address}, true, from.frame);
    return err == -ENOENT ? add_blind_gap(walk, &from, "code past its own end") : err;
}

static int walk_part(struct walk *walk, const struct body_part *part)
{
    const struct step *last = routine_open_end(&part->routine);
    int err = 0;

    for (size_t i = 0; !err && i < part->routine.count; i++) {
        if (body_is_code(part, &part->routine.steps[i]))
            err = walk_step(walk, part, &part->routine.steps[i]);
    }
    return !err && last && last->reached && part->routine.sound ? walk_past_end(walk, part, last)
                                                                : err;
}

static int walk_body(struct walk walk)
{
    struct body *body = walk.body;

    /* Allocated in full, so that a part stays where it is while others are added. */
    *body = (struct body){.parts = calloc(MOST_PARTS, sizeof(*body->parts))};
    if (!body->parts)
        return error_no_memory();

    /* A cold part can jump back to code that nothing else reaches, so go on until nothing is new.
     */
    int err = walk_to(&walk, walk.entry, true, FRAME_AT_ENTRY);
    while (!err && walk.grew) {
        walk.grew = false;
        body->gap_count = body->recursion_count = 0;
        for (size_t i = 0; !err && i < body->part_count; i++)
            err = walk_part(&walk, &body->parts[i]);
    }
    if (err)
        body_close(body);
    return err;
}

int body_open(struct body *body, struct space *space, struct code_address function)
{
    return walk_body((struct walk){body, space, function, .follows_tail_calls = true});
}

int body_open_own(struct body *body, struct code_address function)
{
    return walk_body((struct walk){.body = body, .entry = function});
}

void body_close(struct body *body)
{
    for (size_t i = 0; i < body->part_count; i++)
        routine_close(&body->parts[i].routine);
    free(body->parts);
    free(body->gaps);
    free(body->recursions);
    *body = (struct body){0};
}
