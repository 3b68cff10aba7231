#include "probes/plan/timing.h"

#include "compat/util/text.h"
#include "symbolize/go/x86_calls.h"
#include "symbolize/go/binary.h"

struct timing timing_open(struct plan *plan, struct space *space,
                          const struct function_list *functions, unsigned arguments)
{
    return (struct timing){plan, space, functions, arguments,
                           .check.exposure.anywhere = "counting needs none"};
}

int timing_allow_uretprobes(struct timing *timing, bool stacks)
{
    const struct function_list *functions = timing->functions;
    struct exposure *exposure = &timing->check.exposure;
    int err = 0;

    timing->check.space = timing->space;
    *exposure = exposure_of(timing->space);
    /* Code that is not followed may call a timed function, with the trampoline in its stack. */
    if (stacks)
        exposure->in_callees = "it would cut stacks short";
    if (stacks && functions->count > 1)
        exposure->while_waiting = exposure->in_callees;
    for (size_t i = 0; !err && i < functions->count; i++) {
        if (functions->items[i].at.module)
            err = uretprobe_check_note(&timing->check, functions->items[i].at);
        else if (stacks)
            exposure->anywhere = "it would cut short the stacks of kernel functions";
    }
    return err;
}

void timing_close(struct timing *timing)
{
    uretprobe_check_close(&timing->check);
    table_clear(&timing->probed);
}

/* Overloads, and the implementations of an IFUNC, share a label and may share their returns. */
static int add_site(struct timing *timing, struct site site, enum site_action action,
                    const char *label)
{
    uint64_t key[] = {(uintptr_t)site.at.module.file, site.at.address, (uintptr_t)label, action};
    uint64_t trap[] = {(uintptr_t)site.at.module.file, site.at.address, site.at.kind};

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
    struct go_call go = go_call_of(part->module->file, &part->disassembly);

    return (struct site){
        .at.kind = PROBE_USER,
        .at.module = *part->module,
        .at.address = instruction->address,
        .at.single_steps = placement_single_steps(instruction),
        .in_coroutine = go.in_coroutine,
        .coroutine = go.goroutine_in_r14 ? operand_register(CPU_R14) : (struct operand){0},
    };
}

struct site timing_return_site(const struct closure_part *part, const struct instruction *insn)
{
    struct site site = site_on(part, &insn->x86);

    site.args[0] = site.in_coroutine ? go_call_result(part->module->file, &part->disassembly)
                                     : operand_register(CPU_AX);
    return site;
}

struct site timing_jump_site(const struct closure_gap *jump)
{
    struct site site = site_on(jump->part, &jump->x86);

    site.return_offset = jump->sp == OFFSET_UNKNOWN ? 0 : -jump->sp;
    return site;
}

static int plan_uretprobe(struct timing *timing, const struct function *function)
{
    struct placement_needs needs = {.arguments = timing->arguments, .entry_stack = true};
    struct placement entry;
    int err = placement_find(function->at, function->label, needs, &entry);

    if (err)
        return err;
    /* Each turn of the loop would stack up one more uretprobe. */
    if (entry.loops)
        return error_set(ENOTSUP, "it loops back to its entry");

    struct site leave = {.at.kind = PROBE_USER_RETURN,
                         .at.module = entry.site.at.module,
                         .at.address = entry.site.at.address,
                         .args[0] = operand_register(CPU_AX),
                         .return_offset = -X86_WORD};
    return add_site(timing, leave, SITE_CALL_LEAVE, function->label)
               ?: add_site(timing, entry.site, SITE_CALL_ENTER, function->label);
}

/* Where no register holds the goroutine, the scheduler tells which one a thread runs. */
static int follow_goroutines(struct timing *timing, const struct module *module)
{
    const char *name = "runtime.execute";
    uint64_t key = (uintptr_t)module->file;
    struct placement entry;

    if (table_get(&timing->probed, &key, sizeof(key)))
        return 0;

    const struct symbol *execute = go_binary_function(go_binary_of(module->file), name);
    if (!execute)
        return error_set(ENOTSUP,
                         "%s has no %s, so its goroutines cannot be followed; `oldtrace calls "
                         "--func` without -L still counts calls",
                         module->path, name);

    int err = placement_find((struct code_address){module, execute->address}, name,
                             (struct placement_needs){.arguments = 1}, &entry);
    if (err)
        return err;
    if (!table_put(&timing->probed, &key, sizeof(key), 0))
        return error_no_memory();
    return add_site(timing, entry.site, SITE_COROUTINE, text_format("%s", name));
}

struct survey {
    size_t returns;
    bool calls;
    bool lacks_goroutine; /* at some return */
};

static struct survey survey_closure(const struct closure *closure)
{
    struct survey survey = {0};

    for (const struct closure_part *part = closure->parts;
         part < closure->parts + closure->part_count; part++) {
        bool has_goroutine = go_call_of(part->module->file, &part->disassembly).goroutine_in_r14;

        for (size_t i = 0; i < part->disassembly.count; i++) {
            const struct instruction *insn = &part->disassembly.insns[i];

            survey.calls |= insn->x86.flow == X86_CALL;
            if (closure_returns_at(part, insn)) {
                survey.returns++;
                survey.lacks_goroutine |= !has_goroutine;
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
         part < closure->parts + closure->part_count; part++) {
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
        if (jump->x86.probing != X86_UNPROBEABLE)
            err = add_site(timing, site, SITE_CALL_LEAVE, function->label);
    }
    return err;
}

static int refuse(const struct timing *timing, const struct function *function, const char *problem,
                  const char *objection)
{
    return error_set(ENOTSUP,
                     "%s cannot be timed safely: %s, and a uretprobe is unsafe because %s; %strace "
                     "its caller, or count it with `oldtrace calls --func`",
                     function->label, problem, objection, timing->space ? "" : "use -p, ");
}

static int plan_returns(struct timing *timing, const struct function *function,
                        const struct closure *closure, const char *objection)
{
    struct survey survey = survey_closure(closure);
    struct placement entry;

    if (closure->gap_count && !survey.returns)
        return refuse(timing, function, text_format("it leaves by %s", closure->gaps[0].why),
                      objection);

    int err = placement_find(function->at, function->label,
                             (struct placement_needs){.arguments = timing->arguments}, &entry);
    if (err)
        return err;
    entry.site.enter.reenters = entry.loops;
    entry.site.enter.continues = !entry.loops && closure->recursion_count;

    /* Go moves a stack only during a call, so without one the stack pointer tells calls apart. */
    if (entry.site.in_coroutine && (survey.lacks_goroutine || !entry.site.coroutine.present)) {
        entry.site.in_coroutine = survey.calls;
        err = survey.calls ? follow_goroutines(timing, function->at.module) : 0;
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
    const char *objection = uretprobe_objection(&timing->check, function->at);
    struct closure closure;
    int err = closure_open(&closure, timing->space, function->at);

    if (err && err != -ENOENT)
        return err;

    bool bounded = !err;
    if (objection && (!bounded || closure.gap_count))
        objection = uretprobe_last_objection(&timing->check, function->at, &closure);
    if (!objection && closure.recursion_count)
        objection = "it can recurse";
    if (!objection) {
        err = plan_uretprobe(timing, function);
        objection = err == -ENOTSUP ? "its entry does not suit one" : NULL;
    }
    if (objection) {
        log_verbose("%s gets no uretprobe: %s", function->label, objection);
        err = bounded ? plan_returns(timing, function, &closure, objection)
                      : refuse(timing, function, "nothing tells where it ends", objection);
    }
    closure_close(&closure);
    return err;
}
