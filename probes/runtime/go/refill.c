/*
 * Sites on the allocator's slow paths, from which go_weights.c estimates all allocations.
 *
 * Each processor allocates small objects from one span for each span class, and the allocation that
 * finds its span full gets another. Large allocations are seen one by one.
 */
#include "compat/util/error.h"
#include "probes/runtime/go/go.h"

#define MALLOCGC "runtime.mallocgc"
#define NEXT_FREE "runtime.(*mcache).nextFree"
#define REFILL "runtime.(*mcache).refill"
#define ALLOC_LARGE "runtime.(*mcache).allocLarge"
#define RELEASE_ALL "runtime.(*mcache).releaseAll"
#define CACHE_SPAN "runtime.(*mcentral).cacheSpan"
#define UNCACHE_SPAN "runtime.(*mcentral).uncacheSpan"
#define LARGEST_SPECIALISED_SIZE 512

/* A runtime.mspan is read from here on. */
#define SPAN_BLOCK_START 48

/* The first four are fields of the block. */
struct span {
    struct operand slots, used, class, collections;
    struct operand block, slot_size;
};

static struct span span_at(const struct go_state *go, struct operand pointer)
{
    int version = go_binary_version(go->binary);
    /* 1.21 added a pointer before the later fields, and 1.22 saved a word by narrowing nelems. */
    int32_t shift = version == 21 ? 8 : 0;
    struct operand block = pointer;

    block.addend = SPAN_BLOCK_START;
    return (struct span){
        .slots = operand_field((version >= 22 ? 50 : 56) - SPAN_BLOCK_START, 2),
        .used = operand_field(96 + shift - SPAN_BLOCK_START, 2),
        .class = operand_field(98 + shift - SPAN_BLOCK_START, 1),
        .collections = operand_field(88 + shift - SPAN_BLOCK_START, 4), /* sweepgen */
        .block = block,
        .slot_size = operand_load(pointer, 104 + shift, 8),
    };
}

/* Has the site sum size times the span's free slots, for each span class. */
static void weigh_by_span(struct site *site, enum go_tag tag, struct span span, struct operand size)
{
    memset(site->args, 0, sizeof(site->args));
    site->action = SITE_ALLOC;
    site->tag = tag;
    site->args[ALLOC_SIZE] = size;
    site->args[ALLOC_EXTRA] = size;
    site->extra_is_size = true;
    site->block = span.block;
    site->args[ALLOC_FACTOR] = span.slots;
    site->args[ALLOC_DEDUCT] = span.used;
    site->args[ALLOC_KIND] = span.class;
}

/* Where the size that was asked for is: how many frames above nextFree's, or 0 if not known. */
struct size_source {
    unsigned depth;
    unsigned larger_depth; /* with specialised allocators: for the sizes that have none */
    struct operand copy;   /* if present, the argument itself has been changed */
};

/* Since Go 1.24 one of these lies between mallocgc and nextFree, unless it is inlined. */
static bool has_small_allocators(const struct go_state *go)
{
    return go_binary_function(go->binary, MALLOCGC "Tiny") ||
           go_binary_function(go->binary, MALLOCGC "SmallNoscan") ||
           go_binary_function(go->binary, MALLOCGC "SmallScanHeader") ||
           go_binary_function(go->binary, MALLOCGC "SmallScanNoHeader");
}

static bool specialised_keep_size(const struct go_state *go)
{
    size_t count;
    const struct symbol *functions = go_binary_functions(go->binary, &count);

    for (size_t i = 0; i < count; i++)
        if (go_allocator_is_specialised(functions[i].name) &&
            !go_keeps_first_argument(go, &functions[i]))
            return false;
    /* They replace this one. With both linked, either may be in use. */
    return !go_binary_function(go->binary, MALLOCGC "Tiny");
}

static struct size_source find_size(const struct go_state *go)
{
    const struct symbol *mallocgc = go_binary_function(go->binary, MALLOCGC);
    struct size_source source = {.depth = 1}, unknown = {0};

    if (!mallocgc || !go_keeps_first_argument(go, mallocgc) ||
        go_find_inliner(go, MALLOCGC, NULL) || go_find_inliner(go, NEXT_FREE, NULL))
        return unknown;
    /* Before Go 1.16, mallocgc rounds its argument up in place. */
    if (go_binary_version(go->binary) < 16 && !go_find_argument_copy(go, mallocgc, &source.copy))
        return unknown;
    if (has_small_allocators(go)) {
        if (go_find_inlined_allocator(go, NULL))
            return unknown;
        source.depth = 2;
    }
    if (!go_has_specialised_allocators(go))
        return source;
    return specialised_keep_size(go)
               ? (struct size_source){.depth = 1, .larger_depth = source.depth}
               : unknown;
}

