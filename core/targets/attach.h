/* Plans a run's probes for one process, or for all of them, and puts them in place. */
#pragma once

#include "core/targets/targets.h"

enum attach_flags {
    ATTACH_SETTLED = 1, /* no runtime is expected to be loaded later */
    ATTACH_ROOT = 2,    /* the process is older than every probe, so it has inherited none */
};

/* -ENOENT or -EAGAIN if the process does not yet have what the planner needs. */
int attach_target(struct targets *targets, struct target *target, unsigned flags);
/* The same for a process that the user did not name: its refusal does not end the run. */
int attach_or_skip(struct targets *targets, struct target *target, unsigned flags);
/* Probes the sites in files that a traced process has mapped since it was last planned. */
int attach_new_files(struct targets *targets, struct target *target);
/* program holds runtime; both are NULL if the planner needs no runtime. */
int attach_host(struct targets *targets, const struct runtime *runtime,
                const struct module *program);

/* Counts a process as traced, whose user probes are seen to elsewhere. */
int attach_admit(struct targets *targets, struct target *target);
/* The target, as the runtime that planned this deployment sees it. NULL if that cannot be had. */
struct tracee *attach_tracee(struct targets *targets, struct target *target,
                             const struct deployment *deployment);
/* Tells BPF what to do with a process's hits. */
void attach_mark(struct targets *targets, uint32_t tgid, enum process_state state);
