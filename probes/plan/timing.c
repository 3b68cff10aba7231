#include "probes/plan/timing.h"

#include "compat/util/text.h"
#include "probes/plan/go_calls.h"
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
    uint64_t key[] = {(uintptr_t)site.module.file, site.address, (uintptr_t)label, action};
    uint64_t trap[] = {(uintptr_t)site.module.file, site.address, site.kind};

    if (table_get(&timing->probed, key, sizeof(key)))
        return 0;
    site.action = action;
    site.label = label;
    site.shares_trap = table_get(&timing->probed, trap, sizeof(trap));
    if (!table_put(&timing->probed, trap, sizeof(trap), 0))
        return error_no_memory();
    return table_put(&timing->probed, key, sizeof(key), 0) ? placement_append(timing->plan, &site)
                                                           : error_no_memory();
}

static struct site site_on(const struct body_part *part, const struct x86_instruction *instruction)
{
    struct go_call go = go_call_of(part->module->file, &part->routine);

    return (struct site){
        .kind = PROBE_USER,
        .module = *part->module,
        .address = instruction->address,
        .single_steps = placement_single_steps(instruction),
        .in_go = go.in_go,
        .goroutine = go.goroutine_in_r14 ? operand_register(CPU_R14) : (struct operand){0},
    };
}

struct site timing_return_site(const struct body_part *part, const struct step *step)
{
    struct site site = site_on(part, &step->instruction);

    site.args[0] =
        site.in_go ? go_call_result(part->module->file, &part->routine) : operand_register(CPU_AX);
    return site;
}

struct site timing_jump_site(const struct body_gap *jump)
{
    struct site site = site_on(jump->part, &jump->instruction);

    site.return_offset = jump->sp == FRAME_UNKNOWN ? 0 : -jump->sp;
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

    struct site leave = {.kind = PROBE_USER_RETURN,
                         .module = entry.site.module,
                         .address = entry.site.address,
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

    const struct symbol *execute = go_binary_function(elf_file_go(module->file), name);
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
    return add_site(timing, entry.site, SITE_GOROUTINE, text_format("%s", name));
}

struct survey {
    size_t returns;
    bool calls;
    bool lacks_goroutine; /* at some return */
};

static struct survey survey_body(const struct body *body)
{
    struct survey survey = {0};

    for (const struct body_part *part = body->parts; part < body->parts + body->part_count;
         part++) {
        bool has_goroutine = go_call_of(part->module->file, &part->routine).goroutine_in_r14;

        for (size_t i = 0; i < part->routine.count; i++) {
            const struct step *step = &part->routine.steps[i];

            survey.calls |= step->instruction.flow == X86_CALL;
            if (body_returns_at(part, step)) {
                survey.returns++;
                survey.lacks_goroutine |= !has_goroutine;
            }
        }
    }
    return survey;
}

static int add_returns(struct timing *timing, const struct function *function,
                       const struct body *body, bool in_go)
{
    int err = 0;

    for (const struct body_part *part = body->parts; part < body->parts + body->part_count;
         part++) {
        for (size_t i = 0; !err && i < part->routine.count; i++) {
            if (!body_returns_at(part, &part->routine.steps[i]))
                continue;

            struct site site = timing_return_site(part, &part->routine.steps[i]);
            site.in_go = in_go;
            err = add_site(timing, site, SITE_CALL_LEAVE, function->label);
        }
    }
    return err;
}

static int add_jumps(struct timing *timing, const struct function *function,
                     const struct body *body, const struct site *entry)
{
    size_t count = body->gap_count + (entry->continues ? body->recursion_count : 0);
    int err = 0;

    for (size_t i = 0; !err && i < count; i++) {
        bool is_gap = i < body->gap_count;
        const struct body_gap *jump =
            is_gap ? &body->gaps[i] : &body->recursions[i - body->gap_count];
        struct site site = timing_jump_site(jump);

        site.in_go = entry->in_go;
        site.untimed = is_gap;
        site.continues = !is_gap;
        if (jump->instruction.probing != X86_UNPROBEABLE)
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
                        const struct body *body, const char *objection)
{
    struct survey survey = survey_body(body);
    struct placement entry;

    if (body->gap_count && !survey.returns)
        return refuse(timing, function, text_format("it leaves by %s", body->gaps[0].why),
                      objection);

    int err = placement_find(function->at, function->label,
                             (struct placement_needs){.arguments = timing->arguments}, &entry);
    if (err)
        return err;
    entry.site.reenters = entry.loops;
    entry.site.continues = !entry.loops && body->recursion_count;

    /* Go moves a stack only during a call, so without one the stack pointer tells calls apart. */
    if (entry.site.in_go && (survey.lacks_goroutine || !entry.site.goroutine.present)) {
        entry.site.in_go = survey.calls;
        err = survey.calls ? follow_goroutines(timing, function->at.module) : 0;
    }
    if (!err)
        err = add_returns(timing, function, body, entry.site.in_go);
    if (!err)
        err = add_jumps(timing, function, body, &entry.site);
    if (!err)
        err = add_site(timing, entry.site, SITE_CALL_ENTER, function->label);
    if (!err && body->gap_count && !function->by_glob)
        log_warning("%s can leave by %s; calls that do so are counted, but not timed",
                    function->label, body->gaps[0].why);
    return err;
}

int timing_plan(struct timing *timing, const struct function *function)
{
    const char *objection = uretprobe_objection(&timing->check, function->at);
    struct body body;
    int err = body_open(&body, timing->space, function->at);

    if (err && err != -ENOENT)
        return err;

    bool bounded = !err;
    if (objection && (!bounded || body.gap_count))
        objection = uretprobe_last_objection(&timing->check, function->at, &body);
    if (!objection && body.recursion_count)
        objection = "it can recurse";
    if (!objection) {
        err = plan_uretprobe(timing, function);
        objection = err == -ENOTSUP ? "its entry does not suit one" : NULL;
    }
    if (objection) {
        log_verbose("%s gets no uretprobe: %s", function->label, objection);
        err = bounded ? plan_returns(timing, function, &body, objection)
                      : refuse(timing, function, "nothing tells where it ends", objection);
    }
    body_close(&body);
    return err;
}
