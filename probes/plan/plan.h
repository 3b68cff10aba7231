/* What to probe and what each probe does. Making a plan touches nothing in the target. */
#pragma once

#include "probes/attach/probe_set.h"
#include "probes/plan/operand.h"
#include "symbolize/space/space.h"

#define SITE_ARGS 8
#define SITE_TEXTS 2
#define SITE_SKIPS 3

enum site_action {
    /* Sends args and texts to user space, as a struct hit. */
    SITE_EMIT,
    /* Counts a call of "texts[0].texts[1]", or of label if it has no texts. */
    SITE_COUNT,
    /* Count and time a method, named as for SITE_COUNT. They nest on a thread, and a leave must
     * have the same texts[1] pointer as its enter. */
    SITE_METHOD_ENTER,
    SITE_METHOD_LEAVE,
    /* Time a function. They pair by label and by the place of the return address. An enter's
     * args[0..5] are the arguments, and a leave's args[0] is the result. */
    SITE_CALL_ENTER,
    SITE_CALL_LEAVE,
    /* Notes that this thread now runs the goroutine args[0]. */
    SITE_GOROUTINE,
    /* An allocation; see enum alloc_arg. texts[0], if present, names its class. Two of these may
     * share an address: each runs, with its own operands and skips. */
    SITE_ALLOC,
    /* Sends an allocation's ALLOC_SIZE, ALLOC_KIND and walked stack. Its probe is in the target
     * only during a glimpse (probes/attach/glimpse.h). */
    SITE_GLIMPSE,
};

enum alloc_arg {
    ALLOC_SIZE,
    ALLOC_FACTOR, /* multiplies the size, if present */
    ALLOC_KIND,   /* allocations are summed apart for each value of it */
    ALLOC_EXTRA,  /* a second sum, for the runtime's own use */
    ALLOC_DEDUCT, /* with a block only: the bytes are SIZE * (FACTOR - DEDUCT) */
    /* Likewise: a kind gets ALLOC_FIRST_IN_EPOCH whenever its OWNER comes with a new EPOCH. */
    ALLOC_OWNER,
    ALLOC_EPOCH,
};

/* A string in the target; 249 bytes or a few more are kept. Without a length it ends at its NUL. */
struct site_text {
    struct operand pointer, length;
};

/* A hit is ignored if low <= value <= high, unsigned. */
struct site_skip {
    struct operand value;
    uint64_t low, high;
};

struct site {
    enum site_action action;
    enum probe_kind kind;
    struct module module;        /* of a user probe */
    uint64_t address, semaphore; /* link-time */
    const char *kernel_name;     /* of a kernel probe or tracepoint */
    const char *label;           /* interned */
    int tag;                     /* for whoever planned the site */
    bool single_steps;           /* the kernel cannot emulate this instruction: a dear hit */
    bool shares_trap;            /* with an earlier site, whose hits pay for it */

    struct operand args[SITE_ARGS];
    bool extra_is_size; /* ALLOC_EXTRA is the same as ALLOC_SIZE, and need not be read again */
    bool stackless;     /* its stack is of no use, so BPF does not walk it */
    /* If present, the address of ALLOC_BLOCK_WORDS words, which are read at once. ALLOC_FACTOR,
     * ALLOC_DEDUCT, ALLOC_KIND and ALLOC_EPOCH are then each an operand_field() of those. */
    struct operand block;
    struct site_text texts[SITE_TEXTS];
    struct site_skip skips[SITE_SKIPS];

    /* The return address is at sp + return_offset: -8 for a return probe. */
    int32_t return_offset;
    /* bp is this function's own frame pointer already, no longer its caller's. */
    bool owns_frame;

    /* A SITE_CALL_ENTER that one call can reach again: hits are ignored while that call is open. */
    bool reenters;
    /* A SITE_CALL_LEAVE at a tail jump that cannot be followed: the call ends, with no time. */
    bool untimed;
    /* Recursion by tail calls. On a leave, which sits on a jump back to the entry: the call stays
     * open. On an enter: after such a jump, the hit counts as a call but starts no new time. */
    bool continues;

    /* In Go code, calls belong to a goroutine. If this operand is absent, it is the one that
     * SITE_GOROUTINE, or an earlier site that had the operand, last saw on the thread. */
    bool in_go;
    struct operand goroutine;
};

static inline bool site_is_user(const struct site *site)
{
    return site->kind == PROBE_USER || site->kind == PROBE_USER_RETURN;
}

/* A zeroed plan is empty. */
struct plan {
    struct site *sites;
    size_t count;
};

/* A new zeroed site, or NULL without memory. Earlier sites may move. */
struct site *plan_add(struct plan *plan);
void plan_clear(struct plan *plan);

/* One hit of a SITE_EMIT site. */
struct hit {
    const struct site *site;
    uint64_t time_ns;
    pid_t pid, tid;
    uint64_t args[SITE_ARGS];
    const char *texts[SITE_TEXTS]; /* interned; "" if absent, "[unreadable]" if not readable */
    bool faulted;                  /* a load of some operand failed, and gave 0 */
};
