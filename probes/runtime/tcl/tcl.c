/* Tcl, by the USDT probes of a build that was configured --enable-dtrace. */
#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"

/* Tcl 8.6 fires proc__entry twice for each call. proc__args comes once, with the same name. */
static const struct method_probes PROBES = {"tcl", "proc__args", "proc__return", SCRIPT_NO_CLASS,
                                            0};

static bool tcl_detect(const struct module *module)
{
    return usdt_present(module, PROBES.provider, PROBES.enter) ||
           elf_file_export(module->file, "Tcl_CreateInterp");
}

static int tcl_plan_calls(struct tracee *tracee, bool timed, struct plan *plan)
{
    int err = script_require_probe(tracee, PROBES.provider, PROBES.enter, "--enable-dtrace");

    return err ? err : script_plan_methods(tracee, &PROBES, timed, plan);
}

const struct runtime runtime_tcl = {
    .name = "tcl",
    .detect = tcl_detect,
    .plan_calls = tcl_plan_calls,
};
