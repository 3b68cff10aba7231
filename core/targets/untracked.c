#include "core/targets/untracked.h"

#include "compat/util/array.h"
#include "compat/util/text.h"

#define MAX_UNTRACKED 4096
#define MAX_MAPPINGS 256

struct untracked_process {
    pid_t parent;
    const char *comm;
    struct mapping *mappings; /* each with a path of its own */
    size_t count;
};

static void forget(struct table *untracked, struct untracked_process *process)
{
    if (!process)
        return;
    for (size_t i = 0; i < process->count; i++)
        free((char *)process->mappings[i].path);
    free(process->mappings);
    table_remove(untracked, process);
}

static void add_mapping(struct untracked_process *process, const struct mapping *mapping)
{
    char *path = process->count < MAX_MAPPINGS ? strdup(mapping->path) : NULL;
    struct mapping *copy = path ? array_push(process->mappings, process->count) : NULL;

    if (!copy) {
        free(path);
        return;
    }
    *copy = *mapping;
    copy->path = path;
}

static void start_anew(struct table *untracked, const struct event *event)
{
    if (table_count(untracked) >= MAX_UNTRACKED)
        forget(untracked, table_first(untracked));

    const struct untracked_process *parent =
        event->kind == EVENT_FORK ? table_get(untracked, &event->parent, sizeof(pid_t)) : NULL;
    struct untracked_process *process =
        table_put(untracked, &event->pid, sizeof(pid_t), sizeof(*process));

    if (!process)
        return;
    if (event->kind == EVENT_EXEC) {
        process->comm = text_intern(event->comm, strlen(event->comm));
        return;
    }
    process->parent = parent ? parent->parent : event->parent;
    process->comm = parent ? parent->comm : NULL;
    for (size_t i = 0; parent && i < parent->count; i++)
        add_mapping(process, &parent->mappings[i]);
}

void untracked_note(struct table *untracked, const struct event *event)
{
    struct untracked_process *known = table_get(untracked, &event->pid, sizeof(pid_t));

    if (event->kind == EVENT_MAPPING) {
        if (known)
            add_mapping(known, &event->mapping);
    } else if (event->kind == EVENT_THREAD_EXIT) {
        if (event->tid == event->pid)
            forget(untracked, known);
    } else {
        forget(untracked, known);
        start_anew(untracked, event);
    }
}

void untracked_adopt(struct table *untracked, struct target *target)
{
    struct untracked_process *process = table_get(untracked, &target->pid, sizeof(pid_t));

    if (!process)
        return;
    if (process->comm && !target->process)
        target->comm = process->comm;
    for (size_t i = 0; target->space && i < process->count; i++)
        space_add_mapping(target->space, &process->mappings[i]);
    forget(untracked, process);
}

pid_t untracked_parent(const struct table *untracked, pid_t pid)
{
    const struct untracked_process *process = table_get(untracked, &pid, sizeof(pid));

    return process ? process->parent : 0;
}

void untracked_clear(struct table *untracked)
{
    while (table_count(untracked))
        forget(untracked, table_first(untracked));
}
