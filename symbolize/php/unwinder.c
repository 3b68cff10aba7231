#include "symbolize/php/unwinder.h"

#include <stdlib.h>

#include "compat/util/error.h"
#include "compat/util/text.h"
#include "symbolize/php/frames.h"
#include "symbolize/unwind/frame_info.h"

struct php {
    const struct module *module;
    struct php_frames frames;
    struct script_layout layout;
    struct script_reader *reader; /* NULL if this build cannot be read */
    struct eval_loop loop;
    uint64_t dispatch; /* the link-time address of a jump to the next opline's handler, or 0 */
    bool knows_sapi;
};

static bool detect(const struct module *module)
{
    return elf_file_export(module->file, "zend_execute_ex");
}

/* x86: the hybrid VM, which GCC builds, dispatches with jmp *(%r15). */
static uint64_t find_x86_dispatch(struct elf_file *file, const struct code_range *loop)
{
    static const uint8_t JUMP[] = {0x41, 0xff, 0x27};
    size_t size;
    const uint8_t *code = elf_file_bytes(file, loop->start, &size);
    const uint8_t *jump =
        code ? memmem(code, size < loop->size ? size : loop->size, JUMP, sizeof(JUMP)) : NULL;

    return jump ? loop->start + (jump - code) : 0;
}

static void warn_of_unknown_build(const struct module *module)
{
    static bool warned;

    if (!warned)
        log_warning("%s is %s, so stacks show its native frames only", module->path,
                    elf_file_export(module->file, "executor_globals_offset")
                        ? "a thread-safe (ZTS) build of PHP"
                        : "not a release build of PHP 7.4 to 8.5");
    warned = true;
}

static void *open_php(struct process *process, const struct module *module)
{
    const struct php_release *release = php_release_of(module->file);
    const struct symbol *globals = elf_file_export(module->file, "executor_globals");
    const struct symbol *loop = elf_file_export(module->file, "execute_ex");
    struct php *php = calloc(1, sizeof(*php));

    if (!php || !process)
        return php;
    if (!release || !globals || !loop || !eval_loop_find(module->file, loop->address, &php->loop)) {
        warn_of_unknown_build(module);
        return php;
    }
    php->module = module;
    php->frames = (struct php_frames){.process = process, .release = release};
    php->layout = php_layout(release, module->bias + globals->address);
    php->reader = script_reader_new(process, &php->layout);
    php->dispatch = find_x86_dispatch(module->file, &php->loop.parts[0]);
    return php;
}

static void close_php(void *state)
{
    struct php *php = state;

    script_reader_free(php->reader);
    table_clear(&php->frames.names);
    free(php);
}

/* The JIT's code is in OPcache's shared memory. */
static bool owns_mapping(void *state, const char *path)
{
    const struct php *php = state;

    return php->dispatch && (!strcmp(path, "/dev/zero") || !strcmp(path, "/anon_hugepage"));
}

/* The hybrid VM jumps into the JIT's code, which goes on in the frame of execute_ex(). */
static enum frame_step unwind(void *state, const struct stack_copy *copy, bool interrupted,
                              struct registers *registers, struct stack *stack)
{
    const struct php *php = state;
    const struct frame_info *info = frame_info_at(php->module->file, php->dispatch);
    const struct frame frame = {.address = php->module->bias + php->dispatch,
                                .stack_pointer = registers->value[CPU_SP],
                                .name = text_format("[jit]")};

    (void)interrupted;
    if (!stack_push(stack, &frame) || !info || info->method != CALLER_BY_RULE ||
        frame_rule_apply(&info->rule, copy, registers) != STEP_TO_CALLER)
        return STEP_FAILED;
    return elf_file_is_code(php->module->file, registers->value[CPU_IP] - php->module->bias)
               ? STEP_TO_CALLER
               : STEP_FAILED;
}

/* sapi_module begins with its name, which is set before any script runs. */
static bool is_cli(const struct php *php)
{
    const struct symbol *sapi = elf_file_export(php->module->file, "sapi_module");
    struct process *process = php->frames.process;
    char name[sizeof("cli")];
    uint64_t address;

    return sapi &&
           !process_read(process, php->module->bias + sapi->address, &address, sizeof(address)) &&
           !process_read(process, address, name, sizeof(name)) &&
           !memcmp(name, "cli", sizeof(name));
}

static void merge(void *state, const struct stack_copy *copy, struct stack *stack)
{
    static struct script_stack script;
    struct php *php = state;

    /* A truncated stack may lack the loop: PCRE's JIT, for one, makes code that has no tables. */
    if (!php->reader || !(stack->truncated || eval_loop_is_on(&php->loop, php->module, stack)))
        return;

    const struct script_capture *capture = script_reader_frames(php->reader, copy);
    const struct code_range *loop = &php->loop.parts[0];
    bool is_in_loop = copy->registers.value[CPU_IP] - php->module->bias - loop->start < loop->size;

    if (capture->depth && !php->knows_sapi) {
        php->frames.has_one_request = is_cli(php);
        php->knows_sapi = true;
    }
    php_name_frames(&php->frames, capture, is_in_loop ? &copy->registers : NULL, &script);
    script_stack_merge(&script, &php->loop, php->module, stack);
}

static const struct script_layout *layout(void *state)
{
    struct php *php = state;

    return php->reader ? &php->layout : NULL;
}

const struct unwinder php_unwinder = {.detect = detect,
                                      .open = open_php,
                                      .close = close_php,
                                      .owns_mapping = owns_mapping,
                                      .unwind = unwind,
                                      .merge = merge,
                                      .layout = layout};
