/* A plan put into effect: a program and a probe for each of its sites. */
#pragma once

#include "probes/attach/probe_set.h"
#include "probes/bpf/program.h"
#include "probes/runtime/runtimes.h"

/* The numbers that stand for sites and labels in BPF, throughout one run. Starts zeroed. */
struct registry {
    struct maps *maps;
    struct table sites; /* uint32_t -> struct deployed_site */
    uint32_t last_site;
    struct table label_ids; /* const char * -> uint32_t */
    const char **labels;
    size_t label_count;
};

struct deployment {
    struct plan plan;
    struct program_settings settings;
    /* Whose plan it is, or NULL. */
    const struct runtime *runtime;
    struct module module;

    struct registry *registry;
    struct process *process; /* NULL: every process */
    enum probe_reach reach;
    struct probe_set *probes;
    uint32_t first_site;
    unsigned holders;
};

struct deployed_site {
    const struct site *site;
    struct deployment *deployment;
};

/* NULL once the site's deployment is gone. */
const struct deployed_site *registry_site(const struct registry *registry, uint32_t id);
/* NULL for an id that is no label. */
const char *registry_label(const struct registry *registry, uint32_t id);
void registry_clear(struct registry *registry);

/* Takes over the plan, even on failure, and attaches it to process pid, or with 0 to every one. */
int deployment_open(struct registry *registry, pid_t pid, enum probe_reach reach, struct plan *plan,
                    const struct program_settings *settings, struct deployment **opened);
/* 0 if nothing is known to stand in the way of this plan in the process. It places no probe. */
int deployment_check(struct process *process, const struct plan *plan);
void deployment_set_runtime(struct deployment *deployment, const struct runtime *runtime,
                            const struct module *module);
struct deployment *deployment_hold(struct deployment *deployment);
void deployment_close(struct deployment *deployment);

/* Removes the probes. Records that are still on their way keep their meaning. */
void deployment_detach(struct deployment *deployment);
/* For a process in which probe_set_orphaned() says that the probes have stopped. */
int deployment_reattach(struct deployment *deployment, pid_t pid);

/* True if its probes, left in a process that has called exec, do all that this plan asks for. */
bool deployment_serves(const struct deployment *deployment, const struct plan *plan);
/* True if another process, whose own plan this is, can join its probes instead. */
bool deployment_is_shareable(const struct deployment *deployment, const struct plan *plan);
bool deployment_has_semaphores(const struct deployment *deployment);
