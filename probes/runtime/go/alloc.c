/* Plans Go's allocation probes. The sites in this file see each allocation exactly once. */
#include <ctype.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/runtime/go/go.h"

#define MALLOCGC "runtime.mallocgc"
#define TINY_BLOCK 16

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
static bool allocator_is_specialised(const char *name)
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

static const struct symbol *find_inlined_allocator(const struct go_copy *go, const char **name)
{
    for (size_t i = 0; i < ARRAY_SIZE(general_allocators); i++) {
        const struct symbol *inliner = go_find_inliner(go, general_allocators[i], NULL);

        *name = general_allocators[i];
        if (inliner)
            return inliner;
    }
    return NULL;
}

static int plan_allocator(const struct go_copy *go, struct plan *plan,
                          const struct symbol *function)
{
    struct site *site;
    int error = function_plan_entry(plan, &go->module, function, 1, &site);

    if (error)
        return error;

    struct operand size = site->args[0];
    memset(site->args, 0, sizeof(site->args));
    site->action = SITE_ALLOC;
    site->args[ALLOC_SIZE] = size;
    /* A request for no bytes allocates nothing, and the runtime does not count it either. */
    if (strcmp(function->name, MALLOCGC) == 0)
        site->filters[1] = filter_range(size, 0, 0);
    /* A tiny request gets here only through a tiny allocator, which has counted it. */
    if (strstr(function->name, "NoScanSC"))
        site->filters[1] = filter_range(size, 0, TINY_BLOCK - 1);
    return 0;
}

static bool has_specialised_allocators(const struct go_copy *go)
{
    size_t count;
    const struct symbol *functions = go_binary_functions(go->binary, &count);

    for (size_t i = 0; i < count; i++)
        if (allocator_is_specialised(functions[i].name))
            return true;
    return false;
}

static int plan_every_allocation(const struct go_copy *go, struct plan *plan)
{
    size_t count;
    const struct symbol *functions = go_binary_functions(go->binary, &count), *mallocgc;
    const struct symbol *inliner = go_find_inliner(go, MALLOCGC, NULL);
    const char *inlined = MALLOCGC;
    int error = 0;

    if (!inliner && !has_specialised_allocators(go)) {
        error = go_find(go, MALLOCGC, &mallocgc);
        return error ? error : plan_allocator(go, plan, mallocgc);
    }
    if (go_version(go) >= 24)
        inliner = find_inlined_allocator(go, &inlined);
    if (inliner)
        return error_set(ENOTSUP,
                         "%s has %s inlined into %s, where its allocations cannot be counted; "
                         "leave out -s for an estimate, or build with -pgo=off",
                         go->module.path, inlined, inliner->name);
    for (size_t i = 0; i < count && !error; i++) {
        const char *name = functions[i].name;

        if (is_allocator(name) && (is_general(name) || allocator_is_specialised(name)) &&
            go_binary_origin(go->binary, functions[i].address) != GO_GENERATED)
            error = plan_allocator(go, plan, &functions[i]);
    }
    return error;
}

static int plan_all_samples(const struct go_state *state, struct process *process,
                            struct plan *plan)
{
    size_t before = plan->count;
    int error = 0;

    for (size_t i = 0; i < state->count && !error; i++)
        error = go_plan_samples(&state->copies[i], process, plan);
    if (error)
        plan->count = before;
    return error;
}

int go_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                  struct alloc_method *method, struct plan *plan)
{
    struct go_state *state;
    int error = go_state_open(tracee, &state);

    if (error)
        return error;
    method->frame_pointers = go_binary_version(state->copies[0].binary) >= 7;
    if (request->live && request->exact)
        return error_set(ENOTSUP,
                         "Go records the frees of sampled objects only, so --live cannot see "
                         "every one; leave out -s");
    if (!request->exact) {
        error = plan_all_samples(state, tracee->process, plan);
        method->estimated = !error;
        method->how = "from the Go runtime's own samples";
        if (request->live)
            return error ?: go_plan_live(tracee, method);
        if (error != -ENOTSUP)
            return error;
        log_note("%s, so every allocation is probed", error_text());
        error = 0;
    }
    method->sample_bytes = true;
    method->how = "at the allocator's entry";
    for (const struct go_copy *go = state->copies;
         go < array_end(state->copies, state->count) && !error; go++) {
        if (go_version(go) > GO_NEWEST_KNOWN)
            log_warning("Go 1.%d is newer than this oldtrace: any new way to allocate is not seen",
                        go_version(go));
        error = plan_every_allocation(go, plan);
    }
    return error;
}
