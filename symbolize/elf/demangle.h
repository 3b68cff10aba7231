/* C++ and Rust names. */
#pragma once

/*
 * A readable name without parameters, ABI tags or hash, which the caller frees; NULL if not
 * mangled. A piece that the compiler split off keeps its suffix, as in C: "Table::scan.cold".
 */
char *demangle(const char *name);
