/* Turns a prebuilt program into the one for a site, as bpfobj/params.h describes. */
#pragma once

#include <linux/bpf.h>
#include <stddef.h>

#include "bpfobj/params.h"
#include "probes/plan/operand.h"

struct code {
    struct bpf_insn *insns;
    size_t count;
};

struct specialization {
    uint64_t params[PARAM_COUNT]; /* those of the maps and PARAM_HAS_OPERAND are not read */
    struct operand operands[OPERAND_COUNT];
    bool read_user; /* use probe_read_user */
    /* A map's descriptor or a negative errno. Asked only for the maps that the result uses. */
    int (*map_fd)(void *context, enum map_id map);
    void *context;
};

/* The caller frees result->insns. */
int specialize(const struct bpf_insn *insns, size_t count, const struct specialization *site,
               struct code *result);
