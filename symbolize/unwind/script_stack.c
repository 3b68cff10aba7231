#include "symbolize/unwind/script_stack.h"

#include "compat/util/text.h"

static bool range_holds(const struct code_range *range, uint64_t address)
{
    return address - range->start < range->size;
}

static bool loop_holds(const struct eval_loop *loop, uint64_t address)
{
    for (size_t i = 0; i < loop->count; i++) {
        if (range_holds(&loop->parts[i], address))
            return true;
    }
    return false;
}

/*
 * The target of the next x86 jump with a 32-bit displacement (e9, or 0f 80 to 0f 8f) from *offset
 * on, or 0. Bytes inside other instructions can look like one too.
 */
static uint64_t next_x86_jump(struct elf_file *file, const struct code_range *range, size_t *offset)
{
    size_t size;
    const uint8_t *code = elf_file_bytes(file, range->start, &size);
    int32_t displacement;

    while (code &&
           *offset + 1 + sizeof(displacement) <= (size < range->size ? size : range->size)) {
        size_t at = (*offset)++;

        if (code[at] == 0xe9 || (at && code[at - 1] == 0x0f && (code[at] & 0xf0) == 0x80)) {
            memcpy(&displacement, code + at + 1, sizeof(displacement));
            return range->start + at + 1 + sizeof(displacement) + displacement;
        }
    }
    return 0;
}

static bool jumps_into(struct elf_file *file, const struct code_range *from,
                       const struct code_range *to)
{
    size_t offset = 0;

    for (uint64_t target; (target = next_x86_jump(file, from, &offset));) {
        if (target != to->start && range_holds(to, target))
            return true;
    }
    return false;
}

/* A stripped file does not name a cold part, but the function jumps there and it jumps back. */
bool eval_loop_find(struct elf_file *file, uint64_t address, struct eval_loop *loop)
{
    struct code_range *hot = &loop->parts[0], part;
    size_t offset = 0;

    loop->count = !elf_file_frame_range(file, address, &hot->start, &hot->size);
    if (!loop->count)
        return false;
    for (uint64_t target; (target = next_x86_jump(file, hot, &offset));) {
        if (loop->count < EVAL_LOOP_MAX_PARTS && !loop_holds(loop, target) &&
            elf_file_is_code(file, target) &&
            !elf_file_frame_range(file, target, &part.start, &part.size) &&
            jumps_into(file, &part, hot))
            loop->parts[loop->count++] = part;
    }
    return true;
}

/* Functions that were inlined share an address and a stack pointer; the last one holds them. */
static bool is_loop(const struct eval_loop *loop, const struct module *interpreter,
                    const struct stack *stack, size_t index)
{
    const struct frame *frame = &stack->frames[index];

    return loop_holds(loop, frame->address - interpreter->bias) &&
           !(index + 1 < stack->depth && frame[1].address == frame->address &&
             frame[1].stack_pointer == frame->stack_pointer);
}

bool eval_loop_is_on(const struct eval_loop *loop, const struct module *interpreter,
                     const struct stack *stack)
{
    for (size_t i = 0; i < stack->depth; i++) {
        if (is_loop(loop, interpreter, stack, i))
            return true;
    }
    return false;
}

struct merger {
    const struct script_stack *script;
    const struct stack *machine;
    size_t loop_count;
    size_t loops[STACK_MAX_FRAMES];  /* indexes of machine frames */
    size_t places[STACK_MAX_FRAMES]; /* for each script frame, the machine frame that follows it */
};

/* The last frame of a run, which is the frames of one evaluation loop. */
static bool ends_run(const struct script_stack *script, size_t index)
{
    return script->frames[index].is_entry || index + 1 == script->depth;
}

/*
 * Runs pair with loops from the outermost end if both stacks have it, because the innermost loop
 * may have no frame yet, and a thread that was read live has moved on at that end.
 */
static ptrdiff_t first_loop(const struct merger *merger)
{
    const struct script_stack *script = merger->script;
    ptrdiff_t runs = 0;

    for (size_t i = 0; i < script->depth; i++) {
        if (script->frames[i].is_on_other_stack)
            return 0;
        runs += ends_run(script, i);
    }
    return script->truncated || merger->machine->truncated ? 0
                                                           : (ptrdiff_t)merger->loop_count - runs;
}

/* The first loop, from this one outwards, whose frame does not end below the address. */
static ptrdiff_t loop_at(const struct merger *merger, size_t first, uint64_t address)
{
    const struct stack *machine = merger->machine;

    while (first < merger->loop_count && merger->loops[first] + 1 < machine->depth &&
           machine->frames[merger->loops[first] + 1].stack_pointer <= address)
        first++;
    return (ptrdiff_t)first;
}

static void place_frames(struct merger *merger)
{
    const struct script_stack *script = merger->script;
    ptrdiff_t next = first_loop(merger);
    size_t placed = 0, loop = 0;

    for (size_t i = 0; i < script->depth; i++) {
        const struct script_frame *frame = &script->frames[i];

        if (!ends_run(script, i))
            continue;
        if (frame->is_on_other_stack)
            next = (ptrdiff_t)merger->loop_count;
        else if (frame->stack_address)
            next = loop_at(merger, loop, frame->stack_address);
        loop = next > 0 ? next : 0;
        next++;
        while (placed <= i)
            merger->places[placed++] =
                loop < merger->loop_count ? merger->loops[loop] : merger->machine->depth;
    }
}

static size_t count_named(const struct script_stack *script)
{
    size_t count = 0;

    for (size_t i = 0; i < script->depth; i++)
        count += script->frames[i].name != NULL;
    return count;
}

/* Where there is no room for all, the interpreter's frames give way. */
static void interleave(const struct merger *merger, const struct module *interpreter,
                       struct stack *stack)
{
    const struct script_stack *script = merger->script;
    const struct stack *machine = merger->machine;
    bool has_room = machine->depth + count_named(script) < STACK_MAX_FRAMES;
    size_t next = 0;

    stack_clear(stack);
    for (size_t i = 0; i <= machine->depth; i++) {
        if (i == machine->depth && machine->truncated && !script->truncated && has_room)
            stack_push_name(stack, FRAME_INTERPRETER, text_format("[truncated]"));
        for (; next < script->depth && merger->places[next] <= i; next++) {
            const struct script_frame *frame = &script->frames[next];

            if (frame->name)
                stack_push(stack, &(struct frame){.kind = FRAME_SCRIPT,
                                                  .name = frame->name,
                                                  .file = frame->file,
                                                  .line = frame->line});
        }
        /* What lies beyond the last script frame is not its caller. */
        if (i == machine->depth || (script->truncated && next == script->depth))
            break;

        struct frame frame = machine->frames[i];
        if (frame.kind == FRAME_NATIVE &&
            elf_file_is_code(interpreter->file, frame.address - interpreter->bias))
            frame.kind = FRAME_INTERPRETER;
        if (has_room || frame.kind != FRAME_INTERPRETER)
            stack_push(stack, &frame);
    }
    stack->truncated |= script->truncated;
}

void script_stack_merge(const struct script_stack *script, const struct eval_loop *loop,
                        const struct module *interpreter, struct stack *stack)
{
    static struct stack machine;
    static struct merger merger = {.machine = &machine};

    if (!count_named(script))
        return;
    stack_copy_frames(&machine, stack);
    merger.script = script;
    merger.loop_count = 0;
    for (size_t i = 0; i < machine.depth; i++) {
        if (is_loop(loop, interpreter, &machine, i))
            merger.loops[merger.loop_count++] = i;
    }
    place_frames(&merger);
    interleave(&merger, interpreter, stack);
}
