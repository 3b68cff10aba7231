/*
 * The least that any tracer can cost: BPF programs that do nothing, on one process's uprobes.
 * Usage: floor empty|count PID FILE [r]OFFSET[:SEMAPHORE]...
 * An empty program leaves no sign that it ran, so "count" shows that the places are the right
 * ones. It prints the number of hits at SIGINT.
 */
#include <bpf/bpf.h>
#include <err.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat/kernel/features.h"

static int load(int map, bool count)
{
    const struct bpf_insn code[] = {
        {BPF_LD | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_VALUE, 0, map},
        {0},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_2, 0, 0, 1},
        {BPF_STX | BPF_XADD | BPF_DW, BPF_REG_1, BPF_REG_2, 0, 0},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 0},
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
    };
    size_t all = sizeof(code) / sizeof(code[0]), length = count ? all : 2;

    return bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "Dual MIT/GPL", code + all - length, length,
                         NULL);
}

static void attach(int program, pid_t pid, const char *file, char *site)
{
    bool on_return = *site == 'r';
    char *rest;
    struct perf_event_attr attr = {
        .type = feature_pmu_type("uprobe"),
        .size = sizeof(attr),
        .config = on_return,
        .uprobe_path = (uintptr_t)file,
        .probe_offset = strtoull(site + on_return, &rest, 0),
    };

    if (*rest == ':')
        attr.config |= strtoull(rest + 1, NULL, 0) << 32;
    int event = syscall(SYS_perf_event_open, &attr, pid, -1, -1, 0);
    if (event < 0 || ioctl(event, PERF_EVENT_IOC_SET_BPF, program))
        err(EXIT_FAILURE, "cannot probe %s at %s", file, site);
}

int main(int argc, char **argv)
{
    pid_t pid = argc > 4 ? strtol(argv[2], NULL, 10) : 0;
    uint64_t hits = 0;
    sigset_t stop;
    int key = 0, number;

    if (pid <= 0)
        errx(2, "usage: floor empty|count PID FILE [r]OFFSET[:SEMAPHORE]...");
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigprocmask(SIG_BLOCK, &stop, NULL);

    int map = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, sizeof(key), sizeof(hits), 1, NULL);
    int program = map < 0 ? map : load(map, strcmp(argv[1], "count") == 0);
    if (program < 0)
        err(EXIT_FAILURE, "cannot load the program");
    for (int i = 4; i < argc; i++)
        attach(program, pid, argv[3], argv[i]);
    fputs("Tracing\n", stderr);

    if (sigwait(&stop, &number) || bpf_map_lookup_elem(map, &key, &hits))
        err(EXIT_FAILURE, "cannot read the count");
    printf("%llu\n", (unsigned long long)hits);
    return EXIT_SUCCESS;
}
