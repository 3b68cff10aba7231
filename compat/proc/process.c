#include "compat/proc/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/kernel/proc_text.h"
#include "compat/kernel/refusal.h"
#include "compat/util/array.h"
#include "compat/util/file.h"
#include "compat/util/text.h"

enum {
    ENTRY_SIZE = 64,
    /* How often to pick another thread when the chosen one exits under us. */
    THREAD_ATTEMPTS = 8,
};

struct process {
    pid_t pid, inner_pid;
    uint64_t start_time;
    const char *name;
    int directory; /* /proc/PID: it goes dead with the process, whoever gets the pid next */
    int root, memory;
    /* Once the main thread has exited, /proc/PID shows no memory and no files; /proc/TID does. */
    pid_t stand_in;
    int stand_in_directory;
};

static int open_directory(pid_t pid)
{
    char path[ENTRY_SIZE];

    snprintf(path, sizeof(path), "/proc/%d", pid);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* Goes through task/, since the stat of a whole process takes time for each of its threads. */
static bool read_thread_stat(int directory, pid_t tid, struct proc_stat *stat)
{
    char name[ENTRY_SIZE], *text;

    snprintf(name, sizeof(name), "task/%d/stat", tid);
    if (file_read(directory, name, &text, NULL))
        return false;
    bool parsed = proc_parse_stat(text, stat);
    stat->name = NULL;
    free(text);
    return parsed;
}

static bool read_status_field(int directory, const char *key, uint64_t *value)
{
    char *text;

    if (file_read(directory, "status", &text, NULL))
        return false;
    bool found = proc_parse_field(text, key, 10, value);
    free(text);
    return found;
}

static int explain(const struct process *process, int err)
{
    if (err == -ENOENT || err == -ESRCH)
        return error_set(ESRCH, "process %d has exited", process->pid);
    if (err == -ENOMEM)
        return error_no_memory();
    host_explain(HOST_READ_PROCESS, -err);
    return error_set(-err, "process %d: %s", process->pid, error_text());
}

int process_check_proc(void)
{
    char link[ENTRY_SIZE] = "";

    if (readlink("/proc/self", link, sizeof(link) - 1) > 0 && strtol(link, NULL, 10) == getpid())
        return 0;
    return error_set(EXDEV, "/proc is not mounted, or belongs to another pid namespace; "
                            "run `mount -t proc proc /proc` in this one");
}

static int identify(struct process *process)
{
    struct proc_stat stat;
    uint64_t id;

    process->directory = open_directory(process->pid);
    if (process->directory >= 0 && read_status_field(process->directory, "Tgid", &id) &&
        (pid_t)id != process->pid) {
        close(process->directory);
        process->pid = (pid_t)id;
        process->directory = open_directory(process->pid);
    }
    if (process->directory == -ENOENT || process->directory == -ESRCH)
        return error_set(ESRCH, "no process has pid %d%s; check it with ps", process->pid,
                         host_sees_initial_pids() ? "" : " in this pid namespace");
    if (process->directory < 0)
        return explain(process, process->directory);
    if (!read_thread_stat(process->directory, process->pid, &stat) || !process_alive(process))
        return explain(process, -ESRCH);
    process->start_time = stat.start_time;
    process->inner_pid =
        read_status_field(process->directory, "NStgid", &id) ? (pid_t)id : process->pid;
    return 0;
}

int process_open(pid_t pid, struct process **process)
{
    int err = process_check_proc();

    if (err)
        return err;
    struct process *opened = malloc(sizeof(*opened));
    if (!opened)
        return error_no_memory();
    *opened = (struct process){
        .pid = pid, .name = "?", .root = -1, .memory = -1, .stand_in_directory = -1};
    err = identify(opened);
    if (err) {
        process_close(opened);
        return err;
    }
    /* Both are wanted for the report, when the process may be gone. */
    process_name(opened);
    process_root(opened);
    *process = opened;
    return 0;
}

void process_close(struct process *process)
{
    if (!process)
        return;
    file_close(&process->directory);
    file_close(&process->stand_in_directory);
    file_close(&process->root);
    file_close(&process->memory);
    free(process);
}

pid_t process_pid(const struct process *process)
{
    return process->pid;
}

pid_t process_inner_pid(const struct process *process)
{
    return process->inner_pid;
}

uint64_t process_start_time(const struct process *process)
{
    return process->start_time;
}

const char *process_name(struct process *process)
{
    size_t size;
    char *text;

    if (file_read(process->directory, "comm", &text, &size) == 0) {
        if (size > 0)
            process->name = text_intern(text, size - 1);
        free(text);
    }
    return process->name;
}

/* A thread's stat also cannot be read when oldtrace is out of descriptors. This needs none. */
static bool is_listed_but_unreadable(const struct process *process, pid_t tid)
{
    char name[ENTRY_SIZE];

    snprintf(name, sizeof(name), "task/%d", tid);
    return (errno == EMFILE || errno == ENFILE) &&
           faccessat(process->directory, name, F_OK, 0) == 0;
}

bool process_alive(struct process *process)
{
    struct proc_stat stat;

    if (!read_thread_stat(process->directory, process->pid, &stat))
        return is_listed_but_unreadable(process, process->pid);
    /* A main thread that has ended still counts as one of the threads. */
    return !stat.ended || stat.threads > 1;
}

bool process_thread_alive(struct process *process, pid_t tid)
{
    struct proc_stat stat;

    return read_thread_stat(process->directory, tid, &stat)
               ? !stat.exiting
               : is_listed_but_unreadable(process, tid);
}

bool process_stat(struct process *process, struct proc_stat *stat)
{
    return read_thread_stat(process->directory, process->pid, stat);
}

pid_t process_parent(struct process *process)
{
    struct proc_stat stat;

    return process_stat(process, &stat) ? stat.parent : 0;
}

static int add_id(pid_t **ids, size_t *count, pid_t id)
{
    pid_t *slot = array_push(*ids, *count);

    if (!slot)
        return -ENOMEM;
    *slot = id;
    return 0;
}

static int discard_ids(pid_t **ids, size_t *count, int err)
{
    free(*ids);
    *ids = NULL;
    *count = 0;
    return err;
}

/* The entries of a directory that are numbers, in the kernel's order. */
static int list_ids(int parent, const char *name, pid_t **ids, size_t *count)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    int err = directory ? 0 : -errno;

    *ids = NULL;
    *count = 0;
    if (!directory) {
        file_close(&fd);
        return err;
    }
    for (const struct dirent *entry; !err && (entry = readdir(directory));) {
        long id = strtol(entry->d_name, NULL, 10);

        if (id > 0)
            err = add_id(ids, count, (pid_t)id);
    }
    closedir(directory);
    return err ? discard_ids(ids, count, err) : 0;
}

