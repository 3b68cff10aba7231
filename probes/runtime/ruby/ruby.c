/* CRuby. */
#include "probes/runtime/ruby/ruby.h"

#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"

static bool ruby_detect(const struct module *module)
{
    return usdt_present(module, RUBY_PROVIDER, "gc__mark__begin") ||
           elf_file_export(module->file, "ruby_init");
}

struct ruby_vm ruby_vm_of(const struct tracee *tracee)
{
    const struct ruby_binary *binary = tracee->process ? ruby_binary_of(tracee->module.file) : NULL;
    struct ruby_vm vm = {.process = tracee->process};

    if (binary) {
        vm.release = binary->release;
        vm.symbols = tracee->module.bias + binary->symbols;
        vm.address = ruby_word(&vm, tracee->module.bias + binary->vm_pointer);
    }
    return vm;
}

static const char *ruby_explain_silence(struct tracee *tracee, enum activity activity)
{
    (void)tracee;
    if (activity == ACTIVITY_GC)
        return "Ruby collects only when its heap fills, and never after GC.disable; trace for "
               "longer, or while the program is busy";
    return "no Ruby code ran; trace while the program is busy";
}

const struct runtime runtime_ruby = {
    .name = "ruby",
    .detect = ruby_detect,
    .plan_gc = ruby_plan_gc,
    .plan_calls = ruby_plan_calls,
    .plan_alloc = ruby_plan_alloc,
    .check_calls = ruby_check_calls,
    .name_method = ruby_name_method,
    .decode_gc = ruby_decode_gc,
    .new_estimator = ruby_new_estimator,
    .explain_silence = ruby_explain_silence,
    .release = stages_release,
};
