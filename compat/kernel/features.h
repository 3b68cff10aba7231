/* What this kernel can do beyond Linux 4.5: found by trying, cached, and masked by --as-kernel. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum feature {
    FEATURE_STACK_MAPS,          /* 4.6 */
    FEATURE_TRACEPOINT_PROGRAMS, /* 4.17: several on one tracepoint */
    FEATURE_KRETPROBE_MAXACTIVE, /* 4.12 */
    FEATURE_EMULATED_PUSH,       /* 4.16: a uprobe on push needs no single step */
    FEATURE_UPROBE_PMU,          /* 4.17 */
    FEATURE_KPROBE_PMU,          /* 4.17 */
    FEATURE_KERNEL_SEMAPHORES,   /* 4.20: ref_ctr_offset */
    FEATURE_DETACHED_MOUNTS,     /* 5.2: fsmount(2) */
    FEATURE_READ_USER,           /* 5.5: probe_read_user and probe_read_user_str */
    FEATURE_UNLOCKED_MAPS,       /* 5.11: maps and programs do not count as locked memory */
    FEATURE_STACK_INDEXING,      /* 5.12: a program may loop, and index its stack */
    FEATURE_UPROBE_LINKS,        /* 6.10, and later 6.6s: links that see every thread */
    FEATURE_COUNT,
};

bool feature_available(enum feature feature);
const char *feature_name(enum feature feature);
/* Whether the kernel has a feature, whatever --as-kernel says: for explanations only. */
bool feature_in_kernel(enum feature feature);
/* The perf type of the "uprobe" or "kprobe" PMU, or a negative errno. */
int feature_pmu_type(const char *name);
/* Lists the features through log_verbose(). */
void features_log(void);
/*
 * The bytes that maps and programs may lock, or SIZE_MAX where that has no limit. The kernel counts
 * for each user, so this user's rings and other tracers use up some of them.
 */
size_t lockable_bytes(void);