static int list_threads(struct process *process, pid_t **tids, size_t *count)
{
    /* The kernel lists threads in the order of their creation. */
    int err = list_ids(process->directory, "task", tids, count);

    if (err)
        return err;
    if (*count && (*tids)[0] == process->pid && !process_thread_alive(process, process->pid))
        memmove(*tids, *tids + 1, --*count * sizeof(**tids));
    return *count ? 0 : discard_ids(tids, count, -ESRCH);
}

int process_threads(struct process *process, pid_t **tids, size_t *count)
{
    int err = list_threads(process, tids, count);

    return err ? explain(process, err) : 0;
}

int process_list(pid_t **pids, size_t *count)
{
    int err = process_check_proc();

    if (err)
        return err;
    err = list_ids(AT_FDCWD, "/proc", pids, count);
    return err ? host_explain(HOST_READ_PROCESS, -err) : 0;
}

static int add_children_of_thread(struct process *process, pid_t tid, pid_t **pids, size_t *count)
{
    char name[ENTRY_SIZE], *text;
    int err = 0;

    snprintf(name, sizeof(name), "task/%d/children", tid);
    if (file_read(process->directory, name, &text, NULL))
        return 0; /* the thread has just exited */
    char *at = text;
    for (long pid; !err && (pid = strtol(at, &at, 10)) > 0;)
        err = add_id(pids, count, (pid_t)pid);
    free(text);
    return err;
}

