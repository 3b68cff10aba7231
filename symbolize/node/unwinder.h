/* Node's V8 as one of an address space's unwinders. */
#pragma once

#include "symbolize/unwind/unwinder.h"

extern const struct unwinder node_unwinder;
