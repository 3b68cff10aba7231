/* Where the probe for a function's entry goes, and where the arguments are by then. */
#pragma once

#include "probes/plan/linkage.h"
#include "probes/plan/plan.h"

struct placement {
    struct site site; /* all but its action and label */
    bool loops;       /* the function jumps back to the site, so one call can hit it many times */
};

/*
 * needed has a bit for each argument that must be readable, and name is for messages. -ENOTSUP if
 * no instruction can take the probe.
 */
int placement_find(struct code_address function, const char *name, unsigned needed,
                   struct placement *placement);
/* The site for a kprobe on a kernel function's entry. */
struct site placement_kernel_entry(const char *name);
/* The site for its kretprobe. */
struct site placement_kernel_return(const char *name);

/* Adds a copy of the site. */
int placement_append(struct plan *plan, const struct site *site);

/* The disassembly must have been entered at its start. */
struct calling_convention placement_convention(struct elf_file *file,
                                               const struct disassembly *function);
/* False if a probe on this instruction could harm a process on this host. */
bool placement_can_probe(const struct x86_instruction *instruction);
/* Whether a probe on this instruction costs a single step on this kernel. */
bool placement_single_steps(const struct x86_instruction *instruction);
