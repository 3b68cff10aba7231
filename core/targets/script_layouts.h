/* Keeps BPF's table of interpreters up to date, as processes start, call exec and load libraries.
 */
#pragma once

#include "core/targets/targets.h"

/* Sets targets->captures_scripts once there is one. */
int script_layouts_update(struct targets *targets);
