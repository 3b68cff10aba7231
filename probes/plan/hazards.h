/* What a process does, or may come to do, that a replaced return address would upset. */
#pragma once

#include "symbolize/space/space.h"

/* Each is a reason, for -v, or NULL if there is none. */
struct exposure {
    const char *anywhere;      /* it may happen at any instruction of any function */
    const char *while_waiting; /* it may happen inside a plain call to the C library */
    const char *in_callees;    /* it may happen in code that cannot be followed */
};

/* space is NULL when every process is traced. */
struct exposure exposure_of(struct space *space);

bool exposure_is_c_library(const struct module *module);
/* True for a function of the C library that runs no code of its caller's, and returns once. */
bool exposure_is_plain_call(const struct module *module, uint64_t address);
