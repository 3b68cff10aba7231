/* One process of a run, and the table that holds them all. */
#pragma once

#include "compat/util/table.h"
#include "probes/attach/deployment.h"

enum target_state {
    TARGET_WAITING, /* what it runs has nothing to trace, so far */
    TARGET_TRACED,
    TARGET_REFUSED,   /* until its next exec */
    TARGET_BYSTANDER, /* a child that is not traced, but has copies of raised semaphores */
};

struct target {
    struct target *next;
    pid_t pid;     /* 0 outside oldtrace's pid namespace */
    uint32_t tgid; /* as BPF sees it; 0 until known */
    const char *comm;
    struct process *process; /* NULL if it was gone when first heard of */
    struct space *space;

    enum target_state state;
    /* The user probes that fire in it: for its files at first, then for those mapped later. */
    struct deployment **deployments;
    size_t deployment_count;
    const struct runtime *runtime;
    struct tracee *tracee;

    const struct module *starting; /* a file whose start-up is awaited before it is probed */
    bool waited_for_startup;       /* so it has run code of its own without probes */
    bool started;                  /* it was forked by a process that was past its start-up */
    bool exec_may_move;            /* its probes must not be inherited, nor stay through an exec */
    struct {
        uint64_t layout_id;
        uint32_t tgid;
    } described; /* what MAP_SCRIPT_LAYOUTS has been told of it */

    bool changed; /* it has mapped files that no plan has seen */
    bool counted;
    uint64_t check_ns; /* when to look whether it is alive */
    uint64_t plan_after_ns;
    uint64_t exec_ns, died_ns; /* 0 until it happens */
    uint64_t cpu_ns;
    struct schedule_times scheduled;
};

/* Starts zeroed. */
struct process_table {
    struct target *first, *last;
    struct table by_pid, by_tgid; /* -> struct target * */
};

/* Takes over process, which may be NULL. The target has no space yet. NULL without memory. */
struct target *process_table_add(struct process_table *processes, pid_t pid,
                                 struct process *process);
int process_table_bind(struct process_table *processes, struct target *target, uint32_t tgid);
struct target *process_table_by_pid(const struct process_table *processes, pid_t pid);
struct target *process_table_by_tgid(const struct process_table *processes, uint32_t tgid);
/* Removes and frees the targets that died at or before this time. */
void process_table_remove_dead(struct process_table *processes, uint64_t died_ns);
void process_table_clear(struct process_table *processes);

/* Takes over the deployment, even on failure. */
int target_add_deployment(struct target *target, struct deployment *deployment);
void target_close_deployments(struct target *target);
bool target_is_probed_in(const struct target *target, const struct elf_file *file);

void tracee_free(const struct runtime *runtime, struct tracee *tracee);
/* Replaces the target's tracee, which may be NULL. */
void target_set_tracee(struct target *target, const struct runtime *runtime, struct tracee *tracee);
/* Its time on a CPU so far, or 0 if that cannot be had. */
uint64_t target_cpu_ns(const struct target *target);
/* The target's own mapping of this file, or NULL. */
const struct module *target_module(const struct target *target, const struct elf_file *file);
