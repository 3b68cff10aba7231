/* PHP. */
#include "probes/runtime/php/php.h"

#include "probes/plan/usdt.h"
#include "probes/runtime/common/frame_calls.h"
#include "probes/runtime/common/script.h"
#include "symbolize/php/release.h"

static const struct method_probes PROBES = {"php", "function__entry", "function__return", 3, 0};

static bool php_detect(const struct module *module)
{
    return usdt_present(module, PROBES.provider, PROBES.enter) ||
           elf_file_export(module->file, "zend_execute");
}

/* OPcache makes a part of its shared memory executable only if the JIT is on. */
static int php_check_calls(struct tracee *tracee)
{
    if (frame_calls_has_jit_code(tracee, "/dev/zero") ||
        frame_calls_has_jit_code(tracee, "/anon_hugepage"))
        return frame_calls_refuse(tracee, "PHP's JIT");
    return 0;
}

/* The USDT probes serve any release, and thread-safe builds, but only with USE_ZEND_DTRACE=1. */
static bool fires_probes(const struct tracee *tracee)
{
    const char *setting =
        tracee->process ? process_getenv(tracee->process, "USE_ZEND_DTRACE") : NULL;
    uint8_t enabled = 0;

    /* php-fpm overwrites its environment, and a PHP that is starting has not set its flag yet. */
    script_read_variable(tracee, "zend_dtrace_enabled", &enabled, sizeof(enabled));
    return (enabled || (setting && *setting == '1')) &&
           usdt_present(&tracee->module, PROBES.provider, PROBES.enter);
}

static int php_plan_calls(struct tracee *tracee, bool timed, struct plan *plan)
{
    if (!php_release_of(tracee->module.file) && fires_probes(tracee))
        return script_plan_methods(tracee, &PROBES, timed, plan);
    return php_check_calls(tracee) ?: frame_calls_plan(tracee, php_find_call_sites, timed, plan);
}

static const char *php_explain_silence(struct tracee *tracee, enum activity activity)
{
    (void)tracee;
    if (activity == ACTIVITY_GC)
        return "PHP collects cycles only once 10,000 possible roots have piled up in one request, "
               "and "
               "never after gc_disable(); trace for longer, or while the program is busy";
    if (activity == ACTIVITY_ALLOC)
        return "PHP took no new memory meanwhile; trace for longer, or see every object with -s N";
    return "no function that is written in PHP ran; trace while the program is busy";
}

const struct runtime runtime_php = {
    .name = "php",
    .detect = php_detect,
    .code_motion = php_code_motion,
    .plan_gc = php_plan_gc,
    .plan_calls = php_plan_calls,
    .plan_alloc = php_plan_alloc,
    .new_estimator = php_new_estimator,
    .check_calls = php_check_calls,
    .top_level_name = "main",
    .decode_gc = php_decode_gc,
    .explain_silence = php_explain_silence,
    .release = stages_release,
};
