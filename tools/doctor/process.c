/* A process's part of `oldtrace doctor`: each subcommand is rehearsed, and no probe is placed. */
#include "compat/util/text.h"
#include "core/modes/modes.h"
#include "probes/attach/probe_set.h"
#include "tools/doctor/doctor.h"

struct patient {
    struct space *space;
    const struct runtime *runtime;
    struct tracee tracee;
    /* For the subcommand at hand: */
    pid_t pid;
    struct run_config config;
    struct run_observer observer;
    struct run_status status;
};

static int keep_status(void *context, const struct run_status *status)
{
    ((struct patient *)context)->status = *status;
    return 0;
}

static void conclude(struct doctor *doctor, const struct patient *patient, const char *name,
                     int err, const char *text)
{
    size_t count = patient->status.planned_sites;

    doctor_conclude(doctor, name, err,
                    text_format("%s (%zu probe%s)", text, count, count == 1 ? "" : "s"));
}

static const char *language(const struct patient *patient)
{
    return patient->runtime == runtime_of_native_code() ? "native code" : patient->runtime->name;
}

static void examine_profile(struct doctor *doctor, const struct patient *patient)
{
    space_prepare(patient->space);
    doctor_conclude(doctor, "profile", 0, "`profile` and `stacks` need no probes");
}

static void examine_gc(struct doctor *doctor, struct patient *patient)
{
    int err = patient->runtime->plan_gc
                  ? trace_gc(&patient->config, &(struct gc_trace){0}, &patient->observer)
                  : error_set(ENOTSUP, "%s has no collections to trace; try `slow` or `alloc`",
                              language(patient));

    conclude(doctor, patient, "gc", err, "every collection");
}

static void examine_calls(struct doctor *doctor, struct patient *patient)
{
    if (!patient->runtime->plan_calls) {
        doctor_find(doctor, "calls", VERDICT_LIMITED,
                    "%s has no methods to count; name functions with --func, or use --usdt or -S",
                    language(patient));
        return;
    }
    for (int timed = 0, err = 0; !err && timed <= 1; timed++) {
        err = trace_calls(&patient->config, &(struct calls_trace){.language = true, .timed = timed},
                          &patient->observer);
        conclude(doctor, patient, timed ? "calls -L" : "calls", err,
                 timed ? "methods are timed" : "methods are counted");
    }
}

static void examine_slow(struct doctor *doctor, struct patient *patient)
{
    struct process *process = patient->tracee.process;
    const struct module *module;
    size_t functions = 0, files = 0;

    for (size_t i = 0, count; (module = space_module(patient->space, i)); i++) {
        elf_file_functions(module->file, &count);
        functions += count;
        files += count > 0;
    }
    const struct probe probe = {.kind = PROBE_USER,
                                .name = patient->tracee.module.path,
                                .file_fd = elf_file_fd(patient->tracee.module.file)};
    int err = functions ? probe_check(process, &probe)
                        : error_set(ENOENT, "its files are stripped of every function's name; give "
                                            "their debug files with --debug-dir");
    doctor_conclude(doctor, "slow", err,
                    text_format("%zu named functions in %zu files; `oldtrace list %d` shows them",
                                functions, files, process_pid(process)));
}

static void ignore_report(void *context)
{
    (void)context;
}

static void examine_alloc(struct doctor *doctor, struct patient *patient, bool live)
{
    int err = trace_alloc(&patient->config,
                          &(struct alloc_trace){.begin_live = live ? ignore_report : NULL},
                          &patient->observer);
    const char *what = patient->status.counted
                           ?: live ? "the blocks that are not freed"
                                   : "allocations";

    conclude(doctor, patient, live ? "alloc --live" : "alloc", err,
             err || patient->status.counted
                 ? what
                 : text_format("%s, estimated %s", what, patient->status.estimate));
}

static int open_patient(struct process *process, struct patient *patient)
{
    int err = space_open(process, &patient->space);

    if (err || runtime_find(patient->space, &patient->runtime, &patient->tracee) == 0)
        return err;
    patient->runtime = runtime_of_native_code();
    if (runtime_find(patient->space, &patient->runtime, &patient->tracee))
        return error_set(ENOEXEC,
                         "process %d maps no 64-bit program that can be read; only kernel "
                         "functions and system calls can be traced in it",
                         process_pid(process));
    return 0;
}

static const char *describe(struct process *process, const struct patient *patient)
{
    pid_t pid = process_pid(process), inner = process_inner_pid(process);

    return text_format("%s (pid %d%s): %s in %s%s%s", process_name(process), pid,
                       inner == pid ? "" : text_format(", %d in its namespace", inner),
                       language(patient), patient->tracee.module.path,
                       process_thread_alive(process, pid) ? "" : "; its main thread has exited",
                       process_seccomp_mode(process) ? "; under seccomp" : "");
}

void doctor_examine_process(struct doctor *doctor, struct process *process)
{
    struct patient patient = {
        .pid = process_pid(process),
        .config = {.pids = &patient.pid, .pid_count = 1, .dry_run = true, .output_fd = -1},
        .observer = {&patient, .live = keep_status}};
    int err = open_patient(process, &patient);

    doctor_conclude(doctor, "process", err, err ? NULL : describe(process, &patient));
    if (!err) {
        examine_profile(doctor, &patient);
        examine_gc(doctor, &patient);
        examine_calls(doctor, &patient);
        examine_slow(doctor, &patient);
        examine_alloc(doctor, &patient, false);
        examine_alloc(doctor, &patient, true);
    }
    space_close(patient.space);
}
