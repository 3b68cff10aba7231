/*
 * Reads the stacks of real Python, Ruby, PHP, Node, Go and Java programs, and Go's heap profile.
 * The input chooses the program, and lists damage to do to the memory as it is read. Whatever that
 * is, the reading ends safely.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "core/modes/stacks.h"
#include "symbolize/go/heap_profile.h"
#include "symbolize/go/variables.h"
#include "symbolize/space/space.h"

#define SETTLE_US 100000

static struct program {
    const char *command, *work; /* it prints a line when it is ready, and another at the work */
    struct process *process;
    struct space *space; /* keeps its files open */
    uint64_t heap_records;
    size_t reads; /* how many there are with no damage */
} programs[] = {
    {"exec /usr/bin/python3 -SB tests/fixtures/python/stacks.py", .work = NULL},
    {"exec /usr/bin/ruby tests/fixtures/ruby/places.rb", .work = "blocks\n"},
    {"exec /usr/bin/php -n tests/fixtures/php/places.php", .work = "generators\n"},
    {"exec node tests/fixtures/node/places.js", .work = "compiled\n"},
    {"exec build/fixtures/go/workload-debian-profiling", .work = "leak 20\n"},
    {"exec /usr/bin/java -Xmx32m -cp build/fixtures/java fixture.Workload", .work = "contend\n"},
};

struct damage {
    uint16_t read, offset;
    uint8_t
        value; /* below 128, it is the bits to flip; from there, the read whose address to put in */
} __attribute__((packed));

static struct {
    const struct damage *damages;
    size_t damage_count, reads, period;
    uint64_t addresses[128];
} run;

static void require(bool condition)
{
    if (!condition)
        abort();
}

/* Addresses that were read before make cycles and confuse types; random ones would only fault. */
static void do_damage(uint64_t address, uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < run.damage_count && size >= sizeof(address); i++) {
        const struct damage *each = &run.damages[i];
        size_t offset = each->offset % size;

        if (each->read % run.period != run.reads)
            continue;
        if (each->value < ARRAY_SIZE(run.addresses))
            bytes[offset] ^= each->value * 2 + 1;
        else
            memcpy(bytes + offset % (size - 7) / 8 * 8,
                   &run.addresses[each->value % ARRAY_SIZE(run.addresses)], sizeof(address));
    }
    run.addresses[run.reads++ % ARRAY_SIZE(run.addresses)] = address;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names for wrapped functions */
int __real_process_read(struct process *process, uint64_t address, void *buffer, size_t size);
bool __real_script_memory_read(uint64_t address, uint64_t *word);

int __wrap_process_read(struct process *process, uint64_t address, void *buffer, size_t size)
{
    int err = __real_process_read(process, address, buffer, size);

    if (!err)
        do_damage(address, buffer, size);
    return err;
}

bool __wrap_script_memory_read(uint64_t address, uint64_t *word)
{
    bool is_read = __real_script_memory_read(address, word);

    if (is_read)
        do_damage(address, (uint8_t *)word, sizeof(*word));
    return is_read;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static int check_stack(void *context, const struct task_stack *task)
{
    (void)context;
    require(task->user->depth <= STACK_MAX_FRAMES);
    for (size_t i = 0; i < task->user->depth; i++)
        require(task->user->frames[i].name && !strchr(task->user->frames[i].name, '\n'));
    return 0;
}

static int check_record(void *context, const struct go_heap_record *record)
{
    (void)context;
    require(record->depth <= GO_RECORD_FRAMES);
    return 0;
}

static void read_all(const struct program *program)
{
    run.reads = 0;
    stacks_take(program->process, &(struct stacks_request){.take = check_stack});
    if (program->heap_records)
        go_heap_records(program->process, program->heap_records, check_record, NULL);
}

static void wait_for_line(int fd)
{
    for (char letter = 0; letter != '\n';)
        require(read(fd, &letter, 1) == 1);
}

static void start(struct program *program)
{
    int input[2], output[2];

    require(!pipe2(input, O_CLOEXEC) && !pipe2(output, O_CLOEXEC));
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(input[0], STDIN_FILENO);
        dup2(output[1], STDOUT_FILENO);
        _exit(execl("/bin/sh", "sh", "-c", program->command, NULL));
    }
    close(output[1]);
    wait_for_line(output[0]);
    if (program->work) {
        dprintf(input[1], "%s", program->work);
        wait_for_line(output[0]);
    }
    usleep(SETTLE_US);
    require(!process_open(pid, &program->process) &&
            !space_open(program->process, &program->space));
    if (strstr(program->command, "/go/"))
        program->heap_records = go_find_heap_records(space_module(program->space, 0)->file);
    read_all(program);
    program->reads = run.reads;
    require(program->reads > 20);
}

static void discard(void *context, const char *message)
{
    (void)context;
    (void)message;
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    log_set_diversion(discard, NULL);
    for (size_t i = 0; i < ARRAY_SIZE(programs); i++)
        start(&programs[i]);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;

    const struct program *program = &programs[data[0] % ARRAY_SIZE(programs)];
    run.damages = (const struct damage *)(data + 1);
    run.damage_count = (size - 1) / sizeof(struct damage);
    run.period = program->reads;
    read_all(program);
    return 0;
}
