/*
 * Estimates allocations from the samples that the Go runtime takes for its own heap profile.
 *
 * Each P counts down a number of bytes that it draws from an exponential distribution with the mean
 * runtime.MemProfileRate, and samples the allocation that reaches zero. So an object is sampled
 * with the probability 1 - exp(-size / rate), whatever the order of allocations. The size is that
 * of the object's size class, and tiny objects that share a block count as the block.
 *
 * A P that has no countdown yet, because the rate was 0 or has just changed, samples its next
 * allocation for certain. Such a sample stands only for itself.
 */
#include <math.h>
#include <stdlib.h>

#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/runtime/go/go.h"
#include "symbolize/go/variables.h"

#define MAX_SAMPLER_FRAMES 12

#define TAKE_SAMPLE "runtime.profilealloc"
#define TAG_OBJECT "runtime.setprofilebucket"

enum tag {
    TAG_NO_SAMPLE, /* a site in the allocator itself */
    TAG_RANDOM,
    TAG_RANDOM_IF_SMALL, /* before Go 1.12, an object as large as the rate is always sampled */
    TAG_CERTAIN,
};

/* Turns an entry site into one that aggregates samples by stack and size, and sums the rate. */
static void make_sample_site(const struct go_copy *go, struct site *site, struct operand size,
                             uint64_t rate)
{
    memset(site->args, 0, sizeof(site->args));
    site->action = SITE_ALLOC;
    site->tag = go_version(go) < 12 ? TAG_RANDOM_IF_SMALL : TAG_RANDOM;
    site->args[ALLOC_SIZE] = site->args[ALLOC_KIND] = size;
    site->args[ALLOC_EXTRA] = go_variable(go, site, rate);
    site->at.semaphore = rate + go->host->module.bias - go->module.bias;
    site->at.semaphore_base = GO_DEFAULT_RATE;
}

/* mcache.nextSample, given the thread's m. Before Go 1.24 it fits in 32 bits. */
static struct operand countdown_of(const struct go_copy *go, struct operand m)
{
    const struct go_layout *layout = go_binary_layout(go->host->binary);
    struct operand cache = operand_load(m, layout->m_p, sizeof(uint64_t));

    /* Without it, every sample passes for a random one. */
    if (!layout->m_p)
        return operand_constant(1);
    cache = operand_load(cache, layout->p_mcache, sizeof(uint64_t));
    return operand_load(cache, GO_MCACHE_NEXT_SAMPLE,
                        go_version(go) >= 24 ? sizeof(uint64_t) : sizeof(uint32_t));
}

/* Two sites on the entry of profilealloc(m, object, size), of which each hit passes only one. */
static int plan_at_entry(const struct go_copy *go, uint64_t rate, struct plan *plan)
{
    struct site *random;
    int error = go_plan_entry(go, plan, TAKE_SAMPLE, 1 << 0 | 1 << 2, &random);

    if (error)
        return error;

    /* A countdown that has run out is negative since Go 1.24, and was at least 1 before. */
    uint64_t last_certain = go_version(go) >= 24 ? INT64_MAX : 0;
    struct operand countdown = countdown_of(go, random->args[0]);
    make_sample_site(go, random, random->args[2], rate);
    random->filters[1] = filter_range(countdown, 0, last_certain);

    struct site *certain = plan_add(plan);
    if (!certain)
        return error_no_memory();
    *certain = certain[-1];
    certain->tag = TAG_CERTAIN;
    certain->at.shares_trap = true;
    certain->filters[1] = filter_range(countdown, last_certain + 1, UINT64_MAX);
    return 0;
}

/*
 * A profile-guided build may inline all of the sampler but its last step, which runs on the system
 * stack: a closure that captures the object and its bucket, and calls setprofilebucket() with them.
 * The countdown is gone by then. But the sampler is inlined only if it ran often in the profile,
 * and in such a program the Ps have had their countdowns since it started.
 */
static int plan_at_last_step(const struct go_copy *go, uint64_t rate, struct plan *plan)
{
    const struct symbol *closure = NULL;
    struct site *site = NULL;
    int error = 0;

    while (!error && (closure = go_find_inliner(go, TAG_OBJECT, closure))) {
        struct operand bucket = operand_load(operand_register(CPU_DX), 16, sizeof(uint64_t));

        error = function_plan_entry(plan, &go->module, closure, 0, &site);
        if (!error)
            make_sample_site(go, site, operand_load(bucket, GO_BUCKET_SIZE, sizeof(uint64_t)),
                             rate);
    }
    if (error || (site && !go_binary_function(go->binary, TAG_OBJECT)))
        return error;
    error = go_plan_entry(go, plan, TAG_OBJECT, 1 << 1, &site);
    if (!error)
        make_sample_site(go, site, operand_load(site->args[1], GO_BUCKET_SIZE, sizeof(uint64_t)),
                         rate);
    return error;
}

int go_plan_samples(const struct go_copy *go, struct process *process, struct plan *plan)
{
    const struct module *host = &go->host->module;

    if (!go_binary_layout(go->host->binary))
        return error_set(ENOTSUP, "the allocation sampler is known only for Go 1.%d to 1.%d",
                         GO_OLDEST_KNOWN, GO_NEWEST_KNOWN);

    uint64_t rate = go_find_sampling_rate(host->file), sweeper = go_find_sweeper(host->file);
    if (!rate || !sweeper)
        return error_set(ENOTSUP, "the allocation sampler of %s cannot be found", host->path);
    if (!process)
        return error_set(ENOTSUP, "the allocation sampler can be used only in a known process");

    /* The runtime's start-up would overwrite the rate. A process that has exited is past that. */
    uint64_t started = 0;
    if ((process_read(process, sweeper + host->bias, &started, sizeof(started)) || !started) &&
        process_alive(process))
        return error_set(EAGAIN, "the Go runtime in %s has not started yet", host->path);
    return go_find_inliner(go, TAKE_SAMPLE, NULL) ? plan_at_last_step(go, rate, plan)
                                                  : plan_at_entry(go, rate, plan);
}

/* Makes the stack start in the allocator, as it does with -s. */
static void drop_sampler_frames(struct stack *stack)
{
    static const char allocator[] = "runtime.mallocgc";
    size_t first = 0;

    for (size_t i = 0; i < stack->depth && i < MAX_SAMPLER_FRAMES; i++) {
        const char *name = stack->frames[i].name;

        /* A dot would make it a closure. */
        if (strncmp(name, allocator, strlen(allocator)) == 0 &&
            !strchr(name + strlen(allocator), '.'))
            first = i;
        else if (first)
            break;
    }
    stack->depth -= first;
    memmove(stack->frames, stack->frames + first, stack->depth * sizeof(*stack->frames));
}

static double probability_of(enum tag tag, double size, double rate)
{
    if (tag == TAG_CERTAIN || rate <= 1 || (tag == TAG_RANDOM_IF_SMALL && size >= rate))
        return 1;
    return -expm1(-size / rate);
}

static int add(struct estimator *estimator, struct allocation *allocation,
               const struct allocation_sink *sink)
{
    enum tag tag = allocation->site->tag;

    (void)estimator;
    if (tag != TAG_NO_SAMPLE && allocation->objects > 0 && allocation->bytes > 0) {
        if (allocation->stack)
            drop_sampler_frames(allocation->stack);
        allocation_scale(allocation, probability_of(tag, allocation->bytes / allocation->objects,
                                                    allocation->extra / allocation->objects));
    }
    return sink->take(sink->context, allocation);
}

struct estimator *go_new_estimator(struct tracee *tracee)
{
    (void)tracee;
    return estimator_new(add);
}
