/* Sites that see each of a Go program's allocations exactly once. */
#include <ctype.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/runtime/go/go.h"

#define MALLOCGC "runtime.mallocgc"
/* In a type, the size of the part that can hold pointers. */
#define TYPE_POINTER_BYTES 8

/*
 * Since Go 1.24, mallocgc only chooses among these. They are probed in its place where a
 * profile-guided build has inlined it, or where specialised allocators bypass it.
 */
static const char *const general_allocators[] = {
    MALLOCGC "Tiny",  MALLOCGC "SmallNoscan",     MALLOCGC "SmallScanNoHeader",
    MALLOCGC "Large", MALLOCGC "SmallScanHeader",
};

static bool is_allocator(const char *name)
{
    return strncmp(name, MALLOCGC, strlen(MALLOCGC)) == 0;
}

/* Such as mallocgcSmallNoScanSC7 or mallocgcTinySize4, but no closure of theirs. */
bool go_allocator_is_specialised(const char *name)
{
    return is_allocator(name) && !strchr(name + strlen(MALLOCGC), '.') &&
           isdigit((unsigned char)name[strlen(name) - 1]);
}

static bool is_general(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(general_allocators); i++)
        if (strcmp(name, general_allocators[i]) == 0)
            return true;
    return false;
}

const struct symbol *go_find_inlined_allocator(const struct go_state *go, const char **name)
{
    for (size_t i = 0; i < ARRAY_SIZE(general_allocators); i++) {
        const struct symbol *inliner = go_find_inliner(go, general_allocators[i], NULL);

        if (name)
            *name = general_allocators[i];
        if (inliner)
            return inliner;
    }
    return NULL;
}

static int plan_allocator(const struct go_state *go, struct plan *plan,
                          const struct symbol *function, enum site_action action)
{
    bool typed = action == SITE_GLIMPSE;
    struct site *site;
    int error = function_plan_entry(plan, go->module, function, typed ? 3 : 1, &site);

    if (error)
        return error;

    struct operand size = site->args[0], type = site->args[1];
    memset(site->args, 0, sizeof(site->args));
    site->action = action;
    site->args[ALLOC_SIZE] = size;
    /* A null type has no pointers either, and cannot be read, which gives 0. */
    if (typed)
        site->args[ALLOC_KIND] = operand_load(type, TYPE_POINTER_BYTES, 8);
    /* A request for no bytes allocates nothing, and the runtime does not count it either. */
    if (strcmp(function->name, MALLOCGC) == 0)
        site->skips[1] = (struct site_skip){size, 0, 0};
    /* A tiny request gets here only through a tiny allocator, which has counted it. */
    if (strstr(function->name, "NoScanSC"))
        site->skips[1] = (struct site_skip){size, 0, GO_TINY_BLOCK - 1};
    return 0;
}

bool go_has_specialised_allocators(const struct go_state *go)
{
    size_t count;
    const struct symbol *functions = go_binary_functions(go->binary, &count);

    for (size_t i = 0; i < count; i++)
        if (go_allocator_is_specialised(functions[i].name))
            return true;
    return false;
}

static int plan_every_allocation(const struct go_state *go, struct plan *plan,
                                 enum site_action action)
{
    size_t count;
    const struct symbol *functions = go_binary_functions(go->binary, &count), *mallocgc;
    const struct symbol *inliner = go_find_inliner(go, MALLOCGC, NULL);
    const char *inlined = MALLOCGC;
    int error = 0;

    if (!inliner && !go_has_specialised_allocators(go)) {
        error = go_find(go, MALLOCGC, &mallocgc);
        return error ? error : plan_allocator(go, plan, mallocgc, action);
    }
    if (go_binary_version(go->binary) >= 24)
        inliner = go_find_inlined_allocator(go, &inlined);
    if (inliner)
        return error_set(ENOTSUP,
                         "%s has %s inlined into %s, where its allocations cannot be counted; "
                         "leave out -s for an estimate, or build with -pgo=off",
                         go->module->path, inlined, inliner->name);
    for (size_t i = 0; i < count && !error; i++) {
        const char *name = functions[i].name;

        if (is_allocator(name) && (is_general(name) || go_allocator_is_specialised(name)) &&
            go_binary_origin(go->binary, functions[i].address) != GO_GENERATED)
            error = plan_allocator(go, plan, &functions[i], action);
    }
    return error;
}

static bool plan_glimpses(const struct go_state *go, struct plan *plan, size_t most)
{
    size_t before = plan->count;

    if (most && plan_every_allocation(go, plan, SITE_GLIMPSE) == 0 && plan->count - before <= most)
        return true;
    plan->count = before;
    return false;
}

int go_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                  struct alloc_method *method, struct plan *plan)
{
    struct go_state *go;
    int error = go_state_get(tracee, &go);

    if (error)
        return error;
    method->frame_pointers = go_binary_version(go->binary) >= 7;
    if (!request->exact && go_plan_refills(go, plan) == 0) {
        method->estimated = true;
        method->how =
            plan_glimpses(go, plan, request->most_glimpse_sites)
                ? "at span refills and large allocations, with glimpses of their order. "
                  "Sites that share a size class can still be credited unevenly; -s N avoids that"
                : "at span refills and large allocations. Sites that take turns at one "
                  "size can be credited unevenly; -s N avoids that";
        return 0;
    }
    if (!request->exact)
        log_warning("cannot sample at span refills (%s), so every allocation hits a probe, "
                    "which costs far more",
                    error_text());
    if (go_binary_version(go->binary) > GO_NEWEST_KNOWN)
        log_warning("Go 1.%d is newer than this oldtrace: any new way to allocate is not seen",
                    go_binary_version(go->binary));
    method->sample_bytes = true;
    method->how = "at the allocator's entry";
    return plan_every_allocation(go, plan, SITE_ALLOC);
}

/* Starts the stack at the allocator's entry, so that it is the same wherever the probe was. */
static void trim_allocator(struct stack *stack)
{
    size_t entry = 0;

    while (entry < stack->depth && strncmp(stack->frames[entry], "runtime.(*mcache).", 18) == 0)
        entry++;
    if (entry == stack->depth || !is_allocator(stack->frames[entry]))
        return;
    while (entry + 1 < stack->depth && is_allocator(stack->frames[entry + 1]))
        entry++;
    stack->depth -= entry;
    memmove(stack->frames, stack->frames + entry, stack->depth * sizeof(stack->frames[0]));
}

void go_decode_alloc(struct tracee *tracee, struct allocation *allocation)
{
    go_weigh_refills(tracee->state, allocation);
    if (allocation->stack)
        trim_allocator(allocation->stack);
}

int go_note_glimpse(struct tracee *tracee, pid_t tid, struct allocation *allocation)
{
    struct go_state *go = tracee->state;
    int version = go_binary_version(go->binary);
    int class = go_span_class(version, (uint64_t)allocation->bytes, allocation->kind != 0);

    if (class < 0)
        return 0;
    trim_allocator(allocation->stack);
    int error = go->sizes_hidden ? go_learn_size(go, (uint8_t) class, allocation) : 0;
    return error ? error
                 : turns_note(&go->turns,
                              &(struct view_step){.tid = tid,
                                                  .class = (uint8_t) class,
                                                  .tiny_class = class == go_tiny_class(version),
                                                  .size = (uint32_t)allocation->bytes,
                                                  .stack = allocation->stack});
}

double go_pool_alloc(struct tracee *tracee, struct allocation *allocation, bool again)
{
    trim_allocator(allocation->stack);
    return go_pool_refills(tracee->state, allocation, again);
}
