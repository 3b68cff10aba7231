/* Lists the goroutines of a running program, from runtime.allgs. */
#pragma once

#include "symbolize/unwind/unwinder.h"

/* Go's frames are unwound by the pclntab, so this unwinder has only list_coroutines(). */
extern const struct unwinder go_unwinder;

enum goroutine_status {
    GOROUTINE_RUNNABLE = 1,
    GOROUTINE_RUNNING,
    GOROUTINE_IN_SYSCALL,
    GOROUTINE_WAITING,
    GOROUTINE_COPYING_STACK = 8,
    GOROUTINE_PREEMPTED,
    GOROUTINE_LEAKED,
    /* Added to any of them while the collector scans the stack. */
    GOROUTINE_SCAN = 0x1000,
};
