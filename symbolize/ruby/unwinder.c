#include "symbolize/ruby/unwinder.h"

#include <stdlib.h>

#include "compat/util/error.h"
#include "compat/util/text.h"
#include "symbolize/ruby/frames.h"
#include "symbolize/x86/decode.h"

enum {
    MAX_JIT_FRAME_WORDS = 32,
    MAX_CALL_BYTES = 7,
    STACK_MAXSIZE_AFTER_START = 16, /* in an execution context */
};

struct ruby {
    const struct module *module;
    const struct ruby_binary *binary; /* NULL if this build cannot be read */
    struct ruby_vm vm;
    struct script_layout layout;
    struct script_reader *reader; /* NULL until the VM has started */
    struct table names;
};

static bool detect(const struct module *module)
{
    /* A program that links libruby may have a copy of its variables, but not of its functions. */
    return elf_file_export(module->file, "ruby_vm_at_exit");
}

static void warn_of_unknown_build(const struct module *module)
{
    static bool warned;

    if (!warned)
        log_warning("%s is not a release build of Ruby 2.7 to 4.0, so stacks show its native "
                    "frames only",
                    module->path);
    warned = true;
}

static void *open_ruby(struct process *process, const struct module *module)
{
    struct ruby *ruby = calloc(1, sizeof(*ruby));

    if (!ruby || !process)
        return ruby;
    ruby->module = module;
    ruby->binary = ruby_binary_of(module->file);
    if (ruby->binary)
        ruby->vm = (struct ruby_vm){.process = process,
                                    .release = ruby->binary->release,
                                    .symbols = module->bias + ruby->binary->symbols};
    else
        warn_of_unknown_build(module);
    return ruby;
}

static void close_ruby(void *state)
{
    struct ruby *ruby = state;

    script_reader_free(ruby->reader);
    table_clear(&ruby->names);
    free(ruby);
}

/* The JIT's code is anonymous memory, which recent releases give a name. */
static bool owns_mapping(void *state, const char *path)
{
    const struct ruby *ruby = state;

    return ruby->binary && (!*path || !strncmp(path, "[anon:Ruby:", strlen("[anon:Ruby:")));
}

static bool follows_indirect_call(const struct module *module, uint64_t address)
{
    for (size_t length = 2; length <= MAX_CALL_BYTES; length++) {
        uint64_t start = address - module->bias - length;
        struct x86_instruction call;
        size_t size;
        const uint8_t *code = elf_file_is_code(module->file, start)
                                  ? elf_file_bytes(module->file, start, &size)
                                  : NULL;

        if (code && x86_decode(code, size, start, &call) && call.length == length &&
            call.flow == X86_CALL && call.indirect)
            return true;
    }
    return false;
}

/*
 * YJIT's methods jump to each other, within one machine frame that holds nothing but a few pushed
 * registers. So the nearest return address into the interpreter is its own. ZJIT's methods call
 * each other, and keep frame pointers.
 */
static enum frame_step unwind(void *state, const struct stack_copy *copy, bool interrupted,
                              struct registers *registers, struct stack *stack)
{
    const struct ruby *ruby = state;
    uint64_t sp = registers->value[CPU_SP], bp = registers->value[CPU_BP], word;
    struct frame_rule rule = frame_rule_of_frame_pointer();

    (void)interrupted;
    if (!stack_push(stack, &(struct frame){.kind = FRAME_INTERPRETER,
                                           .address = registers->value[CPU_IP],
                                           .stack_pointer = sp,
                                           .name = text_format("[jit]")}))
        return STEP_FAILED;
    for (uint32_t size = 0; size < MAX_JIT_FRAME_WORDS * X86_WORD && sp + size != bp;
         size += X86_WORD) {
        if (stack_copy_word(copy, sp + size, &word) && follows_indirect_call(ruby->module, word)) {
            rule = frame_rule_of_size(size, false);
            return frame_rule_apply(&rule, copy, registers);
        }
    }
    return bp >= sp ? frame_rule_apply(&rule, copy, registers) : STEP_FAILED;
}

static const struct script_layout *layout(void *state)
{
    struct ruby *ruby = state;

    if (ruby->binary && !ruby->reader &&
        ruby_find_layout(&ruby->vm, ruby->module->bias + ruby->binary->vm_pointer, &ruby->layout))
        ruby->reader = script_reader_new(ruby->vm.process, &ruby->layout);
    return ruby->reader ? &ruby->layout : NULL;
}

/*
 * A thread lists only the fiber that it runs now. If it has left the one that was sampled, the
 * nearest stack is another's. Ruby's limit for a stack leaves out up to a fifth of it.
 */
static bool is_on_its_stack(const struct ruby *ruby, const struct script_capture *capture,
                            uint64_t stack_pointer)
{
    uint64_t limit = ruby_word(&ruby->vm, capture->state + ruby->vm.release->ec_stack_start +
                                              STACK_MAXSIZE_AFTER_START);

    return capture->key - stack_pointer <= limit + limit / 4;
}

static void merge(void *state, const struct stack_copy *copy, struct stack *stack)
{
    static struct script_stack script;
    struct ruby *ruby = state;

    if (!layout(ruby))
        return;

    bool runs_script = eval_loop_is_on(&ruby->binary->loop, ruby->module, stack);
    if (!runs_script && !stack->truncated)
        return;

    const struct script_capture *capture = script_reader_frames(ruby->reader, copy);
    if (!(runs_script && copy->script) &&
        !is_on_its_stack(ruby, capture, copy->registers.value[CPU_SP]))
        return;
    ruby_name_frames(&ruby->vm, &ruby->names, capture, &script);
    script_stack_merge(&script, &ruby->binary->loop, ruby->module, stack);
}

const struct unwinder ruby_unwinder = {.detect = detect,
                                       .open = open_ruby,
                                       .close = close_ruby,
                                       .owns_mapping = owns_mapping,
                                       .unwind = unwind,
                                       .merge = merge,
                                       .layout = layout};
