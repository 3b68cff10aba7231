/* PHP's memory: the chunks that its allocator maps, or with -s each request to that allocator. */
#include <stdlib.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/runtime/native/allocator.h"
#include "probes/runtime/native/native.h"
#include "probes/runtime/php/php.h"

/* A chunk that the kernel did not align is unmapped, and mapped again with so much to spare. */
#define ALIGNMENT_SLACK ((2 << 20) - 4096)
#define MAX_REQUEST (1ULL << 47)

static const char SIZED[] = "_emalloc_";

static const struct {
    const char *name;
    struct signature signature;
} FUNCTIONS[] = {
    {"_emalloc", {.size = 0, .factor = NO_ARGUMENT}},
    {"_emalloc_large", {.size = 0, .factor = NO_ARGUMENT}},
    {"_emalloc_huge", {.size = 0, .factor = NO_ARGUMENT}},
    {"_erealloc", {.size = 1, .factor = NO_ARGUMENT}},
    {"_erealloc2", {.size = 1, .factor = NO_ARGUMENT}},
    {"_ecalloc", {.size = 1, .factor = 0}},
    {"_safe_emalloc", {.size = 1, .factor = 0}},
    {"_safe_erealloc", {.size = 2, .factor = 1}},
    {"_estrndup", {.size = 1, .factor = NO_ARGUMENT}},
};

static int add_entry_points(struct allocator *allocator)
{
    size_t count;
    const struct symbol *functions = elf_file_functions(allocator->module->file, &count);
    int err = 0;

    for (const struct symbol *function = functions; !err && function < array_end(functions, count);
         function++) {
        char *end = NULL;
        uint32_t bytes = strncmp(function->name, SIZED, strlen(SIZED))
                             ? 0
                             : strtoul(function->name + strlen(SIZED), &end, 10);

        if (bytes && !*end)
            err = allocator_add(allocator, function,
                                (struct signature){NO_ARGUMENT, NO_ARGUMENT, .bytes = bytes});
        for (size_t i = 0; !err && i < ARRAY_SIZE(FUNCTIONS); i++) {
            if (strcmp(function->name, FUNCTIONS[i].name) == 0)
                err = allocator_add(allocator, function, FUNCTIONS[i].signature);
        }
    }
    return err;
}

int php_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                   struct alloc_method *method, struct plan *plan)
{
    struct allocator allocator = {.module = &tracee->module};

    if (!request->exact) {
        int err = native_plan_below_pools(tracee, request, method, plan);

        method->counted = "the memory that PHP takes from malloc and the kernel; its values count "
                          "only when they make its heap grow";
        return err;
    }
    if (request->live)
        return error_set(ENOTSUP, "PHP drops a request's objects all at once, so --live cannot "
                                  "follow each of them; leave out -s");

    int err = add_entry_points(&allocator);
    if (!err && allocator.count <= ARRAY_SIZE(FUNCTIONS))
        err = error_set(ENOTSUP, "%s does not export the functions of its allocator; leave out -s",
                        tracee->module.path);
    if (!err)
        err = allocator_plan(&allocator, MAX_REQUEST, plan);
    *method = (struct alloc_method){
        .sample_bytes = true, .needs_hits = true, .counted = "the requests to PHP's own allocator"};
    allocator_close(&allocator);
    return err;
}

struct chunks {
    struct estimator estimator;
    uint64_t last_length;
};

static int add(struct estimator *estimator, struct allocation *allocation,
               const struct allocation_sink *sink)
{
    struct chunks *chunks = (struct chunks *)estimator;

    if (allocation->site->action == SITE_ALLOC && allocation->site->alloc.maps_memory) {
        uint64_t length = allocation->hit->args[ALLOC_SIZE], before = chunks->last_length;

        chunks->last_length = length;
        if (length == before + ALIGNMENT_SLACK)
            return 0;
    }
    return sink->take(sink->context, allocation);
}

struct estimator *php_new_estimator(struct tracee *tracee)
{
    struct chunks *chunks = malloc(sizeof(*chunks));

    (void)tracee;
    if (chunks)
        *chunks = (struct chunks){.estimator = {.add = add, .free = estimator_free}};
    return chunks ? &chunks->estimator : NULL;
}
