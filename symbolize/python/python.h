/* Python frames, read from CPython's own structures. */
#pragma once

#include "symbolize/unwind/unwinder.h"

extern const struct unwinder python_unwinder;
