/* What the files of this folder share. */
#pragma once

#include "probes/runtime/common/runtime.h"
#include "symbolize/ruby/objects.h"

#define RUBY_PROVIDER "ruby"
#define RUBY_SLOT_BYTES 40

/* ruby.c. Its release is NULL if the build is not known. */
struct ruby_vm ruby_vm_of(const struct tracee *tracee);

/* calls.c */
int ruby_plan_calls(struct tracee *tracee, bool timed, struct plan *plan);
int ruby_check_calls(struct tracee *tracee);
const char *ruby_name_method(struct tracee *tracee, const uint64_t parts[2]);

/* x86_calls.c */
const char *ruby_find_call_sites(const struct module *module, struct plan *plan);

/* gc.c */
int ruby_plan_gc(struct tracee *tracee, struct plan *plan);
void ruby_decode_gc(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink);

/* x86_gc.c */
int ruby_plan_gc_steps(struct tracee *tracee, struct plan *plan);
void ruby_decode_gc_step(struct tracee *tracee, const struct hit *hit,
                         const struct pause_sink *sink);

/* alloc.c */
int ruby_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                    struct alloc_method *method, struct plan *plan);
struct estimator *ruby_new_estimator(struct tracee *tracee);

/* usdt_alloc.c */
int ruby_plan_usdt_alloc(struct tracee *tracee, struct alloc_method *method, struct plan *plan);
int ruby_name_usdt_allocation(struct estimator *estimator, struct allocation *allocation,
                              const struct allocation_sink *sink);
