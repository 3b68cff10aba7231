/* Names and weighs the allocations that alloc.c plans for. */
#include <math.h>
#include <stdlib.h>

#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/java/census.h"
#include "probes/runtime/java/java.h"
#include "probes/runtime/java/phases.h"
#include "probes/runtime/java/tlab.h"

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
    struct census_watch census;
    struct cycle_watch watch;
    struct loop_watch loop;
};

struct java_estimator {
    struct estimator base;
    struct tracee *tracee;
    struct table threads; /* by the address of the JavaThread */
    struct census census;
    struct table cycle_sites;
    struct phases phases;
    /* Sums over the samples so far: of what they stood for, and of its square. */
    double objects, bytes, squares;
    uint64_t unplaced; /* bytes that are yet to be passed on */
};

static struct thread *thread_of(struct java_estimator *java, uint64_t address)
{
    return table_put(&java->threads, &address, sizeof(address), sizeof(struct thread));
}

/* All that a live thread has allocated, and the room in its buffer. */
static bool read_counters(const struct java_estimator *java, uint64_t thread, uint64_t *total,
                          uint64_t *room)
{
    const struct java_thread_offsets *at = &java_state_of(java->tracee)->thread;
    const int32_t offsets[] = {at->retired, at->start, at->top, at->end};
    uint64_t words[ARRAY_SIZE(offsets)];

    for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
        if (process_read(java->tracee->process, thread + offsets[i], &words[i], sizeof(*words)))
            return false;
    }
    *total = words[0] + words[2] - words[1];
    *room = words[3] - words[2];
    /* Otherwise the buffer was replaced between two reads. */
    return words[1] <= words[2] && words[2] <= words[3];
}

static void open_account(void *context, uint64_t address)
{
    struct thread *thread = thread_of(context, address);
    uint64_t total, room;

    if (thread && read_counters(context, address, &total, &room))
        thread->account = tlab_open(total, room);
}

static void close_thread(struct java_estimator *java, struct thread *thread, uint64_t total)
{
    java->unplaced += tlab_close(&thread->account, total) + llround(thread->census.small_bytes);
    phases_leave(&java->phases, &thread->loop);
    table_remove(&java->threads, thread);
}

/* Bytes that the cycles or the phases have moved are as uncertain as the samples they came from. */
static void set_variance(const struct java_estimator *java, struct allocation *allocation)
{
    double size = allocation->objects > 0 ? allocation->bytes / allocation->objects : 0;

    if (size <= 0 || java->bytes <= 0)
        return;
    allocation->bytes_variance += allocation->bytes * java->squares / java->bytes;
    allocation->objects_variance = allocation->bytes_variance / (size * size);
}

static uint64_t total_at(const struct allocation *allocation)
{
    const uint64_t *args = allocation->hit->args;

    return args[JAVA_ARG_RETIRED] + (args[ALLOC_EXTRA]
                                         ? args[ALLOC_SIZE]
                                         : args[JAVA_ARG_TLAB_TOP] - args[JAVA_ARG_TLAB_START]);
}

static void look_at_heap(struct java_estimator *java, struct thread *thread,
                         const struct hotspot_object *first, uint64_t start, uint64_t size)
{
    struct hotspot *jvm = java_hotspot(java->tracee);

    cycle_watch_refill(&thread->watch, jvm, first, start, size);
    census_refill(&java->census, &thread->census, jvm, first, start, size);
    java->base.urgent_until_ns = clock_now_ns() + URGENT_FOR_NS;
}

static void weigh_sample(struct java_estimator *java, struct thread *thread,
                         struct allocation *allocation)
{
    const uint64_t *args = allocation->hit->args;
    const struct tlab_sample sample = {args[ALLOC_SIZE], args[ALLOC_EXTRA], total_at(allocation)};
    const struct tlab_weight weight = tlab_weigh(&thread->account, &sample);
    struct hotspot_object object = {allocation->class_name, sample.size};
    struct hotspot *jvm = java_hotspot(java->tracee);
    double size = (double)(sample.size ?: 1), bytes = (double)weight.bytes;

