/* C++ and Rust names. */
#pragma once

/* A readable name without parameters or hash, which the caller frees; NULL if not mangled. */
char *demangle(const char *name);
