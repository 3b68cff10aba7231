/* A process's part of `oldtrace doctor`: each subcommand's plan is made, and none is attached. */
#include "compat/util/text.h"
#include "probes/attach/probe_set.h"
#include "probes/runtime/runtimes.h"
#include "tools/doctor/doctor.h"

struct patient {
    struct space *space;
    const struct runtime *runtime;
    struct tracee tracee;
};

static int check_site(struct process *process, const struct module *module, uint64_t semaphore)
{
    struct probe probe = {.kind = PROBE_USER,
                          .name = module->path,
                          .file_fd = elf_file_fd(module->file),
                          .semaphore_address = semaphore ? module->bias + semaphore : 0};

    return probe_check(process, &probe);
}

/* Finishes with a plan that gave err. */
static void conclude(struct doctor *doctor, struct patient *patient, const char *name, int err,
                     struct plan *plan, const char *text)
{
    const struct site *site = plan->sites;

    if (!err && plan->count && site_is_user(site))
        err = check_site(patient->tracee.process, &site->at.module, site->at.semaphore);
    doctor_conclude(
        doctor, name, err,
        text_format("%s (%zu probe%s)", text, plan->count, plan->count == 1 ? "" : "s"));
    plan_clear(plan);
    if (patient->runtime->release)
        patient->runtime->release(&patient->tracee);
    patient->tracee.state = NULL;
}

static const char *language(const struct patient *patient)
{
    return patient->runtime == runtime_of_native_code() ? "native code" : patient->runtime->name;
}

static void examine_gc(struct doctor *doctor, struct patient *patient)
{
    struct plan plan = {0};
    int err = patient->runtime->plan_gc
                  ? patient->runtime->plan_gc(&patient->tracee, &plan)
                  : error_set(ENOTSUP, "%s has no collections to trace; try `slow` or `alloc`",
                              language(patient));

    conclude(doctor, patient, "gc", err, &plan, "every collection");
}

static void examine_calls(struct doctor *doctor, struct patient *patient)
{
    struct plan plan = {0};

    if (!patient->runtime->plan_calls) {
        doctor_find(doctor, "calls", VERDICT_LIMITED,
                    "%s has no method probes; name functions with --func, or use --usdt or -S",
                    language(patient));
        return;
    }
    int err = patient->runtime->plan_calls(&patient->tracee, false, &plan);
    const char *warning = doctor_warning(doctor);
    conclude(doctor, patient, "calls", err, &plan, "methods are counted");
    if (err)
        return;
    /* A runtime warns only once, and what silences the counts silences the times too. */
    if (warning)
        log_warning("%s", warning);
    conclude(doctor, patient, "calls -L",
             patient->runtime->plan_calls(&patient->tracee, true, &plan), &plan,
             "methods are timed");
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
    int err = functions ? check_site(process, &patient->tracee.module, 0)
                        : error_set(ENOENT, "its files are stripped of every function's name; give "
                                            "their debug files with --debug-dir");
    doctor_conclude(doctor, "slow", err,
                    text_format("%zu named functions in %zu files; `oldtrace list %d` shows them",
                                functions, files, process_pid(process)));
}

static void examine_alloc(struct doctor *doctor, struct patient *patient)
{
    struct alloc_request request = {0};
    struct alloc_method method = {0};
    struct plan plan = {0};
    int err = 0;

    if (!patient->runtime->plan_alloc) {
        patient->runtime = runtime_of_native_code();
        err = runtime_find(patient->space, &patient->runtime, &patient->tracee);
    }
    if (!err)
        err = patient->runtime->plan_alloc(&patient->tracee, &request, &method, &plan);
    conclude(doctor, patient, "alloc", err, &plan,
             text_format("allocations of %s%s%s", language(patient), method.how ? ", " : "",
                         method.how ?: ""));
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
    struct patient patient = {0};
    int err = open_patient(process, &patient);

    doctor_conclude(doctor, "process", err, err ? NULL : describe(process, &patient));
    if (!err) {
        examine_gc(doctor, &patient);
        examine_calls(doctor, &patient);
        examine_slow(doctor, &patient);
        examine_alloc(doctor, &patient);
    }
    space_close(patient.space);
}
