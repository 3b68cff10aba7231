#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/util/array.h"
#include "compat/util/table.h"
#include "core/modes/stacks.h"
#include "core/report/json.h"
#include "tools/cli/tracing.h"

/* How many members of a group the text names. */
#define MAX_LISTED 16

struct stacks_options {
    struct words pids;
    const char *format;
    struct frame_style style;
    bool kernel_stacks, children;
};

struct member {
    uint64_t id;
    const char *name;
};

/* What the members of a group have in common. Only the labels in use are stored. */
struct group_key {
    const char *kind, *state;
    struct frames frames;
};

struct stack_group {
    struct member *members;
    size_t count;
};

struct stacks {
    const struct stacks_options *options;
    bool json;
    struct table groups; /* struct group_key -> struct stack_group */
    pid_t *pids;
    size_t pid_count;
};

static int take_stack(void *context, const struct task_stack *task)
{
    struct stacks *stacks = context;
    struct group_key key;

    key.kind = task->kind;
    key.state = task->state;
    key.frames.depth = 0;
    frames_add_both(&key.frames, task->kernel, task->user, stacks->options->style);

    size_t size = (char *)&key.frames.labels[key.frames.depth] - (char *)&key;
    struct stack_group *group = table_put(&stacks->groups, &key, size, sizeof(*group));
    struct member *member = group ? array_push(group->members, group->count) : NULL;
    if (!member)
        return error_no_memory();
    *member = (struct member){task->id, task->name};
    return 0;
}

static void add_text(const struct stack_group *group, struct buffer *out)
{
    const struct group_key *key = table_key(group, NULL);

    buffer_printf(out, "%zu %s%s, %s:", group->count, key->kind, group->count == 1 ? "" : "s",
                  key->state);
    for (size_t i = 0; i < group->count && i < MAX_LISTED; i++) {
        buffer_printf(out, "%s %" PRIu64, i ? "," : "", group->members[i].id);
        if (group->members[i].name)
            buffer_printf(out, " \"%s\"", group->members[i].name);
    }
    if (group->count > MAX_LISTED)
        buffer_printf(out, ", and %zu more", group->count - MAX_LISTED);
    buffer_add_text(out, "\n");
    labels_add_text(key->frames.labels, key->frames.depth, out);
    buffer_add_text(out, "\n");
}

static void add_json(const struct stack_group *group, struct process *process, struct buffer *out)
{
    const struct group_key *key = table_key(group, NULL);

    json_begin(out, "stack");
    json_uint(out, "pid", process_pid(process));
    json_text(out, "comm", process_name(process));
    json_text(out, "kind", key->kind);
    json_text(out, "state", key->state);
    json_uint(out, "count", group->count);
    json_open_array(out, "ids");
    for (size_t i = 0; i < group->count; i++)
        json_uint(out, NULL, group->members[i].id);
    json_close_array(out);
    json_open_array(out, "names");
    for (size_t i = 0; i < group->count; i++)
        json_text(out, NULL, group->members[i].name);
    json_close_array(out);
    labels_add_json(key->frames.labels, key->frames.depth, "stack", out);
    json_end(out);
}

static int print_process(struct stacks *stacks, struct process *process)
{
    const struct stacks_request request = {stacks->options->kernel_stacks, take_stack, stacks};
    struct buffer out = {0};
    int err = stacks_take(process, &request);

    if (!stacks->json && (stacks->options->children || stacks->pid_count > 1))
        buffer_printf(&out, "Process %d (%s)\n\n", process_pid(process), process_name(process));
    for (struct stack_group *group = table_first(&stacks->groups); group;
         group = table_next(group)) {
        if (stacks->json)
            add_json(group, process, &out);
        else
            add_text(group, &out);
        free(group->members);
    }
    table_clear(&stacks->groups);
    if (!err && out.failed)
        err = error_no_memory();
    if (!err)
        fputs(buffer_text(&out), stdout);
    buffer_free(&out);
    return err;
}

static int add_pid(struct stacks *stacks, pid_t pid)
{
    for (size_t i = 0; i < stacks->pid_count; i++) {
        if (stacks->pids[i] == pid)
            return 0;
    }
    pid_t *added = array_push(stacks->pids, stacks->pid_count);
    if (!added)
        return error_no_memory();
    *added = pid;
    return 0;
}

static int visit(struct stacks *stacks, pid_t pid)
{
    struct process *process = NULL;
    pid_t *children = NULL;
    size_t count = 0;
    int err = process_open(pid, &process) ?: print_process(stacks, process);

    if (!err && !process_children(process, &children, &count) && !stacks->options->children &&
        count) {
        log_note("Process %d has %zu child process%s; --children shows their stacks too.", pid,
                 count, count == 1 ? "" : "es");
        count = 0;
    }
    for (size_t i = 0; !err && i < count; i++)
        err = children[i] == getpid() ? 0 : add_pid(stacks, children[i]);
    free(children);
    process_close(process);
    return err;
}

static int add_named(struct stacks *stacks, const struct words *names)
{
    int status = 0;

    for (size_t i = 0; !status && i < names->count; i++) {
        pid_t pid;

        status = target_resolve(names->items[i], &pid) ?: add_pid(stacks, pid);
    }
    return status;
}

static int stacks_main(const struct invocation *invocation)
{
    const struct stacks_options *options = invocation->options;
    struct stacks stacks = {options, .json = options->format && !strcmp(options->format, "json")};
    int status =
        add_named(&stacks, &invocation->operands.words) ?: add_named(&stacks, &options->pids);
    size_t named = stacks.pid_count;

    if (!status && !named)
        status = usage_error("no process to look at; give its PID or name");
    host_raise_limits();
    for (size_t i = 0; !status && i < stacks.pid_count; i++) {
        status = visit(&stacks, stacks.pids[i]);
        if (status == -ESRCH && i >= named)
            status = 0;
    }
    free(stacks.pids);
    return status;
}

#define FIELD(name) offsetof(struct stacks_options, name)

static const struct option_spec OPTIONS[] = {
    {'p', "pid", OPTION_REPEATED, FIELD(pids), .value = "PID",
     .help = "the process, given by its id or name; repeatable"},
    {0, "children", OPTION_FLAG, FIELD(children), .help = "show its descendants too"},
    {'K', "kernel-stack", OPTION_FLAG, FIELD(kernel_stacks), .help = "add the kernel's frames"},
    FRAME_STYLE_OPTIONS(FIELD(style)),
    {0, "format", OPTION_TEXT, FIELD(format), .value = "FORMAT", .help = "how to write the results",
     .choices = "text|json"},
    {0},
};

static const struct example EXAMPLES[] = {
    {"185", "where each thread of process 185 is now"},
    {"185 --children --lines", "the same for a pool of workers, with source lines"},
    {0},
};

const struct command command_stacks = {
    .name = "stacks",
    .summary = "show where every thread is right now",
    .usage = "PID",
    .description = "Prints the stack of each thread once, and exits. Threads with the same stack "
                   "and state are one entry. It places no probe and does not stop the process.",
    .examples = EXAMPLES,
    .options = OPTIONS,
    .options_size = sizeof(struct stacks_options),
    .main = stacks_main,
};
