/*
 * Go's live heap, from the records that its sampler keeps for each stack.
 *
 * Like pprof, it shows the heap as of the last finished collection, since later garbage has not
 * been found yet. Before the first collection, it shows all that has been allocated.
 */
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/runtime/go/go.h"
#include "symbolize/go/heap_profile.h"
#include "symbolize/go/variables.h"

struct live_heap {
    struct estimator estimator;
    struct tracee *tracee;
    struct table
        before; /* by record: how many samples it had when oldtrace turned the sampler on */
    /* While the records are listed: */
    const struct allocation_sink *sink;
    double rate;
    bool has_collected;
};

static uint64_t rate_of(const struct go_copy *go, struct process *process)
{
    uint64_t rate = 0;

    process_read(process, go->module.bias + go_find_sampling_rate(go->module.file), &rate,
                 sizeof(rate));
    return rate;
}

static int each_record(struct live_heap *heap, const struct go_copy *go,
                       int (*visit)(void *, const struct go_heap_record *))
{
    return go_heap_records(heap->tracee->process,
                           go->module.bias + go_find_heap_records(go->module.file), visit, heap);
}

static uint64_t samples_before(const struct live_heap *heap, const struct go_heap_record *record)
{
    const uint64_t *count = table_get(&heap->before, &record->address, sizeof(record->address));

    return count ? *count : 0;
}

static int note_before(void *context, const struct go_heap_record *record)
{
    uint64_t *count = table_put(&((struct live_heap *)context)->before, &record->address,
                                sizeof(record->address), sizeof(*count));

    if (count)
        *count = record->all.allocated;
    return count ? 0 : error_no_memory();
}

static int note_collection(void *context, const struct go_heap_record *record)
{
    struct live_heap *heap = context;

    heap->has_collected |= record->settled.allocated > samples_before(heap, record);
    return 0;
}

static void name_frames(struct space *space, const struct go_heap_record *record,
                        struct stack *stack)
{
    stack_clear(stack);
    /* An inlined call has an address of its own, so each address gives only its innermost function.
     */
    for (size_t i = 0; i < record->depth && space_push_frame(space, record->frames[i], true, stack);
         i++)
        stack->depth = i + 1;
    stack->truncated =
        !stack->depth || (strcmp(stack->frames[stack->depth - 1].name, "runtime.goexit") != 0 &&
                          strcmp(stack->frames[stack->depth - 1].name, "runtime.main") != 0);
}

static int pass_on(void *context, const struct go_heap_record *record)
{
    const struct live_heap *heap = context;
    const struct go_samples *samples = heap->has_collected ? &record->settled : &record->all;
    uint64_t gone = MAX(samples->freed, samples_before(heap, record));
    struct stack stack;

    if (samples->allocated <= gone || !record->size)
        return 0;

    double objects = (double)(samples->allocated - gone);
    struct allocation allocation = {
        .objects = objects, .bytes = objects * (double)record->size, .stack = &stack};
    name_frames(heap->tracee->space, record, &stack);
    allocation_scale(&allocation, heap->rate <= 1 ? 1 : -expm1(-(double)record->size / heap->rate));
    return heap->sink->take(heap->sink->context, &allocation);
}

static int list_live(struct estimator *estimator, const struct allocation_sink *sink)
{
    struct live_heap *heap = (struct live_heap *)estimator;
    const struct go_state *state = heap->tracee->state;
    int err = 0;

    if (!process_alive(heap->tracee->process))
        return error_set(ESRCH,
                         "process %d has exited, and Go's records of its heap are gone; end the "
                         "run before it does, or report as it goes with --interval",
                         process_pid(heap->tracee->process));
    heap->sink = sink;
    for (const struct go_copy *go = state->copies;
         !err && go < array_end(state->copies, state->count); go++) {
        if (go->host != go)
            continue;
        /* After too much overhead, the probes and the rate are gone before the last report. */
        heap->rate = (double)(rate_of(go, heap->tracee->process) ?: GO_DEFAULT_RATE);
        heap->has_collected = false;
        err = each_record(heap, go, note_collection) ?: each_record(heap, go, pass_on);
    }
    return err;
}

static void free_heap(struct estimator *estimator)
{
    table_clear(&((struct live_heap *)estimator)->before);
    free(estimator);
}

static bool has_own_rate(const struct go_copy *go, struct process *process)
{
    uint64_t rate = rate_of(go, process);

    /* Other runs of oldtrace count themselves in the low bits of the rate that they share. */
    return rate && rate - GO_DEFAULT_RATE - 1 >= MAX_RATE_SHARERS;
}

int go_plan_live(struct tracee *tracee, struct alloc_method *method)
{
    const struct go_state *state = tracee->state;
    struct live_heap *heap = malloc(sizeof(*heap));
    int err = 0;

    if (!heap)
        return error_no_memory();
    *heap = (struct live_heap){.estimator = {.list_live = list_live, .free = free_heap},
                               .tracee = tracee};
    tracee->estimator = &heap->estimator;
    method->counted =
        "the whole heap as of the last collection, since this program's sampler has always run";
    for (const struct go_copy *go = state->copies;
         !err && go < array_end(state->copies, state->count); go++) {
        if (go->host == go && !go_find_heap_records(go->module.file))
            return error_set(ENOTSUP, "the heap profile of %s cannot be found; leave out --live",
                             go->module.path);
        if (go->host == go && !has_own_rate(go, tracee->process)) {
            method->counted = "what is allocated from now on and survives a collection";
            err = each_record(heap, go, note_before);
        }
    }
    return err;
}