static int add_if_child(struct process *process, pid_t pid, pid_t **pids, size_t *count)
{
    int directory = open_directory(pid);
    struct proc_stat stat;
    bool is_child =
        directory >= 0 && read_thread_stat(directory, pid, &stat) && stat.parent == process->pid;

    file_close(&directory);
    return is_child ? add_id(pids, count, pid) : 0;
}

char *process_read_thread_file(struct process *process, pid_t tid, const char *name)
{
    char path[64], *text;

    snprintf(path, sizeof(path), "task/%d/%s", tid, name);
    return file_read(process->directory, path, &text, NULL) ? NULL : text;
}

struct schedule_times process_thread_times(struct process *process, pid_t tid)
{
    char *text = process_read_thread_file(process, tid, "schedstat"), *rest;
    struct schedule_times times = {0};

    if (text) {
        times.running_ns = strtoull(text, &rest, 10);
        times.queued_ns = strtoull(rest, NULL, 10);
    }
    free(text);
    return times;
}

struct schedule_times process_schedule_times(struct process *process)
{
    struct schedule_times sums = {0};
    size_t count = 0;
    pid_t *tids = NULL;

    list_threads(process, &tids, &count);
    for (size_t i = 0; tids && i < count; i++) {
        struct schedule_times times = process_thread_times(process, tids[i]);

        sums.running_ns += times.running_ns;
        sums.queued_ns += times.queued_ns;
    }
    free(tids);
    return sums;
}

int process_children(struct process *process, pid_t **pids, size_t *count)
{
    /* Without CONFIG_PROC_CHILDREN, every process has to be asked for its parent. */
    bool listed = access("/proc/thread-self/children", F_OK) == 0;
    size_t id_count;
    pid_t *ids;

    *pids = NULL;
    *count = 0;
    int err = listed ? list_threads(process, &ids, &id_count)
                     : list_ids(AT_FDCWD, "/proc", &ids, &id_count);
    for (size_t i = 0; !err && i < id_count; i++)
        err = (listed ? add_children_of_thread : add_if_child)(process, ids[i], pids, count);
    free(ids);
    if (!err && !listed && !process_alive(process))
        err = -ESRCH;
    return err ? discard_ids(pids, count, explain(process, err)) : 0;
}

static void choose_stand_in(struct process *process)
{
    size_t count;
    pid_t *tids;

    file_close(&process->stand_in_directory);
    if (list_threads(process, &tids, &count))
        return;
    for (size_t i = 0; i < count && process->stand_in_directory < 0; i++) {
        process->stand_in = tids[i];
        process->stand_in_directory = open_directory(tids[i]);
        /* Asked after opening, this also proves that the id was not reused. */
        if (!process_thread_alive(process, tids[i]))
            file_close(&process->stand_in_directory);
    }
    free(tids);
}

/* The directory of a live thread. */
static int live_directory(struct process *process, pid_t *tid)
{
    *tid = process->pid;
    if (process_thread_alive(process, process->pid))
        return process->directory;
    if (process->stand_in_directory < 0 || !process_thread_alive(process, process->stand_in))
        choose_stand_in(process);
    *tid = process->stand_in;
    return process->stand_in_directory < 0 ? -ESRCH : process->stand_in_directory;
}

