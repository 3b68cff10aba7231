#include "compat/kernel/host.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "compat/kernel/kernel_version.h"
#include "compat/kernel/proc_text.h"
#include "compat/util/array.h"
#include "compat/util/child.h"
#include "compat/util/file.h"

/* The kernel gives its initial namespaces fixed inode numbers. */
#define INITIAL_PID_NAMESPACE 0xeffffffcU
#define INITIAL_USER_NAMESPACE 0xeffffffdU

enum {
    MAX_CPUS = 8192,
    WANTED_FILES = 1 << 20,
};

static uint32_t code_from_own_vdso(void)
{
    const Elf64_Ehdr *vdso = (const void *)getauxval(AT_SYSINFO_EHDR);

    /* The image is mapped whole, and its section headers come last. */
    return vdso ? kernel_code_from_vdso(vdso, vdso->e_shoff) : 0;
}

uint32_t host_kernel_code(void)
{
    static uint32_t code;
    struct utsname names;
    char *signature;

    if (!code)
        code = code_from_own_vdso();
    if (!code && uname(&names) == 0) {
        file_read(AT_FDCWD, "/proc/version_signature", &signature, NULL);
        code = kernel_code_from_names(names.release, names.version, signature);
        free(signature);
    }
    return code;
}

static uint32_t newest_allowed = UINT32_MAX;

void host_limit_version(unsigned major, unsigned minor)
{
    newest_allowed = kernel_code(major, minor, 0);
}

bool host_version_allowed(unsigned major, unsigned minor)
{
    return kernel_code(major, minor, 0) <= newest_allowed;
}

/* Without sysfs, /proc/stat still has a line for each CPU that is online. */
static void read_cpus_from_stat(bool *online)
{
    static const char PREFIX[] = "\ncpu";
    char *text;

    if (file_read(AT_FDCWD, "/proc/stat", &text, NULL))
        return;
    for (const char *at = text; (at = strstr(at, PREFIX)); at++) {
        unsigned long cpu = strtoul(at + strlen(PREFIX), NULL, 10);

        if (cpu < MAX_CPUS)
            online[cpu] = true;
    }
    free(text);
}

static struct {
    int limit;
    bool online[MAX_CPUS];
} cpus;

static void read_cpus(void)
{
    char *list;

    if (file_read(AT_FDCWD, "/sys/devices/system/cpu/online", &list, NULL) == 0) {
        uint64_t last = proc_list_last(list);

        for (uint64_t cpu = 0; cpu <= last && cpu < MAX_CPUS; cpu++)
            cpus.online[cpu] = proc_list_has(list, cpu);
        free(list);
    } else {
        read_cpus_from_stat(cpus.online);
    }
    for (cpus.limit = MAX_CPUS; cpus.limit > 1 && !cpus.online[cpus.limit - 1];)
        cpus.limit--;
    if (file_read(AT_FDCWD, "/sys/devices/system/cpu/possible", &list, NULL) == 0) {
        uint64_t last = proc_list_last(list);

        if (last >= (uint64_t)cpus.limit && last < MAX_CPUS)
            cpus.limit = (int)last + 1;
        free(list);
    }
}

int host_cpu_limit(void)
{
    if (!cpus.limit)
        read_cpus();
    return cpus.limit;
}

bool host_cpu_online(int cpu)
{
    return cpu >= 0 && cpu < host_cpu_limit() && cpus.online[cpu];
}

bool host_would_spin_on(pid_t tid)
{
    char path[32], *stat = NULL, *online = NULL;
    uint64_t cpu;

    if (host_kernel_code() >= kernel_code(4, 10, 0))
        return false;
    snprintf(path, sizeof(path), "/proc/%d/stat", tid);
    bool spins = !file_read(AT_FDCWD, path, &stat, NULL) && proc_parse_last_cpu(stat, &cpu) &&
                 !file_read(AT_FDCWD, "/sys/devices/system/cpu/online", &online, NULL) &&
                 !proc_list_has(online, cpu);
    free(stat);
    free(online);
    return spins;
}

/* A kernel built without a kind of namespace has no file for it, and only the initial one. */
static bool in_initial_namespace(const char *path, ino_t initial)
{
    struct stat status;

    return stat(path, &status) != 0 || status.st_ino == initial;
}

bool host_sees_initial_pids(void)
{
    return in_initial_namespace("/proc/self/ns/pid", INITIAL_PID_NAMESPACE);
}

bool host_in_user_namespace(void)
{
    return !in_initial_namespace("/proc/self/ns/user", INITIAL_USER_NAMESPACE);
}

bool host_has_capability(int capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability));
}

static struct {
    int resource;
    rlim_t wanted;
    struct rlimit original;
    bool raised;
} limits[] = {
    {.resource = RLIMIT_NOFILE, .wanted = WANTED_FILES},
    {.resource = RLIMIT_MEMLOCK, .wanted = RLIM_INFINITY},
};

void host_raise_limits(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
        if (limits[i].raised || getrlimit(limits[i].resource, &limits[i].original))
            continue;
        rlim_t hard = limits[i].original.rlim_max;
        struct rlimit wanted = {limits[i].wanted, limits[i].wanted}, allowed = {hard, hard};

        limits[i].raised = true;
        if (hard >= limits[i].wanted || setrlimit(limits[i].resource, &wanted))
            setrlimit(limits[i].resource, &allowed);
    }
}

void host_restore_limits(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
        if (limits[i].raised)
            setrlimit(limits[i].resource, &limits[i].original);
        limits[i].raised = false;
    }
}

long host_setting(const char *name, long fallback)
{
    int directory = open("/proc/sys/kernel", O_PATH | O_DIRECTORY | O_CLOEXEC);

    file_read_number(directory, name, &fallback);
    file_close(&directory);
    return fallback;
}

bool host_under_seccomp(void)
{
    uint64_t mode = 0;
    char *text;

    if (file_read(AT_FDCWD, "/proc/self/status", &text, NULL) == 0)
        proc_parse_field(text, "Seccomp", 10, &mode);
    free(text);
    return mode != 0;
}

static int call_with_bad_arguments(void *number)
{
    syscall(*(long *)number, -1L, -1L, -1L, -1L, -1L);
    return 0;
}

bool host_kills_for(long system_call)
{
    return host_under_seccomp() && child_run(call_with_bad_arguments, &system_call, 0) == -EINTR;
}
