/* Kernel functions by name. */
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "compat/kernel/trace_events.h"
#include "compat/kernel/tracefs.h"
#include "compat/util/array.h"
#include "compat/util/suggest.h"
#include "compat/util/text.h"
#include "probes/plan/function_names.h"
#include "symbolize/space/kallsyms.h"
#include "symbolize/x86/disassembly.h"

#define FTRACE_FUNCTIONS "available_filter_functions"

/*
 * What the kernel runs to handle a probe's hit. A probe on one of these can trap without end, or
 * wait for a lock that its own CPU holds. The kernel's blacklist has grown over the years, and an
 * old one lacks many of them.
 */
/* clang-format off */
static const char *const probe_machinery[] = {
    /* Kprobes and ftrace themselves. */
    "*kprobe*", "*kretprobe*", "*rethook*", "*objpool*", "*ftrace*", "*trampoline*", "*_rp_inst",
    "*fentry*", "*mcount*", "optprobe_*", "optimized_callback",
    /* The breakpoint and single-step traps, up to where they know that a probe is running. */
    "*int3*", "bsearch", "patch_cmp", "debug", "do_debug", "*exc_debug*", "debug_stack_*",
    "hw_breakpoint_*", "ist_*", "*nmi_enter*", "*nmi_exit*", "*irqentry_*", "paranoid_*", "error_entry",
    "error_exit", "sync_regs", "*notifier_call_chain", "notify_die", "*_debugreg",
    "rcu_dynticks_*", "rcu_is_watching", "__rcu_is_watching", "__rcu_read_*lock", "ct_kernel_*",
    /* A kretprobe takes spin locks, and before Linux 5.8 it can hit other probes meanwhile. */
    "*raw_spin_*", "*queued_spin_*", "*_lock_spinning", "*_unlock_kick", "pv_hash", "pv_unhash",
    "kvm_wait", "kvm_kick_cpu", "xen_qlock_*", "hv_qlock_*", "native_halt", "native_safe_halt",
    /* Hooks in every lock, and wherever interrupts or preemption are turned off. */
    "lock_acquire*", "__lock_acquire", "lock_release", "lock_contended", "lockdep_*",
    "trace_hardirqs_*", "trace_preempt_*", "preempt_count_*", "preempt_schedule*", "in_lock_functions",
    "check_preemption_disabled", "debug_smp_processor_id", "__this_cpu_preempt_check",
    "*_save_fl", "*_restore_fl", "native_irq_*", "xen_irq_*", "xen_*_fl_direct",
    /* Stubs that any of those may pass through, and switches of the stack under a kretprobe. */
    "__x86_*thunk*", "__raw_callee_save_*", "_paravirt_*", "__switch_to*", "entry_SYS*", "entry_INT80*", "ret_from_*",
    /* The way from a probe to our BPF program. */
    "trace_call_bpf", "*bpf_prog_run*", "perf_trace_buf_*",
};
/* clang-format on */

static bool handles_probes(const char *name)
{
    char stem[NAME_MAX]; /* without a suffix such as ".isra.0" */

    snprintf(stem, sizeof(stem), "%.*s", (int)strcspn(name, "."), name);
    for (size_t i = 0; i < ARRAY_SIZE(probe_machinery); i++) {
        if (fnmatch(probe_machinery[i], stem, 0) == 0)
            return true;
    }
    return false;
}

static int refuse_machinery(const char *spec)
{
    return error_set(ENOTSUP,
                     "the kernel runs %s to handle probes, so a probe there could freeze the host; "
                     "trace a caller, or use `oldtrace profile -K`",
                     spec);
}

static int add(struct function_list *list, const char *spec, const char *name, bool by_glob)
{
    name = text_intern(name, strlen(name));
    return function_list_add(
        list,
        &(struct function){.kernel_name = name, .label = name, .spec = spec, .by_glob = by_glob});
}

/*
 * kallsyms also lists freed start-up code, labels inside functions, and functions that must not be
 * probed. ftrace's list has none of those. *known is false if the kernel has no such list.
 */