    java->unplaced += weight.unplaced;
    java->objects += bytes / size;
    java->bytes += allocation->bytes = bytes;
    java->squares += bytes * fmax(0, bytes - size);
    if (jvm && sample.new_tlab)
        look_at_heap(java, thread, &object, args[JAVA_ARG_TLAB_START], sample.new_tlab);
    /* A cycle that has large objects in it shares out their bytes itself. */
    for (size_t i = 0; i < thread->watch.cycle.count; i++)
        thread->census.is_known &= thread->watch.cycle.kinds[i].object.size < CENSUS_LARGE_BYTES;
    census_share(&java->census, &thread->census, &object, weight.ends_buffer, allocation);
    cycle_share(&java->cycle_sites, &thread->watch.cycle, &object, allocation);
    phases_hold(&java->phases, &thread->loop,
                &(struct loop_sample){object, sample.total - sample.size, &thread->watch.cycle},
                allocation);
    allocation->objects = allocation->bytes / size;
    allocation->bytes_variance += allocation->bytes * fmax(0, allocation->bytes - size);
    allocation->objects_variance = allocation->bytes_variance / (size * size);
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

static void name_allocation(struct hotspot *jvm, struct allocation *allocation)
{
    if (allocation->site->tag == JAVA_OBJECT_HEADER)
        read_header(jvm, allocation);
    else if (allocation->site->tag != JAVA_OBJECT)
        complete_class_name(jvm, allocation);
    allocation->class_name = allocation->class_name ? hotspot_plain_name(allocation->class_name)
                                                    : text_format("[unknown class]");
    keep_java_frames(allocation->stack);
}

static int add(struct estimator *estimator, struct allocation *allocation,
               const struct allocation_sink *sink)
{
    struct java_estimator *java = (struct java_estimator *)estimator;
    enum java_tag tag = allocation->site->tag;
    struct thread *thread = NULL;

    if (tag != JAVA_OBJECT && tag != JAVA_OBJECT_HEADER &&
        !(thread = thread_of(java, allocation->hit->args[JAVA_ARG_THREAD])))
        return error_no_memory();
    if (thread && tag == JAVA_THREAD_EXIT) {
        close_thread(java, thread, total_at(allocation));
        return 0;
    }
    name_allocation(java_hotspot(java->tracee), allocation);
    if (thread)
        weigh_sample(java, thread, allocation);
    return sink->take(sink->context, allocation);
}

static bool settle_cycles(struct java_estimator *java, struct allocation *allocation)
{
    struct hotspot_object object;
    uint64_t misses;

    while (cycle_settle(&java->cycle_sites, allocation, &object, &misses)) {
        if (misses >= MANY_MISSES)
            script_warn_once(UNSAMPLED_SITES);
        if (!phases_add(&java->phases, &object, allocation))
            return true;
    }
    return false;
}

static bool settle(struct java_estimator *java, struct allocation *allocation)
{
    if (census_settle(&java->census, allocation) || settle_cycles(java, allocation) ||
        phases_settle(&java->phases, allocation))
        return true;
    for (struct thread *each = table_first(&java->threads); each; each = table_next(each))
        phases_divide(&java->phases, &each->loop);
    if (java->phases.in_doubt)
        script_warn_once(STUCK_SAMPLES);
    return phases_settle(&java->phases, allocation);
}

/* The bytes are exact. Their number of objects can only be guessed from the sizes of the others. */
static int pass_on_unplaced(struct java_estimator *java, const struct allocation_sink *sink)
{
    double bytes = (double)java->unplaced;
    double objects = java->bytes > 0 ? bytes * java->objects / java->bytes : 1;

    java->unplaced = 0;
    return bytes > 0 ? sink->take(sink->context,
                                  &(struct allocation){.objects = objects,
                                                       .bytes = bytes,
                                                       .objects_variance = objects * objects})
                     : 0;
}

static int flush(struct estimator *estimator, bool last, const struct allocation_sink *sink)
{
    struct java_estimator *java = (struct java_estimator *)estimator;
    struct allocation allocation;
    int err = 0;

    for (struct thread *each = table_first(&java->threads), *next; last && each; each = next) {
        uint64_t total, room;

        next = table_next(each);
        close_thread(java, each,
                     read_counters(java, *(const uint64_t *)table_key(each, NULL), &total, &room)
                         ? total
                         : 0);
    }
    while (!err && settle(java, &allocation)) {
        set_variance(java, &allocation);
        err = sink->take(sink->context, &allocation);
    }
    return err ?: pass_on_unplaced(java, sink);
}

static void release(struct estimator *estimator)
{
    struct java_estimator *java = (struct java_estimator *)estimator;

    for (struct thread *each = table_first(&java->threads); each; each = table_next(each))
        phases_leave(&java->phases, &each->loop);
    table_clear(&java->threads);
    census_clear(&java->census);
    table_clear(&java->cycle_sites);
    table_clear(&java->phases.sites);
    free(java);
}

/* It starts out urgent, because names can be read only while the JVM lives. */
struct estimator *java_new_estimator(struct tracee *tracee)
{
    struct java_state *state = java_state_of(tracee);
    struct java_estimator *java = state ? malloc(sizeof(*java)) : NULL;
    struct hotspot *jvm = java_hotspot(tracee);

    if (!java)
        return NULL;
    *java = (struct java_estimator){
        {.add = add, .flush = flush, .free = release, .urgent_until_ns = UINT64_MAX},
        .tracee = tracee};
    if (jvm && state->thread.retired)
        hotspot_list_threads(jvm, open_account, java);
    return &java->base;
}
