/* oldtrace cleanup: removes what dead runs left in tracefs. */
#include <stdio.h>

#include "probes/attach/probe_tracefs.h"
#include "tools/cli/commands.h"

static int cleanup_main(const struct invocation *invocation)
{
    if (invocation->operands.words.count || invocation->operands.command)
        return usage_error("cleanup takes no arguments; see `oldtrace cleanup --help`");
    if (!probe_tracefs_usable(PROBE_USER) && !probe_tracefs_usable(PROBE_KERNEL))
        return probe_tracefs_refuse(PROBE_USER);

    struct stale_probes stale = probe_tracefs_remove_stale();
    printf("Removed %d probe%s of dead runs.\n", stale.removed, stale.removed == 1 ? "" : "s");
    if (stale.busy)
        return error_set(EBUSY,
                         "%d more cannot be removed while another program uses them; stop that "
                         "program, or disable them in tracefs, and run this again",
                         stale.busy);
    return EXIT_TRACED;
}

const struct command command_cleanup = {
    .name = "cleanup",
    .summary = "remove the probes of dead runs",
    .usage = "",
    .description = "Removes the tracefs probes that a run left behind because it was killed "
                   "together with its guardian. It leaves alone the probes of running oldtraces "
                   "and of other tracers. Every run does the same first.",
    .examples = (const struct example[]){{"", "remove them, and say how many"}, {0}},
    .main = cleanup_main,
};
