/* oldtrace doctor: what this host allows, and what can be done for one process. */
#include "tools/doctor/doctor.h"

#include <string.h>

#include "compat/kernel/refusal.h"
#include "probes/attach/probe_set.h"
#include "tools/cli/commands.h"

struct doctor_options {
    const char *format;
};

static int open_operand(const struct operands *operands, struct process **process)
{
    pid_t pid;

    if (operands->command || operands->words.count > 1)
        return usage_error("doctor takes at most one PID; see `oldtrace doctor --help`");
    if (!operands->words.count)
        return 0;
    int err = target_resolve(operands->words.items[0], &pid);
    return err ? err : process_open(pid, process);
}

static int doctor_main(const struct invocation *invocation)
{
    const struct doctor_options *options = invocation->options;
    struct doctor doctor;
    struct process *process = NULL;
    const char *shown = NULL;
    int err = open_operand(&invocation->operands, &process);

    if (err)
        return err;
    doctor_begin(&doctor, options->format && strcmp(options->format, "json") == 0);
    doctor_examine_host(&doctor);
    if (process && host_check() == 0)
        doctor_examine_process(&doctor, process);
    err = doctor_self_test(&shown);
    probes_shutdown();
    doctor_conclude(&doctor, "self-test", err, shown);
    doctor_end(&doctor, !err);
    process_close(process);
    return err ? EXIT_FAILED : EXIT_TRACED;
}

const struct command command_doctor = {
    .name = "doctor",
    .summary = "tell what this host allows",
    .usage = "[PID]",
    .description = "Tells what this host allows and, with a PID, what each subcommand can do for "
                   "that process, with the remedy for whatever cannot be done. It places no probe "
                   "in that process. It ends by probing a child of its own, and exits with 0 if "
                   "that works.",
    .examples =
        (const struct example[]){
            {"", "check this host"},
            {"185", "and what can be traced in process 185"},
            {"--format json", "the same findings for a script"},
            {0},
        },
    .options =
        (const struct option_spec[]){
            {.name = "format",
             .kind = OPTION_TEXT,
             .offset = offsetof(struct doctor_options, format),
             .value = "FORMAT",
             .help = "text (the default) or json",
             .choices = "text|json"},
            {0},
        },
    .options_size = sizeof(struct doctor_options),
    .main = doctor_main,
};
