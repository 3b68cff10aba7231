/*
 * Below the saved frame pointer, a JavaScript frame holds its context and its function. Any other
 * frame holds a number there, which gives its type.
 *
 * A sample can also land where bp is still the caller's: in a prologue or an epilogue, or in one of
 * the many builtins that set up no frame. Then the return address is among the first words of the
 * stack, and is the one that leads into compiled code.
 */
#include "symbolize/node/x86_frames.h"

#include "compat/util/text.h"

/* Offsets from the frame pointer. */
enum {
    FRAME_CONTEXT_OR_TYPE = -8,
    FRAME_FUNCTION = -16,
    FRAME_BYTECODES = -32,
    FRAME_BYTECODE_OFFSET = -40,
};

#define MAX_WORDS_WITHOUT_FRAME 24

struct walk {
    struct v8_codes *codes;
    const struct stack_copy *copy;
    struct stack *stack;
    uint64_t ip, sp, fp;
    const struct registers *live; /* if the frame was interrupted */
};

static uint64_t frame_word(const struct walk *walk, int offset)
{
    uint64_t word;

    return walk->fp + offset >= walk->sp && stack_copy_word(walk->copy, walk->fp + offset, &word)
               ? word
               : 0;
}

/* The SharedFunctionInfo of the frame at fp, or 0 if that is no JavaScript frame. */
static uint64_t frame_function(const struct walk *walk)
{
    const struct v8_heap *heap = &walk->codes->functions.heap;

    if (!v8_is_object(frame_word(walk, FRAME_CONTEXT_OR_TYPE)))
        return 0;
    return v8_field(heap, frame_word(walk, FRAME_FUNCTION), heap->release->function_shared);
}

static bool push(const struct walk *walk, struct frame frame)
{
    frame.address = walk->ip;
    frame.stack_pointer = walk->sp;
    return stack_push(walk->stack, &frame);
}

static bool push_mark(const struct walk *walk, const char *name)
{
    return push(walk, (struct frame){.kind = FRAME_SCRIPT, .name = text_format("%s", name)});
}

static bool push_optimised(const struct walk *walk, const struct v8_code *code)
{
    for (size_t i = 0; i < code->depth; i++) {
        if (!push(walk, code->frames[i]))
            return false;
    }
    return true;
}

/*
 * The offset counts from the array's tagged address. The frame has it as of the last call, and a
 * running bytecode's handler keeps the array in r12 and the offset in r9.
 */
static int32_t interpreted_source(const struct walk *walk)
{
    struct v8_functions *functions = &walk->codes->functions;
    uint64_t bytecodes = frame_word(walk, FRAME_BYTECODES),
             saved = frame_word(walk, FRAME_BYTECODE_OFFSET);
    int64_t first = functions->heap.release->bytecode_data - 1, offset = v8_integer(saved) - first;

    if (v8_is_object(saved))
        return -1;
    if (walk->live && walk->live->value[CPU_R12] == bytecodes &&
        walk->live->value[CPU_R9] - first <
            (uint32_t)v8_integer(v8_field(&functions->heap, bytecodes, V8_ARRAY_LENGTH)))
        offset = (int64_t)walk->live->value[CPU_R9] - first;
    return v8_bytecode_source(functions, bytecodes, offset);
}

/* code is NULL if the frame's place in compiled code is not known. */
static bool push_frame(const struct walk *walk, const struct v8_code *code)
{
    const struct v8_release *release = walk->codes->functions.heap.release;
    uint64_t type = frame_word(walk, FRAME_CONTEXT_OR_TYPE);
    struct frame frame = {0};

    if (code && code->kind == V8_CODE_OPTIMISED)
        return push_optimised(walk, code);
    if (code && code->kind == V8_CODE_REGEXP)
        return push_mark(walk, "[regular expression]");
    if (!v8_is_object(type))
        return type != (uint64_t)release->wasm_frame << 1 || push_mark(walk, "[WebAssembly]");

    int32_t source =
        code && code->kind == V8_CODE_BASELINE ? code->source_offset : interpreted_source(walk);
    if (v8_function_frame(&walk->codes->functions, frame_function(walk), source, &frame))
        return push(walk, frame);
    /* A frame that is still being built has no function yet. */
    return !frame_word(walk, FRAME_FUNCTION) || push_mark(walk, "[unknown]");
}

/* The code that runs in the frame at fp, and that has called code without a frame; or NULL. */
static const struct v8_code *find_calling_code(const struct walk *walk, uint64_t function)
{
    uint64_t word;

    for (uint64_t at = walk->sp;
         at < walk->fp && at < walk->sp + MAX_WORDS_WITHOUT_FRAME * (uint64_t)V8_WORD &&
         stack_copy_word(walk->copy, at, &word);
         at += V8_WORD) {
        if (!v8_may_be_code(walk->codes, word))
            continue;

        const struct v8_code *code = v8_code_at(walk->codes, word, true);
        if (code->kind == V8_CODE_BASELINE || (code->shared && code->shared == function))
            return code;
    }
    return NULL;
}

static bool push_interrupted(const struct walk *walk, const struct v8_code *code)
{
    uint64_t function = frame_function(walk);

    if (!function || (code && code->kind && (!code->shared || code->shared == function)))
        return push_frame(walk, code);
    if (code && !push_optimised(walk, code))
        return false;
    return push_frame(walk, find_calling_code(walk, function));
}

enum frame_step v8_leave_frame(struct v8_codes *codes, const struct stack_copy *copy, bool builtin,
                               bool interrupted, struct registers *registers, struct stack *stack)
{
    const struct walk walk = {codes,
                              copy,
                              stack,
                              registers->value[CPU_IP],
                              registers->value[CPU_SP],
                              registers->value[CPU_BP],
                              interrupted ? registers : NULL};
    const struct frame_rule rule = frame_rule_of_frame_pointer();

    if (walk.fp < walk.sp || walk.fp % V8_WORD)
        return STEP_FAILED;

    const struct v8_code *code = builtin ? NULL : v8_code_at(codes, walk.ip, !interrupted);
    if (!(interrupted ? push_interrupted(&walk, code) : push_frame(&walk, code)))
        return STEP_FAILED;
    return frame_rule_apply(&rule, copy, registers);
}
