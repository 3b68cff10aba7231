#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/util/array.h"
#include "compat/util/suggest.h"
#include "compat/util/text.h"
#include "symbolize/elf/elf_file.h"
#include "tools/cli/help.h"
#include "tools/subcommands.h"

static void do_nothing(int number)
{
    (void)number;
}

static void prepare_process(void)
{
    /* A closed standard descriptor would be reused for a probe, and then be written to. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            open("/", O_RDONLY);

    /* A failed write must not kill us. Unlike SIG_IGN, a handler does not reach COMMAND. */
    const struct sigaction action = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
    sigaction(SIGPIPE, &action, NULL);
    sigaction(SIGXFSZ, &action, NULL);
}

static int limit_kernel(const char *version)
{
    char *end;
    unsigned long major = strtoul(version, &end, 10), minor = 0;
    bool valid = end[0] == '.' && end[1] >= '0' && end[1] <= '9';

    if (valid)
        minor = strtoul(end + 1, &end, 10);
    if (!valid || (*end && *end != '.') || major > 255 || minor > 255)
        return usage_error("--as-kernel takes a version such as 4.19, not '%s'", version);
    if (major < 4 || (major == 4 && minor < 5))
        return usage_error("oldtrace needs Linux 4.5; give --as-kernel 4.5 or later");
    host_limit_version(major, minor);
    return 0;
}

static int apply_general_options(const struct general_options *options)
{
    log_set_verbose(options->verbose);
    for (size_t i = 0; i < options->debug_dirs.count; i++) {
        const char *path = options->debug_dirs.items[i];
        struct stat folder;

        if (stat(path, &folder) || !S_ISDIR(folder.st_mode))
            return usage_error("--debug-dir takes a directory, and '%s' is none", path);
        int err = elf_file_add_debug_directory(path);
        if (err)
            return err;
    }
    return options->as_kernel ? limit_kernel(options->as_kernel) : 0;
}

static int run_command(const struct command *command, const char *program, char **arguments)
{
    struct invocation invocation = {command, .options = calloc(1, command->options_size + 1)};
    struct option_group groups[OPTION_GROUPS];

    if (!invocation.options)
        return error_no_memory();
    command_option_groups(command, &invocation, groups);
    int status = options_parse(arguments, groups, OPTION_GROUPS, &invocation.operands);
    if (invocation.general.help) {
        help_command(command, program);
        status = 0;
    } else if (!status && invocation.operands.command && !command->formats) {
        status = usage_error("%s starts no command; leave out '--' and what follows", program);
    } else if (!status) {
        status = apply_general_options(&invocation.general) ?: command->main(&invocation);
    }
    options_free(groups, OPTION_GROUPS, &invocation.operands);
    free(invocation.options);
    return status;
}

static int run_subcommand(const char *name, char **arguments)
{
    const char *names[16];
    size_t count = 0;

    for (const struct command *const *command = commands; *command; command++) {
        if (!strcmp((*command)->name, name) || !strcmp((*command)->alias ?: (*command)->name, name))
            return run_command(*command, text_format("oldtrace %s", (*command)->name), arguments);
        if (count < ARRAY_SIZE(names))
            names[count++] = (*command)->name;
    }
    if (name[0] == '-')
        return usage_error("a subcommand must come before %s; 'oldtrace --help' lists them", name);
    const char *closest = suggest_closest(name, names, count);
    if (closest)
        return usage_error("unknown subcommand '%s'; did you mean %s?", name, closest);
    return usage_error("unknown subcommand '%s'; 'oldtrace --help' lists them", name);
}

static int generate(const char *what)
{
    if (!strcmp(what, "man"))
        manual_print(commands);
    else if (!strcmp(what, "bash"))
        completion_print_bash(commands);
    else if (!strcmp(what, "zsh"))
        completion_print_zsh(commands);
    else
        return usage_error("--generate takes man, bash or zsh, not '%s'", what);
    return 0;
}

static const char *command_names(void)
{
    const char *names = "";

    for (const struct command *const *command = commands; *command; command++)
        names = text_format("%s%s%s", names,
                            !*names      ? ""
                            : command[1] ? ", "
                                         : " or ",
                            (*command)->name);
    return names;
}

static int dispatch(char **argv)
{
    const char *program = basename(argv[0]), *first = argv[1];

    if (first && options_has_choice("--version|-V|version", first)) {
        puts("oldtrace " OLDTRACE_VERSION);
        return 0;
    }
    for (const struct command *const *command = commands; *command; command++)
        if ((*command)->alias && !strcmp((*command)->alias, program))
            return run_command(*command, program, argv + 1);
    if (!first)
        return usage_error("name a subcommand (%s); 'oldtrace --help' tells what they do",
                           command_names());
    if (!strcmp(first, "--generate"))
        return generate(argv[2] ?: "");
    if (!options_has_choice("--help|-h|help", first))
        return run_subcommand(first, argv + 2);
    if (argv[2])
        return run_subcommand(argv[2], (char *[]){"--help", NULL});
    help_overview(commands);
    return 0;
}

int main(int argc, char **argv)
{
    prepare_process();
    int status = argc > 0 ? dispatch(argv) : usage_error("the argument list is empty");

    /* A reader that has seen enough, such as head, is no failure. */
    if ((fflush(stdout) || ferror(stdout)) && errno != EPIPE && !status)
        status = error_set(errno, "cannot write to stdout: %s; send it elsewhere", strerror(errno));
    if (status < 0 || status == EXIT_USAGE)
        fprintf(stderr, "oldtrace: %s\n", *error_text() ? error_text() : strerror(-status));
    return status < 0 ? EXIT_FAILED : status;
}
