/* A handle on a process, wherever its namespaces are. It never follows a reused pid. */
#pragma once

#include "compat/kernel/proc_text.h"

struct process;

/* Fails if /proc is that of another pid namespace, in which the same ids mean other processes. */
int process_check_proc(void);
/* A thread's id opens its process. */
int process_open(pid_t pid, struct process **process);
void process_close(struct process *process);

pid_t process_pid(const struct process *process);
/* Its pid in its own namespace. */
pid_t process_inner_pid(const struct process *process);
/* Interned; read anew while the process lives, and remembered afterwards. */
const char *process_name(struct process *process);
/* True while any thread runs, even if the main one has exited. */
bool process_alive(struct process *process);
/* False once this thread of it has begun to exit. */
bool process_thread_alive(struct process *process, pid_t tid);
/* The state of its main thread, without the name. False if it is gone. */
bool process_stat(struct process *process, struct proc_stat *stat);
/* Its parent as of now, or 0. */
pid_t process_parent(struct process *process);
/* In clock ticks since boot. With the pid, it tells one process from every other. */
uint64_t process_start_time(const struct process *process);

/* Live threads, the main one first if it lives, then oldest first. The caller frees the array. */
int process_threads(struct process *process, pid_t **tids, size_t *count);
/* A file under /proc/PID/task/TID, which the caller frees; or NULL, with no error text. */
char *process_read_thread_file(struct process *process, pid_t tid, const char *name);

/* Time on a CPU, and time spent waiting for one. Both are 0 if the kernel does not keep them. */
struct schedule_times {
    uint64_t running_ns, queued_ns;
};

struct schedule_times process_thread_times(struct process *process, pid_t tid);
/* The sums over its live threads. */
struct schedule_times process_schedule_times(struct process *process);

/* Direct children of all its threads. The caller frees the array. */
int process_children(struct process *process, pid_t **pids, size_t *count);
/* Every process that this pid namespace shows. The caller frees the array. */
int process_list(pid_t **pids, size_t *count);

/* One block, paths included, that the caller frees. */
int process_mappings(struct process *process, struct mapping **mappings, size_t *count);
/* A descriptor of the very file that is mapped, even if deleted, replaced or in a container. */
int process_open_mapping(struct process *process, const struct mapping *mapping);
/* A descriptor of a regular file, resolved inside the process's root. Never blocks. */
int process_open_path(struct process *process, const char *path);

/* Opens an entry of /proc/PID (of a live thread), such as "exe". It records no error text. */
int process_open_entry(struct process *process, const char *name, int flags);
/* Its root directory, or the last one seen if it is gone. Not to be closed; no error text. */
int process_root(struct process *process);

/* Reads all of size bytes or fails. It does not stop the process, and records no error text. */
int process_read(struct process *process, uint64_t address, void *buffer, size_t size);
/* A file under /proc/PID (of a live thread), with a NUL added. The caller frees *text. */
int process_read_file(struct process *process, const char *name, char **text, size_t *size);
/* An interned value from its initial environment, or NULL. */
const char *process_getenv(struct process *process, const char *name);
/* 0, SECCOMP_MODE_STRICT or SECCOMP_MODE_FILTER. */
int process_seccomp_mode(struct process *process);
