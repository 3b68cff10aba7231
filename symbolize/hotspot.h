/* Java frames and names, read from a running HotSpot through its exported VMStructs tables. */
#pragma once

#include "symbolize/space.h"

struct hotspot;

/* Reads no memory yet, so it works before the JVM has started. Use space_hotspot() instead. */
int hotspot_open(struct process *process, const struct module *libjvm, struct hotspot **jvm);
void hotspot_close(struct hotspot *jvm);

/* True for an address in the code cache: interpreter, stubs and compiled methods. */
bool hotspot_contains(struct hotspot *jvm, uint64_t address);

/*
 * frame holds the registers of a frame in the code cache. Pushes the names of that frame and of its
 * Java callers. Returns 1 with frame set to the native caller, 0 at the end of the stack, and a
 * negative errno if the stack is cut short.
 */
int hotspot_unwind(struct hotspot *jvm, const struct stack_copy *copy, struct registers *frame,
                   struct stack *stack);
