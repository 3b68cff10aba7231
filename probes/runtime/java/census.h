/*
 * Measures what share of a thread's bytes is in large arrays, by reading whole TLABs from the heap.
 *
 * The samples cannot tell that. A large array that does not fit decides where the next buffer
 * starts, so in a program that repeats itself, the ends of the buffers favour some sites and avoid
 * others. A buffer that is picked beforehand and read in full has no such bias. It shows classes
 * and sizes but no stacks, so this is stratified sampling: the census gives each stratum its bytes,
 * and the samples within a stratum divide them among the stacks.
 *
 * A stratum is a class and a power of two in size. All small objects are one stratum.
 */
#pragma once

#include "compat/util/table.h"
#include "probes/runtime/common/estimator.h"
#include "symbolize/java/hotspot.h"

#define CENSUS_LARGE_BYTES 4096
#define CENSUS_MAX_STRATA 32

/* One process's. Zeroed at first. */
struct census {
    struct table strata;
    uint64_t began_ns, refills, buffer_bytes; /* so far */
};

/* One thread's. Zeroed at first. */
struct census_watch {
    uint64_t start, size; /* of the buffer that it is filling */
    struct hotspot_object first;
    uint64_t bytes_to_skip, stride;
    bool is_known; /* the last buffer that was picked could be read */
    size_t count;
    struct census_share {
        struct stratum *stratum;
        double share;
    } shares[CENSUS_MAX_STRATA];
    /* The small objects' share of that buffer, and its variance from one buffer to the next. */
    double small_share, share_variance;
    double small_bytes, small_variance; /* that wait for a sample */
};

/* The thread has taken a new buffer for this object, so its last one is full and can be read. */
void census_refill(struct census *census, struct census_watch *watch, struct hotspot *jvm,
                   const struct hotspot_object *object, uint64_t start, uint64_t size);
/*
 * Shares out the unseen bytes that the sample stands for, and gives it those that are waiting in
 * its own stratum. Only a sample that ends a whole buffer may speak for the small objects.
 */
void census_share(struct census *census, struct census_watch *watch,
                  const struct hotspot_object *object, bool ends_buffer,
                  struct allocation *allocation);
/* Gives out what is waiting in one stratum, with its last stack. False once nothing is left. */
bool census_settle(struct census *census, struct allocation *allocation);
void census_clear(struct census *census);
