/* Names and weighs the allocations that java_alloc.c plans for. */
#include <stdlib.h>

#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/java/java.h"
#include "probes/runtime/java/tlab.h"

#define MAX_THREADS 16384
/* Most programs pass through some short cycle, which is not worth a warning. */
#define MANY_MISSES 64
#define URGENT_FOR_NS (50 * NS_PER_MS)

static const char UNSAMPLED_SITES[] =
    "the program allocates in so regular a cycle that the samples keep missing some of its sites; "
    "their bytes are read from the heap, and shown under " CYCLE_UNSAMPLED
    "; -s finds their stacks";

static const char STUCK_SAMPLES[] =
    "the program makes several objects of one class and size in each turn of a regular loop, and "
    "the samples keep meeting the same one; if the others come from other sites, those are "
    "credited too little; -s tells them apart";

struct thread {
    struct tlab_account account;
    struct cycle_watch watch;
    struct seat_watch seat;
};

/* No probe tells of a thread's end, so the oldest ones make room. They only start afresh. */
static struct thread *thread_of(struct java_state *state, pid_t tid)
{
    if (table_count(&state->threads) > MAX_THREADS) {
        struct thread *oldest = table_first(&state->threads);

        seats_leave(&state->seats, &oldest->seat);
        table_remove(&state->threads, oldest);
    }
    return table_put(&state->threads, &tid, sizeof(tid), sizeof(struct thread));
}

static void weigh_sample(struct tracee *tracee, struct allocation *allocation)
{
    const uint64_t *args = allocation->hit->args;
    struct tlab_sample sample = {
        .size = args[ALLOC_SIZE],
        .new_tlab = args[ALLOC_EXTRA],
        .retired = args[JAVA_ARG_RETIRED],
        .used = args[ALLOC_EXTRA] ? args[ALLOC_SIZE]
                                  : args[JAVA_ARG_TLAB_TOP] - args[JAVA_ARG_TLAB_START],
        .free = args[JAVA_ARG_TLAB_END] - args[JAVA_ARG_TLAB_TOP],
    };
    struct hotspot_object object = {allocation->class_name, sample.size};
    struct hotspot *jvm = java_hotspot(tracee);
    struct java_state *state = java_state_of(tracee);
    bool counted = state && allocation->site->args[JAVA_ARG_RETIRED].present;
    struct thread *thread = counted ? thread_of(state, allocation->hit->tid) : NULL;

    if (thread)
        allocation->bytes = tlab_weigh(&thread->account, &sample);
    else if (sample.new_tlab)
        allocation->bytes = sample.new_tlab;
    if (sample.size)
        allocation->objects = allocation->bytes / sample.size;
    if (!thread || !jvm)
        return;
    if (sample.new_tlab)
        cycle_watch_refill(&thread->watch, jvm, &object, args[JAVA_ARG_TLAB_START],
                           sample.new_tlab);
    if (thread->watch.cycle.count || thread->watch.too_late ||
        hotspot_names_known(jvm) != state->names_known)
        state->estimator->urgent_until_ns = clock_now_ns() + URGENT_FOR_NS;
    state->names_known = hotspot_names_known(jvm);
    cycle_share(&state->cycle_sites, &thread->watch.cycle, &object, allocation);
    seats_hold(&state->seats, &thread->seat,
               &(struct seat_sample){object, sample.retired + sample.used - sample.size,
                                     &thread->watch.cycle},
               allocation);
}

/* A probe cannot read a name from a page of the class archive that the JVM has not touched. */
static void complete_class_name(struct hotspot *jvm, struct allocation *allocation)
{
    const char *name = allocation->class_name;

    if (jvm && (!name || strcmp(name, "[unreadable]") == 0))
        allocation->class_name = hotspot_class_name(jvm, allocation->kind);
}

