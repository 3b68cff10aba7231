#include "probes/attach/trap_cost.h"

#include <stdlib.h>
#include <unistd.h>

#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "probes/bpf/program.h"

#define ROUNDS 5
#define CALLS_PER_ROUND 32

/* Every kernel emulates a nop, and none an addition. */
__asm__(".pushsection .text\n"
        "trap_emulated: nop; ret\n"
        "trap_stepped: add $1, %eax; ret\n"
        ".popsection");
void trap_emulated(void);
void trap_stepped(void);

static int probe_own(struct trap_cost *cost, void (*function)(void))
{
    struct probe probe = {.kind = PROBE_USER, .name = "oldtrace", .file_fd = -ENOENT};
    uint64_t address = (uintptr_t)function;
    struct mapping *mappings;
    size_t count;
    int err = process_mappings(cost->self, &mappings, &count);

    if (err)
        return err;
    for (size_t i = 0; i < count; i++) {
        if (address >= mappings[i].start && address < mappings[i].end) {
            probe.offset = address - mappings[i].start + mappings[i].offset;
            probe.file_fd = process_open_mapping(cost->self, &mappings[i]);
            break;
        }
    }
    free(mappings);
    if (probe.file_fd < 0)
        return probe.file_fd;
    probe.program_fd = program_load_idle();
    err = probe.program_fd < 0 ? probe.program_fd : probe_set_add(cost->probes, &probe);
    close(probe.file_fd);
    return err;
}

/* The quickest round, since the others were interrupted. */
static double time_calls(void (*function)(void))
{
    uint64_t least_ns = UINT64_MAX;

    for (int round = 0; round < ROUNDS; round++) {
        uint64_t start_ns = clock_now_ns();

        for (int i = 0; i < CALLS_PER_ROUND; i++)
            function();
        uint64_t spent_ns = clock_now_ns() - start_ns;
        least_ns = spent_ns < least_ns ? spent_ns : least_ns;
    }
    return (double)least_ns / CALLS_PER_ROUND;
}

int trap_cost_measure(struct trap_cost *cost)
{
    bool verbose = log_is_verbose();
    int err = process_open(getpid(), &cost->self);

    /* They are none of the probes that the user asked for. */
    log_set_verbose(false);
    if (!err)
        err = probe_set_open(cost->self, REACH_PROCESS, 2, &cost->probes);
    if (!err)
        err = probe_own(cost, trap_emulated);
    if (!err)
        err = probe_own(cost, trap_stepped);
    log_set_verbose(verbose);
    if (err)
        return err;
    cost->emulated_ns = time_calls(trap_emulated);
    cost->stepped_ns = time_calls(trap_stepped);
    return 0;
}

void trap_cost_close(struct trap_cost *cost)
{
    probe_set_close(cost->probes);
    if (cost->self)
        process_close(cost->self);
    cost->probes = NULL;
    cost->self = NULL;
}
