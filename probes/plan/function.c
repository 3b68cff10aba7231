#include "probes/plan/function.h"

#include "compat/util/text.h"
#include "probes/plan/timing.h"
#include "symbolize/space/languages.h"

static int append(struct plan *plan, struct site site, enum site_action action, const char *label)
{
    site.action = action;
    site.label = text_intern(label, strlen(label));
    return placement_append(plan, &site);
}

int function_plan_entry(struct plan *plan, const struct module *module,
                        const struct symbol *function, unsigned needed, struct site **site)
{
    struct placement entry;
    int err = placement_find((struct code_address){module, function->address}, function->name,
                             needed, &entry);

    if (!err && entry.loops)
        err = error_set(ENOTSUP,
                        "%s in %s loops back to its first instruction, so a probe there would "
                        "see a call many times; use another build",
                        function->name, module->path);
    if (!err)
        err = append(plan, entry.site, SITE_EMIT, function->name);
    if (!err)
        *site = &plan->sites[plan->count - 1];
    return err;
}

/* A tail call is probed at its jump, because other callers reach the callee's returns too. */
static int append_gap(struct plan *plan, const struct closure_gap *gap, const char *name)
{
    if (!placement_can_probe(&gap->x86) || gap->conditional)
        return error_set(ENOTSUP, "%s in %s leaves by %s that no probe can see; use another build",
                         name, gap->part->module->path, gap->why);
    return append(plan, timing_jump_site(gap), SITE_EMIT, name);
}

int function_plan_returns(struct plan *plan, const struct module *module,
                          const struct symbol *function)
{
    size_t before = plan->count;
    struct closure closure;
    int err = closure_open_own(&closure, (struct code_address){module, function->address});

    if (err == -ENOENT)
        return error_set(ENOTSUP, "nothing in %s tells where %s ends; install its debug symbols",
                         module->path, function->name);
    for (size_t p = 0; !err && p < closure.part_count; p++) {
        const struct closure_part *part = &closure.parts[p];

        for (size_t i = 0; !err && i < part->disassembly.count; i++) {
            if (closure_returns_at(part, &part->disassembly.insns[i]))
                err = append(plan, timing_return_site(part, &part->disassembly.insns[i]), SITE_EMIT,
                             function->name);
        }
    }
    for (size_t i = 0; !err && i < closure.gap_count; i++)
        err = append_gap(plan, &closure.gaps[i], function->name);
    closure_close(&closure);
    if (err)
        plan->count = before;
    return err ? err : (int)(plan->count - before);
}

static int plan_kernel(struct plan *plan, const struct function *function, bool timed)
{
    struct site enter = placement_kernel_entry(function->kernel_name);
    struct site leave = placement_kernel_return(function->kernel_name);

    if (!timed)
        return append(plan, enter, SITE_COUNT, function->label);
    return append(plan, leave, SITE_CALL_LEAVE, function->label)
               ?: append(plan, enter, SITE_CALL_ENTER, function->label);
}

static int plan_function(struct timing *timing, const struct function *function, bool timed)
{
    struct placement entry;

    if (function->kernel_name)
        return plan_kernel(timing->plan, function, timed);
    if (timed)
        return timing_plan(timing, function);

    int err = placement_find(function->at, function->label, 0, &entry);
    if (err)
        return err;
    /* Only its returns can tell a new call from another turn of the loop. */
    return entry.loops ? timing_plan(timing, function)
                       : append(timing->plan, entry.site, SITE_COUNT, function->label);
}

static int plan_all(struct timing *timing, const struct function_list *list, bool timed)
{
    const char *first_refusal = NULL;
    size_t refused = 0;

    for (size_t i = 0; i < list->count; i++) {
        int err = plan_function(timing, &list->items[i], timed);

        if (err && (err != -ENOTSUP || !list->items[i].by_glob))
            return err;
        if (err) {
            log_verbose("%s", error_text());
            if (!refused++)
                first_refusal = text_format("%s", error_text());
        }
    }
    if (refused && refused == list->count)
        return error_set(ENOTSUP, "%s", first_refusal);
    if (refused)
        log_warning("%zu of the %zu functions that match are left out (-v lists them all): %s",
                    refused, list->count, first_refusal);
    return 0;
}

int function_plan(struct plan *plan, struct space *space, const struct function_request *request)
{
    struct function_list list = {0};
    struct timing timing = {
        .plan = plan, .space = space, .arguments = (1U << request->arguments) - 1};
    size_t before = plan->count;
    int err = 0;

    for (size_t i = 0; !err && i < request->count; i++) {
        const char *spec = request->specs[i];

        err = request->bare_is_kernel && !function_spec_colon(space, spec)
                  ? function_find_kernel(&list, spec)
                  : function_find_user(&list, space, spec);
    }
    if (!err)
        err = plan_all(&timing, &list, request->timed);
    if (err)
        plan->count = before;
    timing_close(&timing);
    function_list_clear(&list);
    return err;
}

int function_plan_scheduler(struct plan *plan, bool *planned)
{
    struct module module = {0};
    struct site *site;

    *planned = true;
    for (size_t i = 0; i < plan->count; i++) {
        if (plan->sites[i].action == SITE_COROUTINE)
            return 0;
        if (plan->sites[i].in_coroutine)
            module = plan->sites[i].at.module;
    }
    const struct symbol *scheduler = module.file ? language_abi->scheduler(module.file) : NULL;
    *planned = scheduler;
    if (!scheduler)
        return 0;
    int err = function_plan_entry(plan, &module, scheduler, 1, &site);
    if (!err)
        site->action = SITE_COROUTINE;
    return err;
}