static void read_header(struct hotspot *jvm, struct allocation *allocation)
{
    const uint64_t *args = allocation->hit->args;
    struct hotspot_object object;

    allocation->class_name = NULL;
    allocation->bytes = 0;
    if (!jvm || !hotspot_object_of(jvm, &args[JAVA_ARG_HEADER], &object))
        return;
    allocation->class_name = object.class_name;
    /* Only the runtime makes objects whose size varies, and it does pass the size. */
    allocation->bytes =
        allocation->objects * (object.size ? object.size : args[ALLOC_EXTRA] * JAVA_HEAP_WORD);
}

/* The JVM's own frames, around those of the program, say only which way it took to allocate. */
static void keep_java_frames(struct stack *stack)
{
    size_t kept = 0;

    for (size_t i = 0; i < stack->depth; i++) {
        if (stack->frames[i].kind == FRAME_MANAGED)
            stack->frames[kept++] = stack->frames[i];
    }
    if (kept)
        stack->depth = kept;
}

static void decode(struct tracee *tracee, struct allocation *allocation)
{
    struct hotspot *jvm = java_hotspot(tracee);
    enum java_tag tag = allocation->site->tag;
    bool sampled = tag == JAVA_NEW_TLAB || tag == JAVA_OUTSIDE_TLAB;

    if (tag == JAVA_OBJECT_HEADER)
        read_header(jvm, allocation);
    else if (sampled)
        complete_class_name(jvm, allocation);
    allocation->class_name = allocation->class_name ? hotspot_plain_name(allocation->class_name)
                                                    : text_format("[unknown class]");
    keep_java_frames(allocation->stack);
    if (sampled)
        weigh_sample(tracee, allocation);
}

static bool settle_cycles(struct java_state *state, struct allocation *allocation)
{
    struct hotspot_object object;
    uint64_t misses;

    while (cycle_settle(&state->cycle_sites, allocation, &object, &misses)) {
        if (misses >= MANY_MISSES)
            script_warn_once(UNSAMPLED_SITES);
        if (!seats_add(&state->seats, &object, allocation))
            return true;
    }
    return false;
}

static bool settle(struct tracee *tracee, struct allocation *allocation)
{
    struct java_state *state = tracee->state;

    if (!state)
        return false;
    if (settle_cycles(state, allocation) || seats_settle(&state->seats, allocation))
        return true;
    for (struct thread *each = table_first(&state->threads); each; each = table_next(each))
        seats_divide(&state->seats, &each->seat);
    if (state->seats.in_doubt)
        script_warn_once(STUCK_SAMPLES);
    return seats_settle(&state->seats, allocation);
}

struct java_estimator {
    struct estimator base;
    struct tracee *tracee;
};

static int add(struct estimator *estimator, struct allocation *allocation,
               const struct allocation_sink *sink)
{
    decode(((struct java_estimator *)estimator)->tracee, allocation);
    return sink->take(sink->context, allocation);
}

static int flush(struct estimator *estimator, const struct allocation_sink *sink)
{
    struct allocation allocation = {0};
    int err = 0;

    while (!err && settle(((struct java_estimator *)estimator)->tracee, &allocation))
        err = sink->take(sink->context, &allocation);
    return err;
}

static void release(struct estimator *estimator)
{
    free(estimator);
}

/* It starts out urgent, because names can be read only while the JVM lives. */
struct estimator *java_new_estimator(struct tracee *tracee)
{
    struct java_state *state = java_state_of(tracee);
    struct java_estimator *estimator = state ? malloc(sizeof(*estimator)) : NULL;

    if (!estimator)
        return NULL;
    *estimator = (struct java_estimator){{add, flush, release, UINT64_MAX}, tracee};
    return state->estimator = &estimator->base;
}

void java_release_samples(struct java_state *state)
{
    for (struct thread *each = table_first(&state->threads); each; each = table_next(each))
        seats_leave(&state->seats, &each->seat);
    table_clear(&state->threads);
    table_clear(&state->cycle_sites);
    table_clear(&state->seats.sites);
}
