/* Plans for functions: finding them by name, placing probes cheaply, and timing them safely. */
#pragma once

#include "probes/plan/plan.h"

/*
 * Appends a SITE_EMIT site, labelled with the function's name, that is hit exactly once for each
 * call, at the cheapest safe instruction. args[0..5] are the arguments by the function's calling
 * convention; those in the bit mask needed are sure to be present. It may use filters[0].
 */
int function_plan_entry(struct plan *plan, const struct module *module,
                        const struct symbol *function, unsigned needed, struct site **site);

/*
 * Appends a SITE_EMIT site for each way that the function returns, with args[0]
 * the result. Returns how many it appended: the caller adjusts the last so many sites.
 */
int function_plan_returns(struct plan *plan, const struct module *module,
                          const struct symbol *function);

/*
 * Appends SITE_ALLOC_RETURN sites, of which one is hit whenever the function returns, itself or
 * through a tail call. It leaves out those that the plan has. Unless the function has to have
 * finished its writes, a site may be on a branch before the return, which is much cheaper.
 */
int function_plan_results(struct plan *plan, struct space *space, const struct module *module,
                          const struct symbol *function, bool after_writes);

struct function_request {
    char *const *specs; /* "LIB:NAME" or "NAME"; NAME may be a glob or demangled */
    size_t count;
    bool timed;          /* SITE_CALL_ENTER and SITE_CALL_LEAVE instead of SITE_COUNT */
    bool bare_is_kernel; /* otherwise a bare NAME is sought in every module */
    unsigned arguments;  /* how many are needed */
};

/*
 * Plans the functions that the user named, each once, labelled "LIB:NAME" with LIB as typed (or the
 * bare NAME). With a NULL space, the files are sought on the host, for every process. A shared
 * library that the process has yet to load is planned too. -ENOENT if a library or function is not
 * there; -EAGAIN if the process has not resolved an IFUNC yet.
 *
 * A function that loops back to its entry gets the sites of a timed one even when it is not timed.
 */
int function_plan(struct plan *plan, struct space *space, const struct function_request *request);

/*
 * If the plan times calls in coroutines, makes sure that it has a SITE_COROUTINE site where the
 * scheduler switches them. Sets *planned to whether it has one.
 */
int function_plan_scheduler(struct plan *plan, bool *planned);