static void read_traceable(const char *glob, struct table *names, bool *known)
{
    int fd = tracefs_has(FTRACE_FUNCTIONS, R_OK)
                 ? openat(tracefs_directory(), FTRACE_FUNCTIONS, O_RDONLY | O_CLOEXEC)
                 : -1;
    FILE *stream = fd < 0 ? NULL : fdopen(fd, "r");
    char *line = NULL;
    size_t room = 0;

    *known = false;
    while (stream && getline(&line, &room, stream) > 0) {
        *known = true;
        line[strcspn(line, " \t\n")] = '\0';
        if (fnmatch(glob, line, 0) == 0)
            table_put(names, line, strlen(line), 0);
    }
    free(line);
    if (stream)
        fclose(stream);
    else if (fd >= 0)
        close(fd);
}

static size_t count_named(const struct symbol *symbols, size_t count, const char *name)
{
    size_t found = 0;

    for (size_t i = 0; i < count; i++)
        found += symbols[i].name[0] == name[0] && strcmp(symbols[i].name, name) == 0;
    return found;
}

static bool is_callable(const char *name)
{
    return !symbol_is_cold_part(name) && strncmp(name, "__pfx_", strlen("__pfx_")) &&
           strncmp(name, "__cfi_", strlen("__cfi_"));
}

static int add_glob(struct function_list *list, const char *glob)
{
    struct table traceable = {0};
    size_t count, matches = 0, unsafe = 0;
    const struct symbol *symbols = kallsyms_functions(&count), *last = NULL;
    bool known;
    int err = 0;

    read_traceable(glob, &traceable, &known);
    for (size_t i = 0; !err && i < count; i++) {
        const char *name = symbols[i].name;

        if (fnmatch(glob, name, 0) || !is_callable(name) ||
            (known && !table_get(&traceable, name, strlen(name))) ||
            (last && last->address && last->address == symbols[i].address))
            continue;
        if (handles_probes(name)) {
            log_verbose("%s is left out: the kernel runs it to handle probes", name);
            unsafe++;
            continue;
        }
        if (count_named(symbols, count, name) > 1) {
            log_verbose("%s is left out: the kernel has several functions of that name", name);
            continue;
        }
        last = &symbols[i];
        err = add(list, glob, name, true);
        matches++;
    }
    table_clear(&traceable);
    if (!err && unsafe && !matches)
        return refuse_machinery(glob);
    if (!err && unsafe)
        log_warning("%zu of the functions that match %s are left out (-v lists them): the kernel "
                    "runs them to handle probes",
                    unsafe, glob);
    if (!err && !matches)
        return error_set(ENOENT,
                         "no kernel function that can be probed matches %s; for user code, write "
                         "LIB:%s",
                         glob, glob);
    return err;
}

static int explain_absence(const struct symbol *symbols, size_t count, const char *name)
{
    const char **names = calloc(count, sizeof(*names));

    if (!names)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        names[i] = symbols[i].name;

    const char *meant = suggest_closest(name, names, count);
    free(names);
    if (meant)
        return error_set(ENOENT,
                         "no function %s in the kernel; did you mean %s? For user code, write "
                         "LIB:%s",
                         name, meant, name);
    return error_set(ENOENT,
                     "no function %s in the kernel; for user code, write LIB:%s, as `oldtrace list "
                     "PID %s` prints it",
                     name, name, name);
}

int function_find_kernel(struct function_list *list, const char *spec)
{
    if (!spec[0])
        return error_set(EINVAL, "'' names no function; write NAME or LIB:NAME, as in c:open");
    if (function_name_is_glob(spec))
        return add_glob(list, spec);

    size_t count;
    const struct symbol *symbols = kallsyms_functions(&count);
    size_t found = count_named(symbols, count, spec);

    if (count && !found)
        return explain_absence(symbols, count, spec);
    if (handles_probes(spec))
        return refuse_machinery(spec);
    if (found > 1)
        return error_set(ENOTSUP,
                         "the kernel has %zu functions named %s, and a probe would see only one; "
                         "trace a caller instead",
                         found, spec);
    if (!is_callable(spec))
        return error_set(EINVAL, "%s is only a part of a kernel function; name the function itself",
                         spec);
    return add(list, spec, spec, false);
}
