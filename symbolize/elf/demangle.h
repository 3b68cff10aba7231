/* C++ and Rust names. */
#pragma once

/*
 * A readable name without parameters, ABI tags or hash, which the caller frees; NULL if not
 * mangled. A piece that the compiler split off keeps its suffix, as in C: "Table::scan.cold".
 */
char *demangle(const char *name);

/*
 * A readable name as the source spells it, without type arguments: "main.Same" for
 * "main.Same[go.shape.int]", and "Stack::push" for "<Stack<i32> as Pile>::push". The caller frees
 * it. NULL if the name has no such parts.
 */
char *demangle_source_name(const char *name);
