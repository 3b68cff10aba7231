#include "core/launch/role.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "probes/runtime/runtimes.h"

static const char SHELLS[] = " ash bash csh dash fish ksh mksh sh tcsh zsh ";
static const char WRAPPERS[] =
    " chpst chroot chrt doas dumb-init env flock gosu ionice nice nohup nsenter numactl prlimit"
    " runuser setarch setpriv setsid stdbuf su su-exec sudo taskset time timeout tini unshare ";
static const char UTILITIES[] =
    " [ awk basename cat chgrp chmod chown cp cut date dirname echo expr false find getconf getent"
    " grep head hostname id install ln locale logger ls mkdir mkfifo mktemp mv nproc printf ps pwd"
    " readlink realpath rm rmdir sed sleep sort stat tail tee test touch tput tr true tty uname wc"
    " which whoami xargs ";

static const char *last_component(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

static bool listed(const char *list, const char *name)
{
    size_t length = strlen(name);

    for (const char *at = list; length && (at = strstr(at + 1, name));) {
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    }
    return false;
}

/* By the first argument: comm would name a script, and the file could be busybox. */
enum launch_role launch_role_of(struct process *process)
{
    enum launch_role role = ROLE_PROGRAM;
    char *arguments;

    if (process_read_file(process, "cmdline", &arguments, NULL))
        return role;
    const char *name = last_component(arguments);
    name += *name == '-'; /* a login shell */
    if (listed(SHELLS, name))
        role = ROLE_SHELL;
    else if (listed(UTILITIES, name))
        role = ROLE_UTILITY;
    else if (listed(WRAPPERS, name) || runtime_is_awaited(process))
        role = ROLE_WRAPPER;
    free(arguments);
    return role;
}

static uint64_t auxiliary_value(const char *vector, size_t size, uint64_t type)
{
    Elf64_auxv_t entry;

    for (size_t at = 0; at + sizeof(entry) <= size; at += sizeof(entry)) {
        memcpy(&entry, vector + at, sizeof(entry));
        if (entry.a_type == type)
            return entry.a_un.a_val;
    }
    return 0;
}

/* The span of all the mappings of the file that holds an address. */
static void find_span(const struct mapping *mappings, size_t count, uint64_t address,
                      uint64_t *start, uint64_t *end)
{
    const struct mapping *holder = NULL;

    for (size_t i = 0; i < count; i++) {
        if (address >= mappings[i].start && address < mappings[i].end)
            holder = &mappings[i];
    }
    for (size_t i = 0; holder && i < count; i++) {
        if (mappings[i].inode != holder->inode || mappings[i].device != holder->device)
            continue;
        if (!*end)
            *start = mappings[i].start;
        *end = mappings[i].end;
    }
}

struct launch_image launch_image_of(struct process *process)
{
    struct launch_image image = {0};
    struct mapping *mappings;
    size_t size, count;
    char *vector;

    if (process_read_file(process, "auxv", &vector, &size))
        return image;
    if (process_mappings(process, &mappings, &count) == 0) {
        find_span(mappings, count, auxiliary_value(vector, size, AT_BASE), &image.loader_start,
                  &image.loader_end);
        find_span(mappings, count, auxiliary_value(vector, size, AT_ENTRY), &image.program_start,
                  &image.program_end);
        free(mappings);
    }
    free(vector);
    return image;
}
