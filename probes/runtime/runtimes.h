/* The list of runtimes. Code above this folder reaches a language only through it. */
#pragma once

#include "probes/runtime/common/runtime.h"

/* Code that is compiled ahead of time and has no collector, such as C. Its name is "c". */
const struct runtime *runtime_of_native_code(void);
/* By the name that -l takes, or NULL. */
const struct runtime *runtime_named(const char *name);
/* The names of the runtimes that can plan this activity, such as "go|java". Interned. */
const char *runtime_names(enum activity activity);

/* The language whose runtime this file holds, or NULL. */
const struct runtime *runtime_in_module(const struct module *module);
/* True if the process is a launcher that has yet to load its runtime. */
bool runtime_is_awaited(struct process *process);

/*
 * Fills in the tracee with the module that holds *runtime. If *runtime is NULL, it is first set to
 * the language of the process, which is never native code. -ENOENT if there is none.
 */
int runtime_find(struct space *space, const struct runtime **runtime, struct tracee *tracee);
