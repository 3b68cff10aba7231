/* The memory that a process takes from libc and the kernel. Interpreters build on this. */
#pragma once

#include "probes/runtime/common/runtime.h"

/* Plans every allocator of the process. For a live request, that includes its anonymous mappings.
 */
int native_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                      struct alloc_method *method, struct plan *plan);

/* mappings.c */

/*
 * Plans the anonymous mappings that no allocator makes for itself. Only the sites for a live
 * request can tell those apart, so without it, they are the ones that the tracee's own module
 * makes.
 */
int native_plan_mappings(const struct tracee *tracee, bool live, struct plan *plan);
/* For an interpreter that keeps small objects in pools: what it takes from malloc and mmap. */
int native_plan_below_pools(struct tracee *tracee, const struct alloc_request *request,
                            struct alloc_method *method, struct plan *plan);
