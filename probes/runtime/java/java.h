/* What the files of this folder share. */
#pragma once

#include "compat/util/table.h"
#include "probes/runtime/common/runtime.h"
#include "symbolize/java/hotspot.h"

enum java_tag {
    JAVA_SAFEPOINT_BEGIN,
    JAVA_SAFEPOINT_REACHED,
    JAVA_SAFEPOINT_END,
    JAVA_OPERATION_BEGIN,
    JAVA_OPERATION_END,
    JAVA_POOL_BEFORE, /* USDT probes, one hit for each pool */
    JAVA_POOL_AFTER,
    JAVA_SURVEY_BEFORE, /* without them: a manager begins to ask each pool for its usage */
    JAVA_SURVEY_AFTER,
    JAVA_SURVEY_ANSWER,
    JAVA_NEW_TLAB,
    JAVA_OUTSIDE_TLAB,
    JAVA_THREAD_EXIT,
    JAVA_OBJECT,        /* its class and size come from the probe */
    JAVA_OBJECT_HEADER, /* they come from its header */
};

/* What decoding needs from a hit, after enum alloc_arg. */
enum {
    JAVA_ARG_RETIRED = ALLOC_EXTRA + 1,
    JAVA_ARG_TLAB_START,
    JAVA_ARG_TLAB_TOP,
    JAVA_ARG_THREAD,
    JAVA_ARG_HEADER = ALLOC_EXTRA + 1, /* HOTSPOT_HEADER_WORDS of them */
};

/* In a JavaThread: its bytes in earlier buffers and outside them, and its present buffer. */
struct java_thread_offsets {
    int32_t retired, start, top, end;
};

#define JAVA_HEAP_WORD 8
#define JAVA_MAX_ROWS 64
#define JAVA_MAX_POOLS 16
#define JAVA_MAX_DESCRIPTION 160

/* A row that waits for its safepoint to end, so that rows come in the order in which they began. */
struct java_row {
    uint64_t start_ns, end_ns;
    char description[JAVA_MAX_DESCRIPTION];
    bool changes_nothing;
};

struct java_safepoint {
    uint64_t begin_ns, reached_ns; /* begin_ns is 0 while the program runs */
    const char *reason;
    bool collects;
    unsigned depth; /* operations nest */
    size_t open_row, row_count;
    struct java_row rows[JAVA_MAX_ROWS];
};

struct java_state {
    struct java_safepoint safepoint;
    struct table usages, surveys;
    const char *pool_names[JAVA_MAX_POOLS];
    size_t pool_count;
    struct java_thread_offsets thread; /* zeroed unless allocations are estimated */
};

/* java.c */

/* NULL if the plan is for no process in particular. */
static inline struct hotspot *java_hotspot(const struct tracee *tracee)
{
    return tracee->space ? space_unwinder_state(tracee->space, &hotspot_unwinder) : NULL;
}

/* NULL, with one warning, without memory. */
struct java_state *java_state_of(struct tracee *tracee);
/* The function of libjvm whose mangled name begins like this, or NULL. */
const struct symbol *java_find_function(const struct module *libjvm, const char *prefix);
/* A tagged site at that function's entry. -ENOENT if it is not there. */
int java_plan_entry(struct plan *plan, const struct module *libjvm, const char *prefix,
                    unsigned needed, enum java_tag tag, struct site **site);
/* Fails if the JVM runs without the flag that this probe, "hotspot:NAME", needs. */
int java_require_probe(struct tracee *tracee, const char *probe);

/* gc.c */

int java_plan_gc(struct tracee *tracee, struct plan *plan);
void java_decode_gc(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink);

/* gc_threads.c */

bool java_gc_cpu_time(struct tracee *tracee, struct collector_time *time);

/* pools.c */

int java_plan_pools(struct tracee *tracee, struct plan *plan);
/* True if the hit completes a pool's row. */
bool java_decode_pool(struct tracee *tracee, const struct hit *hit, struct java_row *row);

/* alloc.c */

int java_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                    struct alloc_method *method, struct plan *plan);

/* samples.c */

struct estimator *java_new_estimator(struct tracee *tracee);
