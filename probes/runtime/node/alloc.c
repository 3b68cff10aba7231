/*
 * Estimates what a Node program allocates on V8's heap.
 *
 * Generated code takes objects from a linear allocation area by moving a pointer, and calls into V8
 * only when an object does not fit. V8 then calls ComputeLimit(start, end, size) for the next area.
 * That object is a sample, picked in proportion to its size, and it stands for the bytes that were
 * taken from the last area. Large objects have their own spaces, and are all seen.
 */
#include <math.h>
#include <stdlib.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/runtime/native/allocator.h"
#include "probes/runtime/node/node.h"

enum tag {
    TAG_LARGE,
    TAG_AREA,
};

enum {
    ARG_START = ALLOC_OUT + 1,
    ARG_END,
    /* The collector's threads make allocators of their own for each collection. */
    MAX_ALLOCATORS = 1024,
};

static const char *const LIMITS[] = {"_ZNK2v88internal13MainAllocator12ComputeLimitEmmm",
                                     "_ZNK2v88internal19SpaceWithLinearArea12ComputeLimitEmmm"};
static const char *const LARGE_SPACES[] = {"_ZN2v88internal19NewLargeObjectSpace11AllocateRawE",
                                           "_ZN2v88internal19OldLargeObjectSpace11AllocateRawE"};
/* A stack with one of these is the collector's, which is moving objects and making none. */
static const char *const COLLECTORS[] = {
    "v8::internal::Heap::CollectGarbage", "v8::internal::Scavenger", "v8::internal::Evacuat",
    "v8::internal::PageEvacuationJob", "v8::platform::DefaultJobWorker"};

/* The area that one of V8's allocators has. */
struct area {
    uint64_t start, end;
    bool is_collectors;
    double unplaced; /* bytes that wait for the next sample */
};

struct areas {
    struct estimator estimator;
    struct table by_allocator;
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static int plan_large_objects(const struct module *module, struct plan *plan)
{
    struct allocator allocator = {.module = module};
    size_t count, first = plan->count;
    const struct symbol *functions = elf_file_functions(module->file, &count);
    int err = 0;

    for (const struct symbol *function = functions; !err && function < array_end(functions, count);
         function++) {
        for (size_t i = 0; !err && i < ARRAY_SIZE(LARGE_SPACES); i++) {
            if (starts_with(function->name, LARGE_SPACES[i]) && !strchr(function->name, '.'))
                err = allocator_add(
                    &allocator, function,
                    (struct signature){.size = strstr(function->name, "LocalHeap") ? 2 : 1,
                                       .factor = NO_ARGUMENT});
        }
    }
    if (!err)
        err = allocator_plan(&allocator, 0, plan);
    for (struct site *site = plan->sites + first; site < array_end(plan->sites, plan->count);
         site++)
        site->args[ALLOC_SIZE].size = sizeof(int);
    allocator_close(&allocator);
    return err;
}

int node_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                    struct alloc_method *method, struct plan *plan)
{
    const struct module *module = &tracee->module;
    const struct symbol *limit =
        elf_file_symbol(module->file, LIMITS[0]) ?: elf_file_symbol(module->file, LIMITS[1]);
    struct site *site;

    if (request->live)
        return runtime_refuse_live(tracee, "V8");
    if (request->exact)
        return error_set(ENOTSUP,
                         "-s needs to see every object, but V8's compiled code makes them "
                         "with no call; leave out -s, or add -l c to see every call of malloc");
    if (!limit)
        return error_set(ENOTSUP,
                         "%s has no symbols for V8's heap; install its debug symbols, or add -l c "
                         "to see its calls of malloc",
                         module->path);

    int err =
        plan_large_objects(module, plan) ?: function_plan_entry(plan, module, limit, 0xf, &site);
    if (err)
        return err;
    const struct operand args[SITE_ARGS] = {[ALLOC_KIND] = site->args[0],
                                            [ARG_START] = site->args[1],
                                            [ARG_END] = site->args[2],
                                            [ALLOC_SIZE] = site->args[3]};
    memcpy(site->args, args, sizeof(args));
    site->action = SITE_ALLOC;
    site->tag = TAG_AREA;
    *method = (struct alloc_method){.estimated = true,
                                    .needs_hits = true,
                                    .how = "at V8's allocation slow path",
                                    .counted = "the JavaScript heap, without buffers"};
    return 0;
}

static bool is_collecting(const struct stack *stack)
{
    for (size_t i = 0; i < stack->depth; i++) {
        for (size_t n = 0; stack->frames[i].kind != FRAME_SCRIPT && n < ARRAY_SIZE(COLLECTORS);
             n++) {
            if (starts_with(stack->frames[i].name, COLLECTORS[n]))
                return true;
        }
    }
    return false;
}

static int add(struct estimator *estimator, struct allocation *allocation,
               const struct allocation_sink *sink)
{
    struct table *areas = &((struct areas *)estimator)->by_allocator;
    uint64_t start = allocation->hit->args[ARG_START];
    bool collects = is_collecting(allocation->stack);

    if (allocation->site->tag == TAG_LARGE)
        return sink->take(sink->context, allocation);
    if (table_count(areas) >= MAX_ALLOCATORS)
        table_clear(areas);

    struct area *area =
        table_put(areas, &allocation->kind, sizeof(allocation->kind), sizeof(*area));
    if (!area)
        return error_no_memory();
    /* V8 also asks again within one area, to call its observers. */
    uint64_t reached = start >= area->start && start < area->end ? start : area->end;
    double size = allocation->bytes,
           taken = area->unplaced +
                   (collects && area->is_collectors ? 0 : (double)(reached - area->start));

    *area = (struct area){start, allocation->hit->args[ARG_END], collects,
                          collects || !size ? taken : 0};
    if (collects || !size)
        return 0;
    allocation->objects = 1;
    allocation_scale(allocation, size / fmax(taken, 1));
    allocation->objects_variance = fmax(allocation->objects_variance, 0);
    allocation->bytes_variance = fmax(allocation->bytes_variance, 0);
    return sink->take(sink->context, allocation);
}

static void free_areas(struct estimator *estimator)
{
    table_clear(&((struct areas *)estimator)->by_allocator);
    free(estimator);
}

struct estimator *node_new_estimator(struct tracee *tracee)
{
    struct areas *areas = malloc(sizeof(*areas));

    (void)tracee;
    if (areas)
        *areas = (struct areas){.estimator = {.add = add, .free = free_areas}};
    return areas ? &areas->estimator : NULL;
}
