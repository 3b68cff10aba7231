/* Plans the tool's probes for a process, or for all of them, and puts them in place. */
#pragma once

#include "core/run/tracer.h"

enum arm_flags {
    ARM_SETTLED = 1, /* no runtime is expected to be loaded later */
    ARM_ROOT = 2,    /* it is older than every probe, so it cannot have inherited any */
};

/* -ENOENT or -EAGAIN if the process does not have what the tool needs, as yet. */
int arm_target(struct tracer *tracer, struct target *target, unsigned flags);
/* program holds runtime; both are NULL if the tool needs no runtime. */
int arm_host(struct tracer *tracer, const struct runtime *runtime, const struct module *program);

/* Starts to trace a process, whose user probes are seen to elsewhere. */
int arm_admit(struct tracer *tracer, struct target *target);
/* The target, as the runtime that planned this deployment sees it. NULL if that cannot be had. */
struct tracee *arm_tracee(struct tracer *tracer, struct target *target,
                          const struct deployment *deployment);
/* Tells BPF what to do with a process's hits. */
void arm_mark(struct tracer *tracer, uint32_t tgid, enum process_state state);