/* The site lies in this function, and has the new span as args[0]. */
static int weigh_refill(const struct go_state *go, struct plan *plan, size_t index,
                        const struct symbol *function, const struct size_source *source)
{
    unsigned below = strcmp(function->name, REFILL) == 0; /* frames, from nextFree's */
    struct span span = span_at(go, plan->sites[index].args[0]);
    struct operand size = source->copy.present ? source->copy
                          : source->depth      ? go_argument_slot(below + source->depth, 0)
                                               : span.slot_size;

    weigh_by_span(&plan->sites[index], GO_REFILL, span, size);
    if ((below || strcmp(function->name, NEXT_FREE) == 0) &&
        go_keeps_first_argument(go, function)) {
        plan->sites[index].args[ALLOC_OWNER] = go_argument_slot(0, 0); /* the mcache */
        plan->sites[index].args[ALLOC_EPOCH] = span.collections;
    }
    if (!source->larger_depth)
        return 0;

    /* A pair of sites: one for the sizes that have a specialised allocator, one for the rest. */
    struct site *larger = plan_add(plan), *smaller = &plan->sites[index];
    if (!larger)
        return error_no_memory();
    *larger = *smaller;
    larger->args[ALLOC_SIZE] = larger->args[ALLOC_EXTRA] =
        go_argument_slot(below + source->larger_depth, 0);
    larger->skips[1] = (struct site_skip){span.slot_size, 0, LARGEST_SPECIALISED_SIZE};
    smaller->skips[1] =
        (struct site_skip){span.slot_size, LARGEST_SPECIALISED_SIZE + 1, UINT64_MAX};
    return 0;
}

/*
 * After a refill, nextFree asks the new span for a slot. That call has the span at hand, and is on
 * the goroutine's stack even where the refill itself ran on the system stack, before Go 1.12.
 */
static int plan_next_slot(const struct go_state *go, struct plan *plan,
                          const struct symbol *function)
{
    const char *refill = go_binary_version(go->binary) < 12 ? "runtime.systemstack" : REFILL;

    return go_plan_calls(go, plan, function, refill, "runtime.(*mspan).nextFreeIndex");
}

/* A profile-guided build inlines those two calls, so there the span is taken as it arrives. */
static int plan_small(const struct go_state *go, struct plan *plan,
                      const struct size_source *source)
{
    bool guided = go_binary_profile_guided(go->binary);
    const char *name = guided ? REFILL : NEXT_FREE;
    const struct symbol *function = go_find_holder(go, name, NULL);
    int error = function ? 0 : go_find(go, name, &function);

    for (; function && !error; function = go_find_holder(go, name, function)) {
        size_t first = plan->count;
        int added = guided ? go_plan_results(go, plan, function, CACHE_SPAN)
                           : plan_next_slot(go, plan, function);

        error = added < 0 ? added : 0;
        for (int i = 0; i < added && !error; i++)
            error = weigh_refill(go, plan, first + i, function, source);
    }
    return error;
}

static int plan_hand_back(const struct go_state *go, struct plan *plan)
{
    const struct symbol *function = go_find_holder(go, RELEASE_ALL, NULL);
    int added = function ? 0 : go_find(go, RELEASE_ALL, &function);

    for (; function && added >= 0; function = go_find_holder(go, RELEASE_ALL, function)) {
        added = go_plan_calls(go, plan, function, NULL, UNCACHE_SPAN);
        for (int i = 1; i <= added; i++) {
            struct site *site = &plan->sites[plan->count - i];

            weigh_by_span(site, GO_HAND_BACK, span_at(go, site->args[1]), operand_constant(1));
            site->stackless = true;
        }
    }
    return added < 0 ? added : 0;
}

static void count_one(struct site *site, struct operand size)
{
    memset(site->args, 0, sizeof(site->args));
    site->action = SITE_ALLOC;
    site->args[ALLOC_SIZE] = size;
}

static int plan_large(const struct go_state *go, struct plan *plan)
{
    const struct symbol *mallocgc;
    struct site *site;
    int added;

    if (go_binary_version(go->binary) >= 16) {
        int error = go_plan_entry(go, plan, ALLOC_LARGE, 1 << 1, &site);

        if (!error)
            count_one(site, site->args[1]);
        return error;
    }

    /* largeAlloc runs on the system stack, and is all that mallocgc switches to it for. */
    added = go_find(go, MALLOCGC, &mallocgc);
    if (!added)
        added = go_plan_calls(go, plan, mallocgc, NULL, "runtime.systemstack");
    for (int i = 1; i <= added; i++)
        count_one(&plan->sites[plan->count - i], go_argument_slot(0, 0));
    return added < 0 ? added : 0;
}

static int check_build(const struct go_state *go)
{
    static const char *const needed[] = {CACHE_SPAN, UNCACHE_SPAN, ALLOC_LARGE, NULL};

    if (!go_binary_version_known(go->binary))
        return error_set(ENOTSUP, "spans are known only for Go 1.%d to 1.%d", GO_OLDEST_KNOWN,
                         GO_NEWEST_KNOWN);
    for (const char *const *name = needed; *name; name++)
        if (go_find_inliner(go, *name, NULL))
            return error_set(ENOTSUP, "this profile-guided build has %s inlined", *name);
    return 0;
}

int go_plan_refills(struct go_state *go, struct plan *plan)
{
    size_t before = plan->count;
    struct size_source source = find_size(go);
    int error = check_build(go);

    if (!error)
        error = plan_small(go, plan, &source);
    if (!error)
        error = plan_hand_back(go, plan);
    if (!error)
        error = plan_large(go, plan);
    if (error)
        plan->count = before;
    go->sizes_hidden = !error && !source.depth;
    if (go->sizes_hidden)
        log_note("this build hides the sizes that were asked for: unless a glimpse has seen their "
                 "site, small objects count as their size class, and tiny ones by the block of %d "
                 "bytes",
                 GO_TINY_BLOCK);
    return error;
}
