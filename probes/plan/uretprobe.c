#include "probes/plan/uretprobe.h"

#include <sys/syscall.h>

#include "compat/util/array.h"
#include "compat/util/error.h"

#define DEEPEST_CALL 24
#define LOOK_BACK 8

struct verdict {
    bool timed;
    bool shared; /* another timed function jumps into this one */
    bool open, judged;
    const char *objection;
};

/* These end the process, or call through a pointer that only ever leads to the vDSO. */
static const char *const harmless_calls[] = {
    "abort",         "_exit",      "__stack_chk_fail", "__stack_chk_fail_local",
    "__assert_fail", "__chk_fail", "__fortify_fail",   "clock_gettime",
    "gettimeofday",  "time",       "sched_getcpu",
};

/* These return twice, return elsewhere, or change what the process may do. */
static const int64_t harmful_syscalls[] = {
    SYS_clone,  SYS_fork,    SYS_vfork,      SYS_rt_sigreturn,
    SYS_prctl,  SYS_seccomp, SYS_arch_prctl, SYS_sigaltstack,
#ifdef SYS_clone3
    SYS_clone3,
#endif
};

void uretprobe_check_close(struct uretprobe_check *check)
{
    table_clear(&check->verdicts);
}

static struct verdict *verdict_of(struct uretprobe_check *check, const struct module *module,
                                  uint64_t address)
{
    uint64_t key[] = {(uintptr_t)module->file, address};

    return table_put(&check->verdicts, key, sizeof(key), sizeof(struct verdict));
}

int uretprobe_check_note(struct uretprobe_check *check, struct code_address function)
{
    struct closure closure;

    if (!check->exposure.anywhere && check->space &&
        !linkage_is_mapped(check->space, function.module))
        check->exposure.anywhere = "a library has yet to be loaded";
    if (check->exposure.anywhere)
        return 0;

    struct verdict *verdict = verdict_of(check, function.module, function.address);
    if (!verdict)
        return error_no_memory();
    verdict->timed = true;

    int err = closure_open(&closure, check->space, function);
    for (size_t i = 1; !err && i < closure.part_count; i++) {
        verdict = verdict_of(check, closure.parts[i].module, closure.parts[i].disassembly.start);
        if (verdict)
            verdict->shared = true;
        else
            err = error_no_memory();
    }
    closure_close(&closure);
    return err == -ENOENT ? 0 : err;
}

static const char *judge(struct uretprobe_check *check, struct code_address function, int depth);

static bool is_harmless(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(harmless_calls); i++) {
        if (strcmp(name, harmless_calls[i]) == 0)
            return true;
    }
    return false;
}

/* A timed callee would show the trampoline in its stack, and nest towards the kernel's limit. */
static const char *judge_call(struct uretprobe_check *check, const struct module *module,
                              const struct x86_instruction *call, int depth)
{
    const struct relocation *slot = linkage_slot(module->file, call);
    struct destinations callees = {.items = {{module, call->value}}, .count = !call->indirect};
    const struct symbol *symbol =
        call->indirect ? NULL : elf_file_function_at(module->file, call->value);
    bool harmless = is_harmless(slot ? slot->name : symbol ? symbol->name : "");
    const char *objection = NULL;

    if (slot)
        linkage_follow(check->space, module, slot, &callees);
    if (!callees.count && !harmless)
        return "it can call through a pointer";
    for (size_t i = 0; !objection && i < callees.count; i++) {
        const struct verdict *callee =
            verdict_of(check, callees.items[i].module, callees.items[i].address);

        if (callee && callee->timed)
            objection = "it can call a function that is timed";
        else if (!harmless)
            objection = judge(check, callees.items[i], depth + 1);
    }
    return objection;
}

static bool syscall_is_harmless(const struct disassembly *disassembly,
                                const struct instruction *call)
{
    const struct instruction *insn = call;

    while (insn > disassembly->insns && !insn->targeted && call - insn < LOOK_BACK) {
        const struct x86_instruction *instruction = &(--insn)->x86;

        if (instruction->flow != X86_NEXT || instruction->effect > X86_LEAVE)
            return false;
        if (!x86_writes(instruction, CPU_AX))
            continue;
        for (size_t i = 0; i < ARRAY_SIZE(harmful_syscalls); i++) {
            if (instruction->value == harmful_syscalls[i])
                return false;
        }
        return instruction->effect == X86_CONSTANT;
    }
    return false;
}

static bool touches_return_address(const struct instruction *insn)
{
    const struct x86_instruction *instruction = &insn->x86;
    int32_t offset = instruction_stack_offset(insn);
    struct stack_offsets after = instruction_frame_after(insn);
    bool reads_saved_bp = offset == -X86_WORD && instruction->memory.base == CPU_BP &&
                          insn->frame.bp == -X86_WORD && instruction->memory.accessed;
    bool copies_sp = instruction->effect == X86_COPY && instruction->source == CPU_SP &&
                     insn->frame.sp == 0 && instruction->value == 0;

    if (x86_writes(instruction, CPU_SP))
        return after.sp > 0;
    return (offset >= 0 && offset < X86_WORD) || reads_saved_bp || copies_sp || after.sp > 0;
}

