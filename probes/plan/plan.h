/*
 * A plan says what to probe and what each probe does. It is a list of sites, and making it touches
 * nothing in the target.
 *
 * For example, timing a function takes one SITE_CALL_ENTER site at its entry, and a SITE_CALL_LEAVE
 * site on each of its return instructions. The loader fits one BPF program to each site.
 */
#pragma once

#include "probes/plan/operand.h"
#include "symbolize/space/space.h"
#include "symbolize/x86/abi.h"

#define SITE_ARGS 8
#define SITE_STRINGS 2
#define SITE_FILTERS 3
#define SITE_INNER_CALLERS 6

enum probe_kind {
    PROBE_USER,
    PROBE_KERNEL,
    PROBE_KERNEL_RETURN,
    PROBE_TRACEPOINT,
};

static inline bool probe_is_user(enum probe_kind kind)
{
    return kind == PROBE_USER;
}

/* How many runs may share one sampling rate. */
#define MAX_RATE_SHARERS 255

/* Where a probe goes. */
struct location {
    enum probe_kind kind;
    const char *kernel_name; /* of a kernel function or a tracepoint */

    struct module module;
    uint64_t address, semaphore; /* link-time addresses; semaphore is 0 if there is none */
    /*
     * If not 0, the semaphore is no USDT counter but a 64-bit sampling rate that is off at 0. The
     * rate is then set to about this value while the site is probed (probes/attach/semaphore.h).
     */
    uint64_t semaphore_base;

    bool single_steps; /* the kernel cannot emulate the instruction, so a hit is expensive */
    bool shares_trap;  /* an earlier site is on the same instruction, and pays for the trap */
};

enum site_action {
    /* Sends args and strings to user space, as a struct hit. */
    SITE_EMIT,
    /* Counts a call of "strings[0].strings[1]", or of the label if the site has no strings. */
    SITE_COUNT,
    /*
     * These count and time a method, which is named as for SITE_COUNT. Calls nest on a thread, and
     * a leave must see the same strings[1] pointer as its enter.
     */
    SITE_METHOD_ENTER,
    SITE_METHOD_LEAVE,
    /*
     * These time a function. A leave belongs to the enter that has the same label and its return
     * address in the same place, or the same frame.key. An enter's args[0..5] are the arguments; a
     * leave's args[0] is the result.
     */
    SITE_CALL_ENTER,
    SITE_CALL_LEAVE,
    /* Notes that this thread now runs the coroutine args[0]. */
    SITE_COROUTINE,
    /* Records an allocation. Its args are enum alloc_arg, and strings[0] may name its class. */
    SITE_ALLOC,
    /* Notes whether (args[0]) the thread is jumping to a SITE_ALLOC with a counted request. */
    SITE_ALLOC_FORWARD,
    /* The request whose return address is in the same place has given the block args[0]. */
    SITE_ALLOC_RETURN,
    /* The block args[0] is freed; or, if there is an args[1], so many bytes there are unmapped. */
    SITE_FREE,
};

enum alloc_arg {
    ALLOC_SIZE,
    ALLOC_FACTOR, /* if present, it multiplies the size */
    ALLOC_KIND,   /* allocations are aggregated separately for each value of it */
    ALLOC_EXTRA,  /* a second value to add up, for the runtime's own use */
    ALLOC_OUT,    /* where the block's address is stored, if it is not returned */
};

/* A string in the target, of which about 250 bytes are kept. With no length, it ends at its NUL. */
struct site_string {
    struct operand pointer, length;
};

/* A hit is ignored if value - origin lies from low to high. The range may wrap around. */
struct site_filter {
    struct operand value;
    uint64_t low, high;
    struct operand origin;
};

static inline struct site_filter filter_range(struct operand value, uint64_t low, uint64_t high)
{
    return (struct site_filter){.value = value, .low = low, .high = high};
}

/* Ignores a hit unless the two are equal. */
static inline struct site_filter filter_unless(struct operand value, struct operand wanted)
{
    return (struct site_filter){value, 1, UINT64_MAX, wanted};
}

/*
 * An interpreter's call is known by its frame, and not by the machine stack. Any operand of the
 * site but filters[0] may start from the frame's address.
 */
struct site_frame {
    struct operand address;
    struct operand key; /* pairs an enter with its leave; where it is 0, the thread does */
    /* The method has no strings for a name, but args[0] and args[1], for the runtime to name. */
    bool named_later;
    bool is_popped; /* at a leave: the frame is no longer among the thread's script frames */
};

/* Strings that are objects, with a header that tells their length and their characters' width. */
struct boxed_strings {
    uint32_t ascii_start, other_start; /* of the characters, in the object */
};

struct site {
    struct location at;
    const char *label; /* interned */
    int tag;           /* for the use of whoever planned the site */

    struct operand args[SITE_ARGS];
    struct site_string strings[SITE_STRINGS];
    struct boxed_strings boxed; /* zeroed for plain strings */
    struct site_filter filters[SITE_FILTERS];
    struct site_frame frame;
    /* A bit for each argument that points to a string which is to be copied, at enter and leave. */
    uint8_t string_arguments;

    /* The return address is at sp + return_offset. That is -8 for a kretprobe. */
    int32_t return_offset;
    /* The function has set up its frame pointer, so bp no longer holds its caller's. */
    bool owns_frame;

    /*
     * Where coroutines move between threads, a call belongs to its coroutine. If the operand is
     * absent, that is the last one seen on the thread, by SITE_COROUTINE or any site that has it.
     */
    bool in_coroutine;
    struct operand coroutine;
    struct coroutine_layout coroutine_layout;

    enum site_action action;
    union {
        struct {
            /* A loop leads back to this site, so hits are ignored while the call is open. */
            bool reenters;
            /* The function tail-calls itself. Such a hit counts as a call, but starts no timer. */
            bool continues;
        } enter; /* SITE_CALL_ENTER */
        struct {
            /* The site is a tail call that cannot be followed: the call ends, and gets no time. */
            bool untimed;
            /* The site is a tail call to the function itself: the call stays open. */
            bool continues;
        } leave; /* SITE_CALL_LEAVE */
        struct {
            /* A request of another size allocates nothing. With a max_size of 0, there is none. */
            uint64_t min_size, max_size;
            /* Requests that were counted elsewhere return to these offsets from the site. */
            int32_t inner_callers[SITE_INNER_CALLERS];
            /* Such requests also come from a SITE_ALLOC_FORWARD. */
            bool jumped_to;
            bool maps_memory; /* it is mmap, and no allocator */
        } alloc;              /* SITE_ALLOC */
    };
};

static inline bool site_is_user(const struct site *site)
{
    return probe_is_user(site->at.kind);
}

/* True if the call is a method's, whose name comes with each hit. */
static inline bool site_names_methods(const struct site *site)
{
    return site->frame.address.present && !site->label;
}

/* A zeroed plan is empty. */
struct plan {
    struct site *sites;
    size_t count;
};

/* A new zeroed site, or NULL without memory. Earlier sites may move. */
struct site *plan_add(struct plan *plan);
void plan_clear(struct plan *plan);
/* From this site on, turns each SITE_CALL_ENTER into a SITE_COUNT, and removes the others. */
void plan_count_only(struct plan *plan, size_t first);

/* One hit of a site, with the values of its operands. */
struct hit {
    const struct site *site;
    uint64_t time_ns;
    pid_t pid, tid;
    uint64_t args[SITE_ARGS];
    const char *strings[SITE_STRINGS]; /* interned; "" if absent, "[unreadable]" after a fault */
    bool faulted;                      /* some operand could not be read, and is 0 */
};
