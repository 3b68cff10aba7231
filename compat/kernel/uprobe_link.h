/*
 * Uprobes as BPF links (Linux 6.6), which the headers that we build with may not know. Unlike perf
 * events, links are closed without a lock of the whole host, so many can wait for RCU together.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* BPF_TRACE_UPROBE_MULTI. A program must be loaded for it, and then suits no perf event. */
#define UPROBE_LINK_ATTACH_TYPE 48

struct uprobe_link {
    int program_fd;
    const char *path;
    uint64_t offset, semaphore_offset;
    uint64_t cookie;
    bool returns;
    pid_t pid; /* 0: every process */
};

/* A descriptor or a negative errno, with no error text. */
int uprobe_link_create(const struct uprobe_link *link);
