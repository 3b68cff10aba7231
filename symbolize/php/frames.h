/* Names for PHP's call frames (zend_execute_data). */
#pragma once

#include "compat/util/table.h"
#include "symbolize/php/release.h"
#include "symbolize/unwind/script_reader.h"
#include "symbolize/unwind/script_stack.h"

struct php_frames {
    struct process *process;
    const struct php_release *release;
    bool has_one_request; /* the CLI, where a request's strings last as long as the process */
    struct table names;   /* a name cache, for the owner to clear */
};

struct script_layout php_layout(const struct php_release *release, uint64_t executor_globals);

/* registers are the thread's if it was in the evaluation loop itself, and otherwise NULL. */
void php_name_frames(struct php_frames *php, const struct script_capture *capture,
                     const struct registers *registers, struct script_stack *script);
