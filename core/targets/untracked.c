#include "core/targets/untracked.h"

#include "compat/util/array.h"
#include "compat/util/text.h"

#define MOST_STRANGERS 4096
#define MOST_MAPPINGS 256

struct stranger {
    pid_t parent;
    const char *comm;
    struct mapping *mappings; /* each with a path of its own */
    size_t count;
};

static void forget(struct table *strangers, struct stranger *stranger)
{
    if (!stranger)
        return;
    for (size_t i = 0; i < stranger->count; i++)
        free((char *)stranger->mappings[i].path);
    free(stranger->mappings);
    table_remove(strangers, stranger);
}

static void add_mapping(struct stranger *stranger, const struct mapping *mapping)
{
    char *path = stranger->count < MOST_MAPPINGS ? strdup(mapping->path) : NULL;
    struct mapping *copy = path ? array_push(stranger->mappings, stranger->count) : NULL;

    if (!copy) {
        free(path);
        return;
    }
    *copy = *mapping;
    copy->path = path;
}

static void start_anew(struct table *strangers, const struct event *event)
{
    if (table_count(strangers) >= MOST_STRANGERS)
        forget(strangers, table_first(strangers));

    const struct stranger *parent =
        event->kind == EVENT_FORK ? table_get(strangers, &event->parent, sizeof(pid_t)) : NULL;
    struct stranger *stranger = table_put(strangers, &event->pid, sizeof(pid_t), sizeof(*stranger));

    if (!stranger)
        return;
    if (event->kind == EVENT_EXEC) {
        stranger->comm = text_intern(event->comm, strlen(event->comm));
        return;
    }
    stranger->parent = parent ? parent->parent : event->parent;
    stranger->comm = parent ? parent->comm : NULL;
    for (size_t i = 0; parent && i < parent->count; i++)
        add_mapping(stranger, &parent->mappings[i]);
}

void strangers_note(struct table *strangers, const struct event *event)
{
    struct stranger *known = table_get(strangers, &event->pid, sizeof(pid_t));

    if (event->kind == EVENT_MAPPING) {
        if (known)
            add_mapping(known, &event->mapping);
    } else if (event->kind == EVENT_THREAD_EXIT) {
        if (event->tid == event->pid)
            forget(strangers, known);
    } else {
        forget(strangers, known);
        start_anew(strangers, event);
    }
}

void strangers_adopt(struct table *strangers, struct target *target)
{
    struct stranger *stranger = table_get(strangers, &target->pid, sizeof(pid_t));

    if (!stranger)
        return;
    if (stranger->comm && !target->process)
        target->comm = stranger->comm;
    for (size_t i = 0; target->space && i < stranger->count; i++)
        space_add_mapping(target->space, &stranger->mappings[i]);
    forget(strangers, stranger);
}

pid_t strangers_parent(const struct table *strangers, pid_t pid)
{
    const struct stranger *stranger = table_get(strangers, &pid, sizeof(pid));

    return stranger ? stranger->parent : 0;
}

void strangers_clear(struct table *strangers)
{
    while (table_count(strangers))
        forget(strangers, table_first(strangers));
}
