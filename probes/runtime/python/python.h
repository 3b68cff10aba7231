/* What the files of this folder share. */
#pragma once

#include "probes/runtime/common/runtime.h"
#include "probes/runtime/common/x86_interpreter.h"
#include "symbolize/python/release.h"

struct python_build {
    struct python_release release;
    struct access_path interpreter; /* the main one; from 3.12 */
    struct access_path thread;      /* the state of the thread that holds the GIL */
};

/* python.c. Fails, with the reason as the error text, for a build that is not known. */
int python_build_of(struct elf_file *file, struct python_build *build);

/* x86_calls.c */
const char *python_find_call_sites(const struct module *module, struct plan *plan);

/* gc.c */
int python_plan_gc(struct tracee *tracee, struct plan *plan);
void python_decode_gc(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink);
