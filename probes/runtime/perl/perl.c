/* Perl, by the USDT probes of a build that was configured -Dusedtrace. */
#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"

/* The arguments are the subroutine, its file, its line and its package. */
static const struct method_probes PROBES = {"perl", "sub__entry", "sub__return", 3, 0};

static bool perl_detect(const struct module *module)
{
    return usdt_present(module, PROBES.provider, PROBES.enter) ||
           elf_file_export(module->file, "perl_run");
}

static int perl_plan_calls(struct tracee *tracee, bool timed, struct plan *plan)
{
    int err = script_require_probe(tracee, PROBES.provider, PROBES.enter, "-Dusedtrace");

    return err ? err : script_plan_methods(tracee, &PROBES, timed, plan);
}

const struct runtime runtime_perl = {
    .name = "perl",
    .detect = perl_detect,
    .plan_calls = perl_plan_calls,
};
