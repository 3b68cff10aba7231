#include "symbolize/x86/disassembly.h"

#include "compat/util/array.h"
#include "compat/util/error.h"

/* Bounds come from an untrusted file, and each instruction takes 64 bytes here. */
#define LARGEST_ROUTINE (2 << 20)

bool routine_name_is_cold(const char *name)
{
    const char *suffix = strstr(name, ".cold");

    if (!suffix)
        return false;
    suffix += strlen(".cold");
    return suffix[strspn(suffix, ".0123456789")] == '\0' && (*suffix == '\0' || *suffix == '.');
}

bool routine_bounds(struct elf_file *file, uint64_t address, uint64_t *start, uint64_t *end)
{
    const struct symbol *symbol = elf_file_function_at(file, address);
    uint64_t size;

    if (symbol && address - symbol->address < symbol->size) {
        *start = symbol->address;
        size = symbol->size;
    } else if (elf_file_frame_range(file, address, start, &size) < 0) {
        return false;
    }
    *end = *start + size;
    return address >= *start && address < *end;
}

struct step *routine_step(const struct routine *routine, uint64_t address)
{
    size_t low = 0, high = routine->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        struct step *step = &routine->steps[middle];

        if (step->instruction.address == address)
            return step;
        if (step->instruction.address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

static int decode_all(struct routine *routine, const uint8_t *bytes, size_t size)
{
    struct x86_instruction instruction;
    size_t at = 0;

    while (at < size && x86_decode(bytes + at, size - at, routine->start + at, &instruction)) {
        struct step *step = array_push(routine->steps, routine->count);

        if (!step)
            return error_no_memory();
        step->instruction = instruction;
        step->frame = (struct frame){FRAME_UNKNOWN, FRAME_UNKNOWN};
        routine->jumps_indirectly |= x86_jumps_indirectly(&instruction);
        at += instruction.length;
    }
    routine->sound = routine->start + at == routine->end;
    return 0;
}

/* Old C libraries jump over a lock prefix while they have only one thread. */
static bool skips_lock(const struct routine *routine, const uint8_t *bytes, uint64_t target)
{
    return routine_step(routine, target - 1) && bytes[target - 1 - routine->start] == 0xf0;
}

/* An address inside the routine can be a label only if some jump could go to it. */
static bool refers_to_data(const struct routine *routine, const struct x86_memory *memory)
{
    if (!memory->present || memory->thread_local || !routine_contains(routine, memory->offset) ||
        (memory->base != CPU_IP && memory->base != X86_NO_REGISTER))
        return false;
    if (memory->accessed)
        return true;
    return memory->base == CPU_IP && (uint64_t)memory->offset != routine->start &&
           !routine->jumps_indirectly;
}

static void mark_targets(struct routine *routine, const uint8_t *bytes)
{
    for (size_t i = 0; i < routine->count; i++) {
        const struct x86_instruction *instruction = &routine->steps[i].instruction;
        const struct x86_memory *memory = &instruction->memory;
        uint64_t target = instruction->value;
        bool calls_inward =
            instruction->flow == X86_CALL && !instruction->indirect && target != routine->start;
        bool may_be_label = instruction->effect == X86_CONSTANT && target != routine->start;
        bool names_itself =
            memory->present && memory->base == CPU_IP && routine_contains(routine, memory->offset);

        if (instruction->effect == X86_STRANGE || refers_to_data(routine, memory))
            routine->sound = false;
        if (names_itself && (uint64_t)memory->offset != routine->start)
            target = memory->offset;
        else if (!x86_jumps_directly(instruction) && !calls_inward && !may_be_label)
            continue;
        if (!routine_contains(routine, target))
            continue;

        struct step *step = routine_step(routine, target);
        if (step)
            step->targeted = true;
        else if (!may_be_label && !skips_lock(routine, bytes, target))
            routine->sound = false;
    }
}

int routine_open(struct routine *routine, struct elf_file *file, uint64_t address)
{
    size_t available;

    *routine = (struct routine){0};
    if (!routine_bounds(file, address, &routine->start, &routine->end))
        return -ENOENT;

    const uint8_t *bytes = elf_file_bytes(file, routine->start, &available);
    uint64_t size = routine->end - routine->start;
    if (!bytes || size > available || size > LARGEST_ROUTINE)
        return -ENOENT;

    int err = decode_all(routine, bytes, size);
    if (!err) {
        mark_targets(routine, bytes);
        err = routine_read_tables(routine, file);
    }
    if (err)
        routine_close(routine);
    return err;
}

void routine_close(struct routine *routine)
{
    free(routine->steps);
    free(routine->cold_cases);
    *routine = (struct routine){0};
}

static int32_t moved(int32_t offset, int64_t distance)
{
    const int64_t largest_frame = 1 << 30;

    if (offset == FRAME_UNKNOWN || distance < -largest_frame || distance > largest_frame ||
        llabs(offset + distance) > largest_frame)
        return FRAME_UNKNOWN;
    return offset + distance;
}

static int32_t frame_register(struct frame frame, uint8_t which)
{
    return which == CPU_SP ? frame.sp : which == CPU_BP ? frame.bp : FRAME_UNKNOWN;
}

int32_t step_stack_offset(const struct step *step)
{
    const struct x86_memory *memory = &step->instruction.memory;

    if (!memory->present || memory->thread_local || memory->index != X86_NO_REGISTER)
        return FRAME_UNKNOWN;
    return moved(frame_register(step->frame, memory->base), memory->offset);
}

struct frame step_frame_after(const struct step *step)
{
    const struct x86_instruction *instruction = &step->instruction;
    struct frame frame = step->frame;
    int32_t result = FRAME_UNKNOWN;

    if (instruction->effect == X86_LEAVE)
        return (struct frame){moved(frame.bp, X86_WORD), FRAME_UNKNOWN};
    if (instruction->effect == X86_PUSH || instruction->effect == X86_POP)
        frame.sp = moved(frame.sp, instruction->effect == X86_PUSH ? -X86_WORD : X86_WORD);
    if (instruction->effect == X86_COPY)
        result = moved(frame_register(frame, instruction->source), instruction->value);
    if (x86_writes(instruction, CPU_SP))
        frame.sp = result;
    if (x86_writes(instruction, CPU_BP))
        frame.bp = result;
    return frame;
}

/*
 * The instructions whose successors are still to be visited. What follows a call waits for all
 * else, since the callee may never return and the next instruction may belong to another path.
 */
struct flood {
    struct routine *routine;
    struct step **pending, **calls;
    size_t pending_count, call_count;
    bool tables_entered;
};

static void reach(struct flood *flood, struct step *step, struct frame frame, bool certain)
{
    if (!step)
        return;
    if (!step->reached) {
        step->reached = true;
        step->frame = frame;
        flood->pending[flood->pending_count++] = step;
    } else if (certain && step->frame.sp != frame.sp && step->frame.bp == FRAME_UNKNOWN) {
        flood->routine->irregular = true;
    }
}

static void visit(struct flood *flood, struct step *step)
{
    struct routine *routine = flood->routine;
    const struct x86_instruction *instruction = &step->instruction;
    struct frame after = step_frame_after(step);

    if (x86_jumps_directly(instruction))
        reach(flood, routine_step(routine, instruction->value), after, true);
    if (step->switches && !flood->tables_entered) {
        flood->tables_entered = true;
        for (size_t i = 0; i < routine->count; i++) {
            if (routine->steps[i].in_table)
                reach(flood, &routine->steps[i], after, false);
        }
    }
    if (step + 1 == routine->steps + routine->count)
        return;
    if (instruction->flow == X86_CALL)
        flood->calls[flood->call_count++] = step;
    else if (instruction->flow == X86_NEXT || instruction->flow == X86_BRANCH)
        reach(flood, step + 1, after, instruction->effect != X86_NOTHING);
}

int routine_enter(struct routine *routine, uint64_t address, struct frame frame)
{
    struct flood flood = {.routine = routine};

    flood.pending = calloc(2 * routine->count + 1, sizeof(struct step *));
    if (!flood.pending)
        return error_no_memory();
    flood.calls = flood.pending + routine->count;

    reach(&flood, routine_step(routine, address), frame, frame.sp != FRAME_UNKNOWN);
    for (size_t call = 0; flood.pending_count || call < flood.call_count;) {
        if (flood.pending_count) {
            visit(&flood, flood.pending[--flood.pending_count]);
        } else {
            reach(&flood, flood.calls[call] + 1, flood.calls[call]->frame, false);
            call++;
        }
    }
    free(flood.pending);
    return 0;
}

const struct step *routine_open_end(const struct routine *routine)
{
    for (size_t i = routine->count; i-- > 0;) {
        const struct x86_instruction *instruction = &routine->steps[i].instruction;

        if (instruction->effect == X86_NOTHING)
            continue;
        /* A function that ends in a call or a system call expects no return from it. */
        bool runs_on = instruction->flow == X86_BRANCH ||
                       (instruction->flow == X86_NEXT && instruction->effect != X86_SYSCALL);
        return runs_on ? &routine->steps[i] : NULL;
    }
    return NULL;
}
