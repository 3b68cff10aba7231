/* "Did you mean": the name that a mistyped one was most likely meant to be. */
#pragma once

#include <stddef.h>

/* One of names, or NULL if none is close enough to be a slip of the fingers. Case is ignored. */
const char *suggest_closest(const char *typed, const char *const *names, size_t count);
