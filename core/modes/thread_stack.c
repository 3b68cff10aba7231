/*
 * /proc/PID/task/TID/syscall gives the stack pointer and the instruction pointer of a thread that
 * is off its CPU. ptrace would give the other registers too, but it makes some system calls fail
 * with EINTR.
 */
#include "core/modes/thread_stack.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "compat/kernel/refusal.h"
#include "compat/util/file.h"
#include "compat/util/text.h"
#include "core/modes/call_stacks.h"
#include "symbolize/space/kallsyms.h"

enum {
    LINE_SIZE = 256,
    KERNEL_STACK_SIZE = 8192,
};

int thread_reader_open(struct thread_reader *reader)
{
    struct process *process = space_process(reader->space);
    int fd = process ? process_open_entry(process, "task", O_RDONLY | O_DIRECTORY) : -ESRCH;

    reader->directory = fd < 0 ? -1 : fd;
    return fd >= 0                         ? 0
           : fd == -ESRCH || fd == -ENOENT ? -ESRCH
                                           : host_explain(HOST_READ_PROCESS, -fd);
}

void thread_reader_close(struct thread_reader *reader)
{
    file_close(&reader->directory);
}

/* These files come whole in one read. text is empty after a failure. */
static int read_entry(const struct thread_reader *reader, pid_t tid, const char *name, char *text,
                      size_t capacity)
{
    char path[LINE_SIZE];

    snprintf(path, sizeof(path), "%d/%s", tid, name);
    int fd = openat(reader->directory, path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, text, capacity - 1);
    int err = size < 0 ? -errno : 0;

    text[size < 0 ? 0 : size] = '\0';
    file_close(&fd);
    return err;
}

const char *thread_read_name(const struct thread_reader *reader, pid_t tid)
{
    char line[LINE_SIZE];

    return read_entry(reader, tid, "comm", line, sizeof(line)) || !*line
               ? NULL
               : text_intern_name(line, strlen(line) - 1);
}

/* The line holds the time on a CPU, the time spent waiting for one, and the number of turns. */
uint64_t thread_read_activity(const struct thread_reader *reader, pid_t tid)
{
    char line[LINE_SIZE];

    read_entry(reader, tid, "schedstat", line, sizeof(line));
    const char *last = strrchr(line, ' ');
    uint64_t turns = last ? strtoull(last, NULL, 10) : 0;
    return turns ? turns + strtoull(line, NULL, 10) : 0;
}

static int explain(const struct thread_reader *reader, pid_t tid, int err)
{
    if (err == -ESRCH || !process_thread_alive(space_process(reader->space), tid))
        return -ESRCH;
    if (err == -ENOENT)
        return error_set(ENOENT,
                         "this kernel has no /proc/PID/syscall, which tells where a thread waits");
    return host_explain(HOST_READ_PROCESS, -err);
}

int thread_read_waiting(const struct thread_reader *reader, pid_t tid, uint64_t activity,
                        struct thread_stack *stack)
{
    struct stack_copy copy = {
        .tid = tid, .by_function = reader->by_function, .only_sp_and_ip = true, .current = true};
    char line[LINE_SIZE], later[LINE_SIZE], kernel[KERNEL_STACK_SIZE];
    int err = read_entry(reader, tid, "syscall", line, sizeof(line));

    if (err)
        return explain(reader, tid, err);
    /* The line is "running", or "NUMBER [ARGUMENT...] SP IP". */
    const char *ip = strrchr(line, ' '), *sp = ip ? memrchr(line, ' ', ip - line) : NULL;
    if (!sp)
        return -EBUSY;
    copy.registers.value[CPU_SP] = strtoull(sp, NULL, 16);
    copy.registers.value[CPU_IP] = strtoull(ip, NULL, 16);
    stack->system_call = strtol(line, NULL, 10);

    stack_clear(&stack->user);
    stack_clear(&stack->kernel);
    /* A kernel thread has no user registers, and neither has a thread that has exited. */
    if (copy.registers.value[CPU_IP])
        space_unwind(reader->space, &copy, &stack->user);
    else if (!process_thread_alive(space_process(reader->space), tid))
        return -ESRCH;
    if (reader->kernel_stacks) {
        stack->kernel.truncated = read_entry(reader, tid, "stack", kernel, sizeof(kernel)) != 0;
        call_stack_parse_kernel(kernel, &stack->kernel);
    }
    stack->moved = activity ? activity != thread_read_activity(reader, tid)
                            : read_entry(reader, tid, "syscall", later, sizeof(later)) ||
                                  strcmp(line, later) != 0;
    return 0;
}

void thread_read_sample(const struct thread_reader *reader, const struct event *sample,
                        struct thread_stack *stack)
{
    stack->system_call = -1;
    stack->moved = false;
    stack_clear(&stack->user);
    stack_clear(&stack->kernel);
    if (sample->has_user_stack) {
        struct stack_copy copy = sample->user_stack;

        copy.by_function = reader->by_function;
        space_unwind(reader->space, &copy, &stack->user);
    }
    for (size_t i = 0; i < sample->kernel_depth; i++) {
        uint64_t address = sample->kernel_frames[i];
        bool is_return = stack->kernel.depth > 0;

        if (address < (uint64_t)PERF_CONTEXT_MAX)
            stack_push_name(&stack->kernel, FRAME_KERNEL, kallsyms_name(address - is_return));
    }
}
