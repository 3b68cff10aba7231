/* What the files of this folder share. */
#pragma once

#include "probes/runtime/common/runtime.h"

/* alloc.c */
int node_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                    struct alloc_method *method, struct plan *plan);
struct estimator *node_new_estimator(struct tracee *tracee);
