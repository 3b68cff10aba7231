/* What the parts of the Go runtime's support share. */
#pragma once

#include "probes/runtime/common/runtime.h"
#include "probes/runtime/go/turns.h"
#include "symbolize/go/binary.h"

#define GO_MAX_REASONS 64
#define GO_SPAN_CLASSES 256

/* The stop of the world that is under way. The runtime allows only one at a time. */
struct go_stop {
    uint64_t start_ns, stopped_ns; /* 0 until seen */
    const char *reason;            /* interned, or NULL */
};

/* Of a SITE_ALLOC. */
enum go_tag {
    GO_COUNTED,
    GO_REFILL,
    GO_HAND_BACK,
    GO_SHARE, /* of slots that were pooled, whose number is its extra */
};

/* The slots of one span class, in one report. */
struct go_slots {
    double spare; /* free in the spans that processors took, after the allocation that took each */
    double returned;                   /* handed back unused, and not yet deducted */
    double first_refills, first_spare; /* of those that followed a collection */
};

/* The spans of one class. Each that a collection takes back leads to a refill. */
struct go_traffic {
    double taken, handed_back;
    double after_collections; /* their ratio, as of the last time that BPF's sums were read */
};

struct go_state {
    const struct module *module;
    const struct go_binary *binary;
    const char *reasons[GO_MAX_REASONS]; /* by the runtime's stwReason, since Go 1.21 */
    const char *next_reason;             /* before Go 1.21 */
    struct go_stop stop;
    struct go_slots slots[GO_SPAN_CLASSES];
    bool slots_applied;
    struct go_traffic traffic[GO_SPAN_CLASSES];
    struct turns turns;
    bool sizes_hidden;  /* a refill shows only the size of its slots */
    struct table sizes; /* what glimpses have shown instead */
};

/* The tracee's state, made on first use. Fails if the program's pclntab cannot be read. */
int go_state_get(struct tracee *tracee, struct go_state **state);

/* go_sites.c. Errors name what the program lacks. */

int go_find(const struct go_state *go, const char *name, const struct symbol **function);
/* A function that holds an inlined copy of the named one, starting after previous; or NULL. */
const struct symbol *go_find_inliner(const struct go_state *go, const char *name,
                                     const struct symbol *previous);
/* The same, and lastly the function itself, unless the linker dropped it. */
const struct symbol *go_find_holder(const struct go_state *go, const char *name,
                                    const struct symbol *previous);
int go_plan_entry(const struct go_state *go, struct plan *plan, const char *name, unsigned needed,
                  struct site **site);
/*
 * Appends a SITE_EMIT site on each call of callee in the function; with after, only on those that
 * directly follow a call of that. args[0] and args[1] are the callee's first two words of
 * arguments. Returns how many it appended, and -ENOENT for none.
 */
int go_plan_calls(const struct go_state *go, struct plan *plan, const struct symbol *function,
                  const char *after, const char *callee);
/* Likewise, just after each call. With the register convention, args[0] is its result. */
int go_plan_results(const struct go_state *go, struct plan *plan, const struct symbol *function,
                    const char *callee);
/* Likewise, on an instruction just before each return, which is cheaper than the return itself. */
int go_plan_endings(const struct go_state *go, struct plan *plan, const struct symbol *function);
/* True if the function's body leaves its first argument in the slot that its caller reserved. */
bool go_keeps_first_argument(const struct go_state *go, const struct symbol *function);
/* That slot's nth word, for a site that owns its frame (depth 0) or for one of its callers. */
struct operand go_argument_slot(unsigned depth, unsigned word);
/* Where a function with stack arguments first copies the first, for a site in one of its callees.
 */
bool go_find_argument_copy(const struct go_state *go, const struct symbol *function,
                           struct operand *copy);

/* go_gc.c */

int go_plan_gc(struct tracee *tracee, struct plan *plan);
void go_decode_gc(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink);

/* go_alloc.c */

int go_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                  struct alloc_method *method, struct plan *plan);
void go_decode_alloc(struct tracee *tracee, struct allocation *allocation);
int go_note_glimpse(struct tracee *tracee, pid_t tid, struct allocation *allocation);
double go_pool_alloc(struct tracee *tracee, struct allocation *allocation, bool again);
/* True for an allocator of one size or size class, which compiled code may call directly. */
bool go_allocator_is_specialised(const char *name);
bool go_has_specialised_allocators(const struct go_state *go);
/* A function into which an allocator that mallocgc calls is inlined, or NULL. name may be NULL. */
const struct symbol *go_find_inlined_allocator(const struct go_state *go, const char **name);

/* go_sizes.c */

/* By the minor version of Go. -1 for a request that takes no slot of a span. */
int go_span_class(int version, uint64_t size, bool has_pointers);
int go_tiny_class(int version);
/* The mean size that glimpses have seen a stack's innermost function of the program ask for. */
int go_learn_size(struct go_state *go, uint8_t class, const struct allocation *allocation);
double go_learnt_size(const struct go_state *go, uint8_t class, const struct stack *stack,
                      double otherwise);

/* go_refill.c */

/* On failure, the plan is as it was. */
int go_plan_refills(struct go_state *go, struct plan *plan);

/* go_weights.c */

double go_pool_refills(struct go_state *go, struct allocation *allocation, bool again);
bool go_share_refills(struct tracee *tracee, struct allocation *allocation);
void go_survey_refills(struct tracee *tracee, const struct allocation *allocation);
/* Leaves the allocations of other sites as they are. */
void go_weigh_refills(struct go_state *go, struct allocation *allocation);
