/*
 * The processes that a run traces. discover.c finds them, attach.c puts probes into them, and
 * follow.c keeps up as they fork, call exec, map files and exit.
 */
#pragma once

#include "core/launch/launch.h"
#include "core/targets/target.h"

/* With no pids, command or exe, every process is traced. */
struct target_selection {
    const pid_t *pids;
    size_t pid_count;
    struct launch_config launch; /* its command is NULL if none is to be started */
    const char *exe;
    bool children;
    bool dry_run; /* plan and check, but place no probe */
};

/* What a subcommand wants of each process. An operation that it has no use for is NULL. */
struct planner {
    void *state;
    bool needs_runtime;
    const struct runtime *runtime; /* NULL: detect */
    bool takes_native;             /* a process whose language cannot serve is traced as native */
    bool names_addresses;          /* so the mappings of every traced process are kept */
    bool plans_by_file;            /* a plan needs no process, so --exe may probe the file itself */
    struct program_settings settings;

    /* runtime is NULL unless it is needed. For every process at once, tracee has no space. */
    int (*plan)(void *state, const struct runtime *runtime, struct tracee *tracee,
                struct plan *plan, struct program_settings *settings);
    /* A process to trace, whose probes may or may not be in place; NULL for the whole host. */
    int (*add)(void *state, struct process *process);
    /* Takes in what BPF has aggregated since the last time. */
    int (*collect)(void *state);
    /* Delivers what is held back for a process: before a report, an exec or its removal. */
    int (*flush)(void *state, struct target *target);
};

/* Set selection, planner and registry.maps; the rest starts zeroed. */
struct targets {
    struct target_selection selection;
    const struct planner *planner;
    struct registry registry;

    struct process_table processes;
    struct table untracked, ignored;
    struct table aggregates; /* MAP_AGGREGATES as it was last read */
    struct launch *launch;
    struct module program; /* of --exe: a process becomes a target when it runs this */
    /* Probes that fire for the whole host: in the kernel, and in files when there is no target. */
    struct deployment *shared;
    bool takes_all; /* whoever hits those is a target */

    pid_t first_pid;
    const struct runtime *runtime; /* of the first process that was traced */
    size_t traced_count;
    size_t planned_sites; /* in a dry run */
    struct {
        uint64_t late_processes, late_libraries, untraced_processes, probe_gaps, sampler_gaps;
    } missed;
    uint64_t inherited_events; /* perf events that were copied into threads which have exited */
    uint64_t ended_threads;

    bool captures_scripts; /* BPF has the layout of an interpreter */
    bool live;             /* tracing has begun */
    bool sideband_lost;    /* records of forks, execs or mappings were dropped */
    uint64_t drained_ns;   /* every event before this has been handled */
    uint64_t retired_ns;
};

/* Has the planner take in what BPF has aggregated. */
int targets_collect(struct targets *targets);
/* Has the planner deliver what it holds back for this process. */
int targets_flush(struct targets *targets, struct target *target);
/* Removes every probe. Records that are still on their way keep their meaning. */
void targets_detach(struct targets *targets);
void targets_close(struct targets *targets);
