#include "compat/kernel/uprobe_link.h"

#include <errno.h>
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LINK_RETURNS 1

/* The link_create.uprobe_multi member of union bpf_attr. */
struct link_attr {
    uint32_t program_fd, target_fd, attach_type, flags;
    uint64_t path, offsets, semaphore_offsets, cookies;
    uint32_t count, probe_flags, pid, padding;
};

int uprobe_link_create(const struct uprobe_link *link)
{
    struct link_attr attr = {
        .program_fd = link->program_fd,
        .attach_type = UPROBE_LINK_ATTACH_TYPE,
        .path = (uintptr_t)link->path,
        .offsets = (uintptr_t)&link->offset,
        .semaphore_offsets = (uintptr_t)&link->semaphore_offset,
        .cookies = (uintptr_t)&link->cookie,
        .count = 1,
        .probe_flags = link->returns ? LINK_RETURNS : 0,
        .pid = link->pid,
    };
    int fd = (int)syscall(SYS_bpf, BPF_LINK_CREATE, &attr, sizeof(attr));

    return fd < 0 ? -errno : fd;
}
