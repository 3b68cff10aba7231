/* How a Go function is called: its stack check, and where its arguments and goroutine are. */
#pragma once

#include "symbolize/x86/abi.h"

extern const struct abi go_abi;
