/* Walks HotSpot's x86-64 frames in a copied stack. Compiled code needs no frame pointer. */
#include <errno.h>

#include "compat/util/array.h"
#include "symbolize/java/hotspot_vm.h"

/* Words of an interpreted frame, from its frame pointer. */
#define INTERPRETER_CALLER_SP (-1)
#define INTERPRETER_METHOD (-3)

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

static bool push_method(struct walk *walk, const char *name)
{
    struct frame frame = {
        .kind = FRAME_MANAGED, .address = walk->pc, .stack_pointer = walk->sp, .name = name};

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
    uint64_t method, caller_own_sp;

    if (!frame_word(walk, INTERPRETER_METHOD, &method) ||
        !frame_word(walk, INTERPRETER_CALLER_SP, &caller_own_sp) ||
        !push_method(walk, hotspot_method_name(walk->jvm, method)) ||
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
        push_method(walk, hotspot_unknown_method(walk->jvm));
        return false;
    }
    for (size_t i = 0; i < code->depth; i++) {
        if (!push_method(walk, code->names[i]))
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

int hotspot_unwind(struct hotspot *jvm, const struct stack_copy *copy, struct registers *frame,
                   struct stack *stack)
{
    struct walk walk = {
        .jvm = jvm,
        .copy = copy,
        .stack = stack,
        .pc = frame->value[CPU_IP],
        .sp = frame->value[CPU_SP],
        .own_sp = frame->value[CPU_SP],
        .fp = frame->value[CPU_BP],
    };

    while (hotspot_contains(jvm, walk.pc) && !is_return_barrier(jvm, walk.pc)) {
        if (walk.pc == jvm->call_stub_return)
            return leave_java(&walk, frame) ? 1 : -ERANGE;

        bool interpreted = walk.pc >= jvm->interpreter_low && walk.pc < jvm->interpreter_high;
        if (!(interpreted ? step_interpreted(&walk) : step_compiled(&walk)))
            break;
    }
    return -ERANGE;
}
