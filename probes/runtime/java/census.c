#include "probes/runtime/java/census.h"

#include <stdlib.h>

#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "probes/runtime/java/cycle.h"

#define MAX_STRATA 256
/* The budget for reading TLABs: a first allowance, and then a steady rate. */
#define FIRST_BYTES (64 << 20)
#define BYTES_PER_SECOND (8 << 20)

struct stratum_key {
    const char *class_name;
    uint64_t size_bits;
};

struct stratum {
    double bytes, variance; /* that wait for a sample */
    uint64_t size;          /* of the last object that was seen */
    struct stack stack;
};

struct count {
    struct census *census;
    struct census_watch *watch;
    double bytes;
};

/* NULL for a small object, and for one that there is no room for. */
static struct stratum *stratum_of(struct census *census, const struct hotspot_object *object)
{
    if (object->size < CENSUS_LARGE_BYTES)
        return NULL;

    const struct stratum_key key = {object->class_name, __builtin_clzll(object->size)};
    struct stratum *stratum = table_count(&census->strata) < MAX_STRATA
                                  ? table_put(&census->strata, &key, sizeof(key), sizeof(*stratum))
                                  : table_get(&census->strata, &key, sizeof(key));
    if (stratum)
        stratum->size = object->size;
    return stratum;
}

/* The first object was seen when it was allocated, and the last is the JVM's filler. */
static bool count_object(void *context, const struct hotspot_object *object, uint64_t offset)
{
    struct count *count = context;
    struct census_watch *watch = count->watch;
    size_t i = 0;

    if (!offset)
        return hotspot_objects_alike(object, &watch->first);
    if (offset + object->size >= watch->size)
        return true;
    count->bytes += (double)object->size;

    struct stratum *stratum = stratum_of(count->census, object);
    while (stratum && i < watch->count && watch->shares[i].stratum != stratum)
        i++;
    if (stratum && i == watch->count && i < CENSUS_MAX_STRATA)
        watch->shares[watch->count++] = (struct census_share){stratum, 0};
    if (stratum && i < watch->count)
        watch->shares[i].share += (double)object->size;
    return true;
}

static void read_buffer(struct census *census, struct census_watch *watch, struct hotspot *jvm)
{
    struct count count = {census, watch, 0};

    watch->count = 0;
    /* A buffer that has been collected and used again does not add up to its size. */
    watch->is_known =
        hotspot_walk_objects(jvm, watch->start, watch->size, count_object, &count) == watch->size &&
        count.bytes > 0;
    if (!watch->is_known)
        return;

    double small_share = 1;
    for (size_t i = 0; i < watch->count; i++) {
        watch->shares[i].share /= count.bytes;
        small_share -= watch->shares[i].share;
    }
    /* Half the square of a successive difference, as is usual for a systematic sample. */
    double change = watch->stride ? small_share - watch->small_share : 0;
    watch->share_variance = change * change / 2;
    watch->small_share = small_share;
}

void census_refill(struct census *census, struct census_watch *watch, struct hotspot *jvm,
                   const struct hotspot_object *object, uint64_t start, uint64_t size)
{
    uint64_t now_ns = clock_now_ns();

    census->began_ns = census->began_ns ?: now_ns;
    census->buffer_bytes += size;
    census->refills++;
    /*
     * A buffer speaks for the bytes up to the next pick, so its chance must go by its size. Picked
     * by number, the scraps at the end of G1's regions would be favoured.
     */
    if (watch->start && watch->bytes_to_skip >= watch->size) {
        watch->bytes_to_skip -= watch->size;
    } else if (watch->start) {
        uint64_t mean_size = 1 + census->buffer_bytes / census->refills;
        double seconds = (double)(now_ns - census->began_ns) / NS_PER_SECOND;

        read_buffer(census, watch, jvm);
        watch->stride = 1 + (uint64_t)((double)census->buffer_bytes /
                                       (FIRST_BYTES + seconds * BYTES_PER_SECOND));
        watch->bytes_to_skip =
            watch->stride == 1
                ? 0
                : watch->stride * mean_size / 2 + (uint64_t)random() % (watch->stride * mean_size);
    }
    watch->first = *object;
    watch->start = start;
    watch->size = size;
}

static void pay(struct stratum *stratum, struct allocation *allocation)
{
    allocation->bytes += stratum->bytes;
    allocation->bytes_variance = stratum->variance;
    stratum->bytes = stratum->variance = 0;
}

void census_share(struct census *census, struct census_watch *watch,
                  const struct hotspot_object *object, bool ends_buffer,
                  struct allocation *allocation)
{
    struct stratum *own = stratum_of(census, object);
    double unseen = watch->is_known ? allocation->bytes - (double)object->size : 0;

    allocation->bytes -= unseen;
    watch->small_bytes += unseen;
    watch->small_variance += unseen * unseen * watch->share_variance * (double)(watch->stride - 1);
    for (size_t i = 0; watch->is_known && i < watch->count; i++) {
        double bytes = unseen * watch->shares[i].share;

        watch->shares[i].stratum->bytes += bytes;
        watch->shares[i].stratum->variance += bytes * bytes * (double)(watch->stride - 1);
        watch->small_bytes -= bytes;
    }
    if (own) {
        stack_copy_frames(&own->stack, allocation->stack);
        pay(own, allocation);
    } else if (ends_buffer) {
        allocation->bytes += watch->small_bytes;
        allocation->bytes_variance = watch->small_variance;
        watch->small_bytes = watch->small_variance = 0;
    }
}

bool census_settle(struct census *census, struct allocation *allocation)
{
    struct stratum *stratum = table_first(&census->strata);

    while (stratum && stratum->bytes <= 0)
        stratum = table_next(stratum);
    if (!stratum)
        return false;
    if (!stratum->stack.depth)
        stack_push_name(&stratum->stack, FRAME_MARK, text_format(CYCLE_UNSAMPLED));
    *allocation = (struct allocation){
        .class_name = ((const struct stratum_key *)table_key(stratum, NULL))->class_name,
        .stack = &stratum->stack,
        .objects = stratum->bytes / (double)stratum->size};
    pay(stratum, allocation);
    return true;
}

void census_clear(struct census *census)
{
    table_clear(&census->strata);
}
