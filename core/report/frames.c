#include "core/report/frames.h"

#include <stdlib.h>

#include "compat/util/table.h"
#include "compat/util/text.h"
#include "core/report/json.h"

static const char TRUNCATED[] = "[truncated]";

struct label_key {
    const char *name, *file;
    uintptr_t line; /* as wide as its neighbours, so that there is no padding to hash */
};

const char *frame_name(const char *interned)
{
    if (!strchr(interned, ';'))
        return interned;

    char *copy = strdup(interned);
    if (!copy)
        return "[no memory]";
    for (char *at = copy; (at = strchr(at, ';'));)
        *at = ':';
    const char *name = text_intern(copy, strlen(copy));
    free(copy);
    return name;
}

static const struct label *label_of(const char *name, const char *file, uint32_t line)
{
    static const struct label no_memory = {.text = "[no memory]", .name = "[no memory]"};
    static struct table labels;
    const struct label_key key = {name, file, line};
    struct label *label = table_put(&labels, &key, sizeof(key), sizeof(*label));

    if (!label)
        return &no_memory;
    if (!label->text) {
        const char *text = line   ? text_format("%s (%s:%u)", name, file, line)
                           : file ? text_format("%s (%s)", name, file)
                                  : name;

        *label = (struct label){frame_name(text), frame_name(name), file, line};
    }
    return label;
}

static void add_label(struct frames *frames, const struct label *label)
{
    if (frames->depth < FRAMES_MAX)
        frames->labels[frames->depth++] = label;
}

void frames_add(struct frames *frames, const char *interned)
{
    add_label(frames, label_of(interned, NULL, 0));
}

void frames_add_stack(struct frames *frames, const struct stack *stack, struct frame_style style)
{
    for (size_t i = 0; stack && i < stack->depth; i++) {
        const struct frame *frame = &stack->frames[i];
        const char *file = style.lines || frame->kind == FRAME_SCRIPT ? frame->file : NULL;

        if (frame->kind != FRAME_INTERPRETER || style.native)
            add_label(frames, label_of(frame->name, file, file && style.lines ? frame->line : 0));
    }
    if (stack && stack->truncated)
        frames_add(frames, TRUNCATED);
}

void frames_add_both(struct frames *frames, const struct stack *kernel, const struct stack *user,
                     struct frame_style style)
{
    static const char DIVIDER[] = FRAMES_DIVIDER;
    size_t start = frames->depth;

    frames_add_stack(frames, kernel, style);
    if (frames->depth > start && user && user->depth)
        frames_add(frames, DIVIDER);
    frames_add_stack(frames, user, style);
}

bool labels_are_truncated(const struct label *const *labels, size_t count)
{
    return count && labels[count - 1]->name == TRUNCATED;
}

void labels_add_text(const struct label *const *labels, size_t count, struct buffer *out)
{
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "    %s\n", labels[i]->text);
}

void labels_add_json(const struct label *const *labels, size_t count, const char *key,
                     struct buffer *out)
{
    json_open_array(out, key);
    for (size_t i = 0; i < count; i++)
        json_text(out, NULL, labels[i]->text);
    json_close_array(out);
}
