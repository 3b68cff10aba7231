/* What the parts of the Go runtime's support share. */
#pragma once

#include "probes/runtime/common/runtime.h"
#include "symbolize/go/binary.h"

#define GO_MAX_REASONS 64
#define GO_TINY_BLOCK 16

/* The stop of the world that is under way. The runtime allows only one at a time. */
struct go_stop {
    uint64_t start_ns, stopped_ns; /* 0 until seen */
    const char *reason;            /* interned, or NULL */
};

struct go_state {
    const struct module *module;
    const struct go_binary *binary;
    const char *reasons[GO_MAX_REASONS]; /* by the runtime's stwReason, since Go 1.21 */
    const char *next_reason;             /* before Go 1.21 */
    struct go_stop stop;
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
