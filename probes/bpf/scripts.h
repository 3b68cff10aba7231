/* Tells BPF where the interpreters keep their frames. bpfobj/script.bpf.c captures them. */
#pragma once

#include "bpfobj/script.h"
#include "probes/bpf/maps.h"

/*
 * From now on hits in this process, and in any that has no layout of its own, are sent with their
 * script frames. tgid may be SCRIPT_ANY_PROCESS.
 */
int scripts_describe(struct maps *maps, uint32_t tgid,
                     const struct script_description *description);
/* Loads the capture for each kind of program that may start one, unless that has been done. */
int scripts_load(struct maps *maps);
