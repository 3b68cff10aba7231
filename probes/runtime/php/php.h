/* What the files of this folder share. */
#pragma once

#include "probes/runtime/common/runtime.h"

/* startup.c */
enum code_motion php_code_motion(const struct tracee *tracee);

/* x86_calls.c */
const char *php_find_call_sites(const struct module *module, struct plan *plan);

/* gc.c */
int php_plan_gc(struct tracee *tracee, struct plan *plan);
void php_decode_gc(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink);

/* alloc.c */
int php_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                   struct alloc_method *method, struct plan *plan);
struct estimator *php_new_estimator(struct tracee *tracee);
