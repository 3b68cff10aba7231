#include "probes/bpf/prebuilt.h"

#include <bpf/libbpf.h>
#include <string.h>

#include "compat/util/error.h"

struct object {
    const char *start, *end;
    struct bpf_object *opened;
};

#define EMBED(name)                                                                                \
    __asm__(".pushsection .rodata\n.balign 8\n"                                                    \
            "bpfobj_" #name "_start: .incbin \"bpfobj/" #name ".o\"\n"                             \
            "bpfobj_" #name "_end:\n.popsection");                                                 \
    extern const char bpfobj_##name##_start[], bpfobj_##name##_end[];                              \
    static struct object name##_object = {bpfobj_##name##_start, bpfobj_##name##_end, NULL}

EMBED(alloc);
EMBED(emit);
EMBED(functions);
EMBED(live);
EMBED(methods);
EMBED(script);
EMBED(syscalls);

static const struct {
    struct object *object;
    const char *name;
} programs[PROGRAM_COUNT] = {
    [PROGRAM_IDLE] = {&emit_object, "idle"},
    [PROGRAM_EMIT] = {&emit_object, "emit"},
    [PROGRAM_COUNT_CALLS] = {&methods_object, "count"},
    [PROGRAM_METHOD_ENTER] = {&methods_object, "method_enter"},
    [PROGRAM_METHOD_LEAVE] = {&methods_object, "method_leave"},
    [PROGRAM_COROUTINE_SWITCH] = {&functions_object, "coroutine_switch"},
    [PROGRAM_FUNCTION_ENTER] = {&functions_object, "function_enter"},
    [PROGRAM_FUNCTION_LEAVE] = {&functions_object, "function_leave"},
    [PROGRAM_SLOW_ENTER] = {&functions_object, "slow_enter"},
    [PROGRAM_SLOW_LEAVE] = {&functions_object, "slow_leave"},
    [PROGRAM_ALLOC] = {&alloc_object, "alloc"},
    [PROGRAM_ALLOC_FORWARD] = {&alloc_object, "alloc_forward"},
    [PROGRAM_LIVE_ENTER] = {&live_object, "live_enter"},
    [PROGRAM_LIVE_LEAVE] = {&live_object, "live_leave"},
    [PROGRAM_LIVE_FREE] = {&live_object, "live_free"},
    [PROGRAM_SYSCALL_ENTER] = {&syscalls_object, "syscall_enter"},
    [PROGRAM_SYSCALL_LEAVE] = {&syscalls_object, "syscall_leave"},
    [PROGRAM_SCRIPT_FIND_THREAD] = {&script_object, "script_find_thread"},
    [PROGRAM_SCRIPT_READ_FRAMES] = {&script_object, "script_read_frames"},
    [PROGRAM_SCRIPT_SAMPLE] = {&script_object, "script_sample"},
};

int prebuilt_get(enum program_id id, struct prebuilt *program)
{
    struct object *object = programs[id].object;
    const char *name = programs[id].name;

    if (!object->opened) {
        libbpf_set_print(NULL);
        object->opened = bpf_object__open_mem(object->start, object->end - object->start, NULL);
    }
    const struct bpf_program *found =
        object->opened ? bpf_object__find_program_by_name(object->opened, name) : NULL;
    if (!found)
        return error_set(ENOEXEC, "the embedded BPF program %s is damaged; copy oldtrace again",
                         name);
    *program = (struct prebuilt){.name = name,
                                 .type = bpf_program__type(found),
                                 .insns = bpf_program__insns(found),
                                 .count = bpf_program__insn_cnt(found)};
    return 0;
}
