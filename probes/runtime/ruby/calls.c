/* Whether a Ruby process's calls can be traced, and what its methods are called. */
#include "compat/util/array.h"
#include "compat/util/text.h"
#include "probes/runtime/common/frame_calls.h"
#include "probes/runtime/ruby/ruby.h"

#define VM_RACTOR_COUNT 24

/* The options tell of a JIT that has yet to start. A program can also turn it on later. */
static bool has_jit(const struct tracee *tracee)
{
    static const char *const options[] = {"--jit",  "--yjit",        "--zjit",       "--rjit",
                                          "--mjit", "--enable=yjit", "--enable-yjit"};
    bool found = frame_calls_has_jit_code(tracee, NULL);

    for (size_t i = 0; !found && i < ARRAY_SIZE(options); i++)
        found = frame_calls_was_given(tracee, "RUBYOPT", options[i]);
    return found;
}

int ruby_check_calls(struct tracee *tracee)
{
    struct ruby_vm vm = ruby_vm_of(tracee);

    if (vm.address && vm.release->version >= 300 &&
        (uint32_t)ruby_word(&vm, vm.address + VM_RACTOR_COUNT) > 1)
        return frame_calls_refuse(tracee, "several Ractors");
    return has_jit(tracee) ? frame_calls_refuse(tracee, "a JIT, such as YJIT") : 0;
}

int ruby_plan_calls(struct tracee *tracee, bool timed, struct plan *plan)
{
    return ruby_check_calls(tracee) ?: frame_calls_plan(tracee, ruby_find_call_sites, timed, plan);
}

/* The parts are the class that defines the method, and the ID of its name. */
const char *ruby_name_method(struct tracee *tracee, const uint64_t parts[2])
{
    struct ruby_vm vm = ruby_vm_of(tracee);
    const char *name = vm.address ? ruby_id_name(&vm, parts[1]) : NULL;
    const char *class = name ? ruby_class_name(&vm, parts[0]) : NULL;

    return class ? text_format("%s.%s", class, name) : name;
}