int process_open_entry(struct process *process, const char *name, int flags)
{
    for (int attempt = 0; attempt < THREAD_ATTEMPTS; attempt++) {
        pid_t tid;
        int directory = live_directory(process, &tid);

        if (directory < 0)
            break;
        int fd = openat(directory, name, flags | O_CLOEXEC);
        if (fd < 0)
            fd = -errno;
        if (process_thread_alive(process, tid))
            return fd;
        file_close(&fd);
    }
    return -ESRCH;
}

static int read_entry(struct process *process, const char *name, char **text, size_t *size)
{
    *text = NULL;
    for (int attempt = 0; attempt < THREAD_ATTEMPTS; attempt++) {
        pid_t tid;
        int directory = live_directory(process, &tid);

        if (directory < 0)
            break;
        int err = file_read(directory, name, text, size);
        /* The files of a thread that exits meanwhile end early, with no error. */
        if (process_thread_alive(process, tid))
            return err;
        free(*text);
        *text = NULL;
    }
    return -ESRCH;
}

int process_read_file(struct process *process, const char *name, char **text, size_t *size)
{
    int err = read_entry(process, name, text, size);

    if (err == -ENOENT)
        return error_set(ENOENT, "this kernel has no /proc/%d/%s", process->pid, name);
    return err ? explain(process, err) : 0;
}

int process_root(struct process *process)
{
    int fd = process_open_entry(process, "root", O_PATH | O_DIRECTORY);

    if (fd < 0)
        return process->root < 0 ? fd : process->root;
    file_close(&process->root);
    process->root = fd;
    return fd;
}

int process_mappings(struct process *process, struct mapping **mappings, size_t *count)
{
    char *text;
    int err = read_entry(process, "maps", &text, NULL);

    if (!err)
        err = proc_parse_mappings(text, mappings, count);
    free(text);
    return err ? explain(process, err) : 0;
}

/* The mem file belongs to the target's user, while this call needs only the right to ptrace. */
static ssize_t read_by_id(struct process *process, uint64_t address, void *buffer, size_t size)
{
    struct iovec local = {buffer, size}, remote = {(void *)address, size};
    pid_t tid;

    return live_directory(process, &tid) < 0 ? 0 : process_vm_readv(tid, &local, 1, &remote, 1, 0);
}

int process_read(struct process *process, uint64_t address, void *buffer, size_t size)
{
    if (size == 0)
        return 0;
    if (address > INT64_MAX)
        return -EFAULT;

    ssize_t got = process->memory < 0 ? 0 : pread(process->memory, buffer, size, (off_t)address);
    /* Nothing at all means that the descriptor's address space is gone, perhaps by exec. */
    if (got == 0) {
        file_close(&process->memory);
        process->memory = process_open_entry(process, "mem", O_RDONLY);
        if (process->memory == -EACCES)
            got = read_by_id(process, address, buffer, size);
        else if (process->memory < 0)
            return process->memory;
        else
            got = pread(process->memory, buffer, size, (off_t)address);
    }
    if (got == (ssize_t)size)
        return 0;
    if (got < 0 && errno == EPERM)
        return -EPERM;
    return got == 0 ? -ESRCH : -EFAULT;
}

const char *process_getenv(struct process *process, const char *name)
{
    size_t size;
    char *text;

    if (read_entry(process, "environ", &text, &size))
        return NULL;
    const char *value = proc_parse_environment(text, size, name);
    if (value)
        value = text_intern(value, strlen(value));
    free(text);
    return value;
}

int process_seccomp_mode(struct process *process)
{
    size_t count;
    pid_t *tids;
    int mode = 0;

    if (list_threads(process, &tids, &count))
        return 0;
    /* Each thread has a mode of its own, and a sandbox often confines only its workers. */
    for (size_t i = 0; i < count && !mode; i++) {
        int directory = open_directory(tids[i]);
        uint64_t value;

        if (directory >= 0 && read_status_field(directory, "Seccomp", &value))
            mode = (int)value;
        file_close(&directory);
    }
    free(tids);
    return mode;
}
