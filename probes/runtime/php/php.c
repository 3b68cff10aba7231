/* PHP, by the USDT probes of a build that was configured --enable-dtrace. */
#include <stdlib.h>

#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/php/startup.h"

static const struct method_probes PROBES = {"php", "function__entry", "function__return", 3, 0};
static const char SWITCHED_OFF[] =
    "PHP fires its function probes only if it was started with USE_ZEND_DTRACE=1, and this one was "
    "not; restart it with that in its environment (for php-fpm, in the master's)";

static bool php_detect(const struct module *module)
{
    return usdt_present(module, PROBES.provider, PROBES.enter) ||
           elf_file_export(module->file, "zend_execute");
}

/*
 * php-fpm overwrites its environment with its title, and a PHP that is just starting has not set
 * its flag yet, so either sign will do.
 */
static bool switched_off(const struct tracee *tracee)
{
    const char *setting = process_getenv(tracee->process, "USE_ZEND_DTRACE");
    uint8_t enabled;

    if (setting && strtol(setting, NULL, 10) != 0)
        return false;
    return script_read_variable(tracee, "zend_dtrace_enabled", &enabled, sizeof(enabled)) &&
           !enabled;
}

static int php_plan_calls(struct tracee *tracee, bool timed, struct plan *plan)
{
    int err = script_require_probe(tracee, PROBES.provider, PROBES.enter,
                                   "--enable-dtrace, such as Debian's");

    if (!err)
        err = script_plan_methods(tracee, &PROBES, timed, plan);
    if (!err && tracee->process && switched_off(tracee))
        script_warn_once(SWITCHED_OFF);
    return err;
}

static const char *php_explain_silence(struct tracee *tracee, enum activity activity)
{
    (void)activity;
    if (tracee->process && switched_off(tracee))
        return SWITCHED_OFF;
    return "no function that is written in PHP ran, or USE_ZEND_DTRACE=1 was not set; trace while "
           "it is busy";
}

const struct runtime runtime_php = {
    .name = "php",
    .detect = php_detect,
    .code_motion = php_code_motion,
    .plan_calls = php_plan_calls,
    .explain_silence = php_explain_silence,
};
