#include "probes/plan/timing.h"

#include "compat/util/array.h"
#include "compat/util/text.h"
#include "symbolize/space/languages.h"

void timing_close(struct timing *timing)
{
    table_clear(&timing->probed);
}

/* Overloads, and the implementations of an IFUNC, share a label and may share their returns. */
static int add_site(struct timing *timing, struct site site, enum site_action action,
                    const char *label)
{
    uint64_t key[] = {(uintptr_t)site.at.module.file, site.at.address, (uintptr_t)label, action};
    uint64_t trap[] = {(uintptr_t)site.at.module.file, site.at.address};

    if (table_get(&timing->probed, key, sizeof(key)))
        return 0;
    site.action = action;
    site.label = label;
    site.at.shares_trap = table_get(&timing->probed, trap, sizeof(trap));
    if (!table_put(&timing->probed, trap, sizeof(trap), 0))
        return error_no_memory();
    return table_put(&timing->probed, key, sizeof(key), 0) ? placement_append(timing->plan, &site)
                                                           : error_no_memory();
}

static struct site site_on(const struct closure_part *part,
                           const struct x86_instruction *instruction)
{
    struct calling_convention convention =
        placement_convention(part->module->file, &part->disassembly);
    struct site site = {
        .at.kind = PROBE_USER,
        .at.module = *part->module,
        .at.address = instruction->address,
        .at.single_steps = placement_single_steps(instruction),
        .in_coroutine = convention.in_coroutine,
    };

    if (convention.coroutine_register != X86_NO_REGISTER)
        site.coroutine = operand_register(convention.coroutine_register);
    return site;
}

struct site timing_return_site(const struct closure_part *part, const struct instruction *insn)
{
    struct elf_file *file = part->module->file;
    struct site site = site_on(part, &insn->x86);
    int32_t offset;
    uint8_t size;

    if (placement_convention(file, &part->disassembly).arguments)
        site.args[0] = operand_register(CPU_AX);
    else if (language_abi->stack_result(file, &part->disassembly, &offset, &size))
        site.args[0] = operand_load(operand_register(CPU_SP), offset, size);
    return site;
}

struct site timing_jump_site(const struct closure_gap *jump)
{
    struct site site = site_on(jump->part, &jump->x86);

    site.return_offset = jump->sp == OFFSET_UNKNOWN ? 0 : -jump->sp;
    return site;
}

/* Where no register holds the coroutine, the scheduler tells which one a thread runs. */
static int follow_coroutines(struct timing *timing, const struct module *module)
{
    uint64_t key = (uintptr_t)module->file;
    struct placement entry;

    if (table_get(&timing->probed, &key, sizeof(key)))
        return 0;

    const struct symbol *scheduler = language_abi->scheduler(module->file);
    if (!scheduler)
        return error_set(ENOTSUP,
                         "the scheduler of %s cannot be found, so calls cannot be followed from "
                         "thread to thread; `oldtrace calls --func` without -L still counts them",
                         module->path);

    int err = placement_find((struct code_address){module, scheduler->address}, scheduler->name, 1,
                             &entry);
    if (err)
        return err;
    if (!table_put(&timing->probed, &key, sizeof(key), 0))
        return error_no_memory();
    return add_site(timing, entry.site, SITE_COROUTINE, text_format("%s", scheduler->name));
}

struct survey {
    size_t returns;
    bool calls;
    bool lacks_coroutine; /* at some return */
};

static struct survey survey_closure(const struct closure *closure)
{
    struct survey survey = {0};

    for (const struct closure_part *part = closure->parts;
         part < array_end(closure->parts, closure->part_count); part++) {
        bool has_coroutine =
            placement_convention(part->module->file, &part->disassembly).coroutine_register !=
            X86_NO_REGISTER;

        for (size_t i = 0; i < part->disassembly.count; i++) {
            const struct instruction *insn = &part->disassembly.insns[i];

            survey.calls |= insn->x86.flow == X86_CALL;
            if (closure_returns_at(part, insn)) {
                survey.returns++;
                survey.lacks_coroutine |= !has_coroutine;
            }
        }
    }
    return survey;
}

static int add_returns(struct timing *timing, const struct function *function,
                       const struct closure *closure, bool in_coroutine)
{
    int err = 0;

    for (const struct closure_part *part = closure->parts;
         part < array_end(closure->parts, closure->part_count); part++) {
        for (size_t i = 0; !err && i < part->disassembly.count; i++) {
            if (!closure_returns_at(part, &part->disassembly.insns[i]))
                continue;

            struct site site = timing_return_site(part, &part->disassembly.insns[i]);
            site.in_coroutine = in_coroutine;
            err = add_site(timing, site, SITE_CALL_LEAVE, function->label);
        }
    }
    return err;
}

static int add_jumps(struct timing *timing, const struct function *function,
                     const struct closure *closure, const struct site *entry)
{
    size_t count = closure->gap_count + (entry->enter.continues ? closure->recursion_count : 0);
    int err = 0;

    for (size_t i = 0; !err && i < count; i++) {
        bool is_gap = i < closure->gap_count;
        const struct closure_gap *jump =
            is_gap ? &closure->gaps[i] : &closure->recursions[i - closure->gap_count];
        struct site site = timing_jump_site(jump);

        site.in_coroutine = entry->in_coroutine;
        site.leave.untimed = is_gap;
        site.leave.continues = !is_gap;
        if (placement_can_probe(&jump->x86))
            err = add_site(timing, site, SITE_CALL_LEAVE, function->label);
    }
    return err;
}

static int refuse(const struct function *function, const char *problem, const char *remedy)
{
    return error_set(
        ENOTSUP,
        "%s cannot be timed safely: %s; %strace its caller, or count it with `oldtrace "
        "calls --func`",
        function->label, problem, remedy);
}

static int plan_returns(struct timing *timing, const struct function *function,
                        const struct closure *closure)
{
    struct survey survey = survey_closure(closure);
    struct placement entry;

    if (closure->gap_count && !survey.returns)
        return refuse(function, text_format("it leaves by %s", closure->gaps[0].why),
                      !timing->space && strstr(closure->gaps[0].why, "library")
                          ? "use -p, "
                          : "time the function that it jumps to, ");

    int err = placement_find(function->at, function->label, timing->arguments, &entry);
    if (err)
        return err;
    entry.site.enter.reenters = entry.loops;
    entry.site.enter.continues = !entry.loops && closure->recursion_count;

    /* A stack moves only during a call, so in a leaf the stack pointer tells calls apart. */
    if (entry.site.in_coroutine && (survey.lacks_coroutine || !entry.site.coroutine.present)) {
        entry.site.in_coroutine = survey.calls;
        err = survey.calls ? follow_coroutines(timing, function->at.module) : 0;
    }
    if (!err)
        err = add_returns(timing, function, closure, entry.site.in_coroutine);
    if (!err)
        err = add_jumps(timing, function, closure, &entry.site);
    if (!err)
        err = add_site(timing, entry.site, SITE_CALL_ENTER, function->label);
    if (!err && closure->gap_count && !function->by_glob)
        log_warning("%s can leave by %s; calls that do so are counted, but not timed",
                    function->label, closure->gaps[0].why);
    return err;
}

int timing_plan(struct timing *timing, const struct function *function)
{
    struct closure closure;
    int err = closure_open(&closure, timing->space, function->at);

    if (err == -ENOENT)
        return refuse(function, "nothing tells where it ends", "install its debug symbols, ");
    if (!err)
        err = plan_returns(timing, function, &closure);
    closure_close(&closure);
    return err;
}
