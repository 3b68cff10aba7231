/* Plans for the calls of an interpreter whose own code is probed, with no help from USDT. */
#pragma once

#include "probes/runtime/common/runtime.h"

/*
 * Appends a SITE_CALL_ENTER wherever a call can begin, and a SITE_CALL_LEAVE wherever one can end.
 * The sites must not depend on where the file is loaded. Returns NULL, or what was not found.
 */
typedef const char *(*frame_site_finder)(const struct module *module, struct plan *plan);

/* Runs the finder once for each file. Unless the calls are timed, it only counts the enters. */
int frame_calls_plan(const struct tracee *tracee, frame_site_finder find, bool timed,
                     struct plan *plan);

/* True if the process has executable memory with this name; for NULL, anonymous and read-only. */
bool frame_calls_has_jit_code(const struct tracee *tracee, const char *path);
/* True if this is one of its options, on the command line or in this environment variable. */
bool frame_calls_was_given(const struct tracee *tracee, const char *variable, const char *text);
/* Records that the process has something, such as a JIT, that hides calls. */
int frame_calls_refuse(const struct tracee *tracee, const char *cause);
