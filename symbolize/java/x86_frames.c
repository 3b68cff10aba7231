/* Walks HotSpot's x86-64 frames in a copied stack. Compiled code needs no frame pointer. */
#include <errno.h>

#include "compat/util/array.h"
#include "symbolize/java/hotspot_vm.h"
#include "symbolize/x86/decode.h"

/* Words of an interpreted frame, from its frame pointer. */
#define INTERPRETER_CALLER_SP (-1)
#define INTERPRETER_METHOD (-3)
#define INTERPRETER_BYTECODE (-8) /* Java 8 has one word less before it */

/* How far up the stack the return address is looked for, where code has no frame. */
#define MAX_WORDS_WITHOUT_FRAME 48
#define MAX_EPILOGUE_INSTRUCTIONS 5

/* Where the stub through which native code calls Java has saved that code's registers. */
static const struct {
    enum cpu_register name;
    int word;
} CALL_STUB_SAVES[] = {{CPU_BX, -7}, {CPU_R12, -8}, {CPU_R13, -9}, {CPU_R14, -10}, {CPU_R15, -11}};

struct walk {
    struct hotspot *jvm;
    const struct stack_copy *copy;
    struct stack *stack;
    uint64_t pc, sp, fp;
    /* sp as the frame's own code left it, before an interpreted callee made room for its locals. */
    uint64_t own_sp;
};

static bool frame_word(const struct walk *walk, int index, uint64_t *word)
{
    return stack_copy_word(walk->copy, walk->fp + (int64_t)index * 8, word);
}

static bool push_method(struct walk *walk, struct hotspot_place place)
{
    struct frame frame = {.kind = FRAME_MANAGED,
                          .address = walk->pc,
                          .stack_pointer = walk->sp,
                          .name = place.name,
                          .file = place.file,
                          .line = place.line};

    return stack_push(walk->stack, &frame);
}

/* Every kind of frame begins with the return address and the caller's bp. */
static bool return_to_caller(struct walk *walk, uint64_t caller_sp)
{
    if (caller_sp <= walk->sp || !stack_copy_word(walk->copy, caller_sp - 8, &walk->pc) ||
        !stack_copy_word(walk->copy, caller_sp - 16, &walk->fp))
        return false;
    walk->sp = walk->own_sp = caller_sp;
    return true;
}

static bool step_interpreted(struct walk *walk)
{
    int bytecode_word = INTERPRETER_BYTECODE + (walk->jvm->version == HOTSPOT_OLDEST_VERSION);
    uint64_t method, bytecode, caller_own_sp;

    if (walk->fp < walk->sp - (int64_t)bytecode_word * X86_WORD ||
        !frame_word(walk, INTERPRETER_METHOD, &method) ||
        !frame_word(walk, bytecode_word, &bytecode) ||
        !frame_word(walk, INTERPRETER_CALLER_SP, &caller_own_sp) ||
        !push_method(walk, hotspot_place_at(walk->jvm, method, bytecode)) ||
        !return_to_caller(walk, walk->fp + 16))
        return false;
    walk->own_sp = caller_own_sp;
    return true;
}

/* A frame that awaits deoptimization returns to a handler, and keeps its true address inside. */
static const struct hotspot_code *find_code(struct walk *walk)
{
    const struct hotspot_code *code = hotspot_code_at(walk->jvm, walk->pc);
    uint64_t original;

    if (!code || !code->deoptimized ||
        !stack_copy_word(walk->copy, walk->own_sp + code->original_pc_offset, &original))
        return code;

    uint64_t nmethod = code->nmethod;
    code = hotspot_code_at(walk->jvm, original);
    return code && code->nmethod == nmethod ? code : hotspot_code_at(walk->jvm, walk->pc);
}

/* Stubs add no name: they are the JVM's glue between a method and the runtime. */
static bool step_compiled(struct walk *walk)
{
    const struct hotspot_code *code = find_code(walk);

    if (!code) {
        push_method(walk, (struct hotspot_place){.name = hotspot_unknown_method(walk->jvm)});
        return false;
    }
    for (size_t i = 0; i < code->depth; i++) {
        if (!push_method(walk, code->places[i]))
            return false;
    }
    return return_to_caller(walk,
                            code->frame_size ? walk->own_sp + code->frame_size : walk->fp + 16);
}

static bool leave_java(struct walk *walk, struct registers *frame)
{
    for (size_t i = 0; i < ARRAY_SIZE(CALL_STUB_SAVES); i++) {
        uint64_t saved;

        if (!frame_word(walk, CALL_STUB_SAVES[i].word, &saved))
            return false;
        frame->value[CALL_STUB_SAVES[i].name] = saved;
    }
    if (!return_to_caller(walk, walk->fp + 16))
        return false;
    frame->value[CPU_IP] = walk->pc;
    frame->value[CPU_SP] = walk->sp;
    frame->value[CPU_BP] = walk->fp;
    return true;
}

/* Beyond it, a resumed virtual thread's frames are still in the heap. */
static bool is_return_barrier(struct hotspot *jvm, uint64_t pc)
{
    if (!jvm->return_barrier) {
        uint64_t barrier = hotspot_read_variable(jvm, "_ZN12StubRoutines19_cont_returnBarrierE", 8);

        jvm->return_barrier = barrier ? barrier : HOTSPOT_MISSING;
    }
    return pc == jvm->return_barrier;
}

