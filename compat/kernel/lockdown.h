/* Kernel lockdown, which can forbid kernel probes and tracefs. */
#pragma once

#include <stdbool.h>

/* "integrity" or "confidentiality"; NULL if lockdown is off or securityfs cannot be had. */
const char *host_lockdown(void);
/* True in the mode that forbids kernel probes and tracefs. */
bool host_is_confidential(void);
