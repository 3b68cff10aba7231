#include "symbolize/node/unwinder.h"

#include <stdlib.h>

#include "compat/util/error.h"
#include "symbolize/node/x86_frames.h"
#include "symbolize/unwind/frame_info.h"

struct node {
    struct module module;
    const struct v8_release *release; /* NULL if it is not known */
    struct v8_codes codes;
    bool in_builtin; /* the address that was last asked about */
};

static void *open_release(struct elf_file *file)
{
    struct v8_release *release = malloc(sizeof(*release));

    if (!release || !v8_release_find(file, release))
        return release;
    log_warning("%s: %s, so its frames cannot be read; stacks show native frames only",
                elf_file_path(file), error_text());
    free(release);
    return NULL;
}

static const struct elf_data_type RELEASE = {open_release, free};

static bool detect(const struct module *module)
{
    return v8_is_in(module->file);
}

static void *open_node(struct process *process, const struct module *module)
{
    struct node *node = calloc(1, sizeof(*node));

    if (node) {
        node->module = *module;
        node->release = process ? elf_file_data(module->file, &RELEASE) : NULL;
        node->codes.functions.heap = (struct v8_heap){process, node->release};
    }
    return node;
}

static void close_node(void *state)
{
    struct node *node = state;

    v8_codes_clear(&node->codes);
    free(node);
}

/* The builtins are the part of V8's file that has no unwind entries. V8 may map them twice. */
static bool owns(void *state, uint64_t address, const struct module *module)
{
    struct node *node = state;
    const struct frame_info *info = node->release && module && module->file == node->module.file
                                        ? frame_info_at(module->file, address - module->bias)
                                        : NULL;

    return node->in_builtin = info && !info->entry.size && info->method != CALLER_NONE;
}

static bool owns_mapping(void *state, const char *path)
{
    const struct node *node = state;

    return node->release && (!*path || strncmp(path, "[anon", strlen("[anon")) == 0);
}

static enum frame_step unwind(void *state, const struct stack_copy *copy, bool interrupted,
                              struct registers *registers, struct stack *stack)
{
    struct node *node = state;

    return v8_leave_frame(&node->codes, copy, node->in_builtin, interrupted, registers, stack);
}

/* The script frames are in place already. They stand for those of V8 and of Node itself. */
static void merge(void *state, const struct stack_copy *copy, struct stack *stack)
{
    const struct module *module = &((struct node *)state)->module;
    bool runs_script = false;

    (void)copy;
    for (size_t i = 0; i < stack->depth; i++)
        runs_script |= stack->frames[i].kind == FRAME_SCRIPT;
    for (struct frame *frame = stack->frames; runs_script && frame < stack->frames + stack->depth;
         frame++) {
        if (frame->kind == FRAME_NATIVE &&
            elf_file_is_code(module->file, frame->address - module->bias))
            frame->kind = FRAME_INTERPRETER;
    }
}

const struct unwinder node_unwinder = {.detect = detect,
                                       .open = open_node,
                                       .close = close_node,
                                       .owns = owns,
                                       .owns_mapping = owns_mapping,
                                       .unwind = unwind,
                                       .merge = merge};