/* Aligning sp and alloca lose its distance from the return address, but stay on this stack. */
static bool may_change_stacks(const struct instruction *insn)
{
    const struct x86_instruction *instruction = &insn->x86;

    if (instruction->flow == X86_RETURN)
        return insn->frame.sp != 0;
    if (!x86_writes(instruction, CPU_SP) || instruction_frame_after(insn).sp != OFFSET_UNKNOWN)
        return false;
    if (instruction->effect == X86_COPY)
        return instruction->source != CPU_SP;
    return insn->frame.bp == OFFSET_UNKNOWN || instruction->effect != X86_PLAIN ||
           instruction->memory.present;
}

static const char *judge_stack_use(const struct disassembly *disassembly,
                                   const struct instruction *insn)
{
    if (insn->x86.effect == X86_SYSCALL && !syscall_is_harmless(disassembly, insn))
        return "it can make a system call that may not return once";
    if (touches_return_address(insn))
        return "it can read a return address";
    return may_change_stacks(insn) ? "it may change stacks" : NULL;
}

static const char *judge_instruction(struct uretprobe_check *check, const struct closure_part *part,
                                     const struct instruction *insn, int depth)
{
    const struct x86_instruction *instruction = &insn->x86;

    if (instruction->flow == X86_CALL)
        return judge_call(check, part->module, instruction, depth);
    if (x86_jumps_indirectly(instruction) && !insn->switches &&
        !linkage_slot(part->module->file, instruction))
        return "it can jump through a pointer";
    return judge_stack_use(&part->disassembly, insn);
}

static const char *judge_part(struct uretprobe_check *check, const struct closure_part *part,
                              int depth)
{
    const char *objection = NULL;

    if (!part->disassembly.sound || part->disassembly.irregular)
        return "its stack cannot be followed";
    for (size_t i = 0; !objection && i < part->disassembly.count; i++)
        objection = judge_instruction(check, part, &part->disassembly.insns[i], depth);
    return objection;
}

static const char *judge_closure(struct uretprobe_check *check, const struct closure *closure,
                                 int depth)
{
    const char *objection = closure->gap_count ? "it has an exit that cannot be followed" : NULL;

    for (size_t i = 0; !objection && i < closure->part_count; i++) {
        const struct closure_part *part = &closure->parts[i];
        const struct verdict *verdict = verdict_of(check, part->module, part->disassembly.start);

        objection = i > 0 && verdict && verdict->timed ? "it can jump to a function that is timed"
                                                       : judge_part(check, part, depth);
    }
    return objection;
}

/* The C library is trusted as far as the process gives it no cause to unwind. */
static bool is_trusted(const struct uretprobe_check *check, struct code_address function, int depth)
{
    if (depth > 0 && !check->exposure.in_callees && exposure_is_c_library(function.module))
        return true;
    return !check->exposure.while_waiting &&
           exposure_is_plain_call(function.module, function.address);
}

/* Throwing, longjmp and cancellation all end in a call or jump through a pointer. */
static const char *judge(struct uretprobe_check *check, struct code_address function, int depth)
{
    struct verdict *verdict = verdict_of(check, function.module, function.address);
    struct closure closure;

    if (is_trusted(check, function, depth))
        return NULL;
    if (!verdict || depth > DEEPEST_CALL)
        return "its calls go too deep to check";
    if (verdict->open)
        return "it can recurse";
    if (verdict->judged)
        return verdict->objection;

    verdict->open = true;
    verdict->objection = closure_open(&closure, check->space, function) < 0
                             ? "it can reach code whose end is unknown"
                             : judge_closure(check, &closure, depth);
    closure_close(&closure);
    verdict->open = false;
    verdict->judged = true;
    return verdict->objection;
}

/* The other function's probes on these returns would find the trampoline, not their caller. */
static const char *shared_objection(struct uretprobe_check *check, struct code_address function)
{
    const struct verdict *verdict = verdict_of(check, function.module, function.address);

    return verdict && verdict->shared ? "a function that is timed jumps to it" : NULL;
}

const char *uretprobe_objection(struct uretprobe_check *check, struct code_address function)
{
    return check->exposure.anywhere ?: shared_objection(check, function) ?: judge(check, function, 0);
}

const char *uretprobe_last_objection(struct uretprobe_check *check, struct code_address function,
                                     const struct closure *closure)
{
    if (check->exposure.anywhere || check->exposure.in_callees)
        return check->exposure.anywhere ?: check->exposure.in_callees;
    if (!closure->part_count)
        return "its code cannot be checked";

    for (const struct closure_part *part = closure->parts;
         part < closure->parts + closure->part_count; part++) {
        if (!part->disassembly.sound || part->disassembly.irregular)
            return "its stack cannot be followed";
        for (size_t i = 0; i < part->disassembly.count; i++) {
            const char *objection =
                judge_stack_use(&part->disassembly, &part->disassembly.insns[i]);

            if (objection)
                return objection;
        }
    }
    return shared_objection(check, function);
}