static bool is_interpreted(const struct walk *walk)
{
    return walk->pc >= walk->jvm->interpreter_low && walk->pc < walk->jvm->interpreter_high;
}

/* True if the walk has reached the native code that called Java. */
static bool walk_out(struct walk walk, struct registers *frame)
{
    struct hotspot *jvm = walk.jvm;

    while (hotspot_contains(jvm, walk.pc) && !is_return_barrier(jvm, walk.pc)) {
        if (walk.pc == jvm->call_stub_return)
            return leave_java(&walk, frame);
        if (!(is_interpreted(&walk) ? step_interpreted(&walk) : step_compiled(&walk)))
            break;
    }
    return false;
}

/* A trial that fails leaves no trace. */
static bool try_walk(struct walk walk, struct registers *frame)
{
    size_t depth = walk.stack->depth;
    uint64_t unnamed = walk.jvm->unnamed;

    if (walk_out(walk, frame) && unnamed == walk.jvm->unnamed)
        return true;
    walk.stack->depth = depth;
    walk.stack->truncated = false;
    walk.jvm->unnamed = unnamed;
    return false;
}

/*
 * Stubs, prologues and epilogues have pushed only a few words since the call. So the return address
 * is the first word from which the walk gets out of Java. The caller's bp is still in its register,
 * or was pushed just after.
 */
static bool search_for_caller(const struct walk *start, struct registers *frame)
{
    struct walk walk = *start;

    for (int i = 0; i < MAX_WORDS_WITHOUT_FRAME && stack_copy_word(walk.copy, walk.sp, &walk.pc);
         i++) {
        walk.sp = walk.own_sp = walk.sp + X86_WORD;
        walk.fp = start->fp;
        if (!hotspot_contains(walk.jvm, walk.pc))
            continue;
        if (try_walk(walk, frame) ||
            (i && stack_copy_word(walk.copy, walk.sp - 2ULL * X86_WORD, &walk.fp) &&
             try_walk(walk, frame)))
            return true;
    }
    return false;
}

/*
 * While the interpreter builds a frame or an adapter moves arguments, the return address is in ax
 * or on the stack, and r13 has the caller's stack pointer.
 */
static bool resume_at_caller(struct walk walk, struct registers *frame)
{
    const unsigned long long *value = frame->value;
    uint64_t saved_fp = 0, pushed_pc = 0, fp = walk.fp;

    frame_word(&walk, 0, &saved_fp);
    frame_word(&walk, 1, &pushed_pc);

    struct {
        uint64_t pc, fp;
    } callers[] = {{pushed_pc, saved_fp}, {value[CPU_AX], fp}, {0, fp}};
    stack_copy_word(walk.copy, walk.sp, &callers[2].pc);
    walk.own_sp = value[CPU_R13];
    for (size_t i = 0; i < ARRAY_SIZE(callers); i++) {
        walk.pc = callers[i].pc;
        walk.fp = callers[i].fp;
        if (try_walk(walk, frame))
            return true;
    }
    return false;
}

static bool walk_interrupted(struct walk walk, struct registers *frame)
{
    if (is_interpreted(&walk))
        return try_walk(walk, frame) || resume_at_caller(walk, frame) ||
               search_for_caller(&walk, frame);

    const struct hotspot_code *code = hotspot_code_at(walk.jvm, walk.pc);
    struct hotspot_place method =
        code && code->depth ? code->places[code->depth - 1] : (struct hotspot_place){0};
    bool has_frame = code && code->nmethod && !code->lacks_frame;
    size_t depth = walk.stack->depth;

    if (has_frame && try_walk(walk, frame))
        return true;
    if ((!method.name || push_method(&walk, method)) && search_for_caller(&walk, frame))
        return true;
    walk.stack->depth = depth;
    return !has_frame && (try_walk(walk, frame) || resume_at_caller(walk, frame));
}

int hotspot_unwind(struct hotspot *jvm, const struct stack_copy *copy, bool interrupted,
                   struct registers *frame, struct stack *stack)
{
    const struct walk walk = {
        .jvm = jvm,
        .copy = copy,
        .stack = stack,
        .pc = frame->value[CPU_IP],
        .sp = frame->value[CPU_SP],
        .own_sp = frame->value[CPU_SP],
        .fp = frame->value[CPU_BP],
    };

    return (interrupted && walk_interrupted(walk, frame)) || walk_out(walk, frame) ? 1 : -ERANGE;
}

bool hotspot_is_epilogue(struct hotspot *jvm, uint64_t pc)
{
    struct x86_instruction at;
    uint8_t bytes[32];
    size_t used = 0;

    if (process_read(jvm->process, pc, bytes, sizeof(bytes)))
        return false;
    for (int i = 0; i < MAX_EPILOGUE_INSTRUCTIONS &&
                    x86_decode(bytes + used, sizeof(bytes) - used, pc + used, &at);
         i++, used += at.length) {
        if (at.flow != X86_NEXT && at.flow != X86_BRANCH)
            return at.flow == X86_RETURN;
        if (x86_writes(&at, CPU_SP) && at.effect != X86_POP)
            break;
    }
    return false;
}
