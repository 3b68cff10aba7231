/* One line on stderr that shows a run's progress. It exists only on a terminal. */
#pragma once

#include "core/run.h"

void status_line_update(const struct run_status *status);
/* Takes the line off the screen, so that something else can be printed. */
void status_line_wipe(void);
