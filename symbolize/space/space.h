/* A process's address space: which file is where. It keeps giving names after the process exits. */
#pragma once

#include "symbolize/unwind/unwinder.h"

struct space;

/* Reads the present mappings. process must outlive the space; NULL gives an empty space. */
int space_open(struct process *process, struct space **space);
/* The space of a forked child. child is NULL if it is already gone. */
int space_fork(const struct space *parent, struct process *child, struct space **space);
void space_close(struct space *space);
struct process *space_process(const struct space *space);

/* Reads the mappings again. What is known stays if the process is gone. */
int space_refresh(struct space *space);
/* Adds an executable mapping that perf reported, and opens its file while that is possible. */
int space_add_mapping(struct space *space, const struct mapping *mapping);

/* The mapped ELF files, the program first; NULL past the last. Valid until the space closes. */
const struct module *space_module(struct space *space, size_t index);
const struct module *space_module_at(struct space *space, uint64_t address);
/* The copy of LIB ("c", "libc.so.6", "./server", a path) that is mapped here, or NULL. */
const struct module *space_find_module(struct space *space, const char *lib);
/* Several mapped files can fit LIB. This gives each in turn, and NULL past the last. */
const struct module *space_find_copy(struct space *space, const char *lib, size_t index);

/*
 * Pushes the frames at one address of a stack that was walked elsewhere, inlined functions first.
 * Every address but the innermost is a return address. False, with the stack marked as truncated,
 * if the stack is full or the address is no caller (unmapped, or a uretprobe's trampoline).
 */
bool space_push_frame(struct space *space, uint64_t address, bool is_return, struct stack *stack);

/* Reads the symbols and opens the unwinders now, so that the first stack does not wait for that. */
void space_prepare(struct space *space);
/* Unwinds and names the frames of every kind, and appends them to the stack. */
void space_unwind(struct space *space, const struct stack_copy *copy, struct stack *stack);
/* Visits the coroutines of each runtime that can list them. */
int space_list_coroutines(struct space *space, coroutine_fn visit, void *context);
/* Where the first interpreter whose frames can be read keeps them; or NULL. */
const struct script_layout *space_script_layout(struct space *space);

/* What this unwinder keeps for the process, or NULL if its runtime is not mapped. */
void *space_unwinder_state(struct space *space, const struct unwinder *unwinder);
