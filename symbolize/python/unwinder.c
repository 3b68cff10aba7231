/*
 * CPython as one of an address space's unwinders.
 *
 * Up to 3.10 every frame has an evaluation loop of its own. From 3.11 one loop runs the functions
 * that its entry frame calls: 3.11 flags that frame, and later releases put a frame with no code
 * before it, which lives on the loop's machine stack.
 */
#include <stdio.h>
#include <stdlib.h>

#include "compat/util/array.h"
#include "compat/util/text.h"
#include "symbolize/python/code.h"
#include "symbolize/python/python.h"
#include "symbolize/unwind/script_reader.h"

enum direct_word {
    WORD_CODE,
    WORD_INSTRUCTION,
    WORD_DETAIL,
    WORD_UNUSED
};
enum indirect_word {
    WORD_NAME,
    WORD_FILE,
    WORD_FIRST_LINE
};

enum {
    FIRST_OWNER_WITHOUT_CODE = 3, /* FRAME_OWNED_BY_CSTACK; from 3.14, by the interpreter too */
    INSTRUCTION_BYTES = 2,
    FIRST_MINOR_WITH_JIT = 13,
};

static const char EVAL_LOOP[] = "_PyEval_EvalFrameDefault";

/* What the processes that run one file share. */
struct python_file {
    struct python_release release;
    struct eval_loop loop;
    uint64_t runtime;    /* the link-time address of _PyRuntime */
    const char *refusal; /* why its frames cannot be read, or NULL */
    bool warned;
};

struct python {
    struct python_file *file;
    struct module module;
    struct script_layout layout;
    struct script_reader *reader;
    struct python_heap heap;
    struct code_cache codes;
};

static void *open_file(struct elf_file *elf)
{
    struct python_file *file = calloc(1, sizeof(*file));
    const struct symbol *loop = elf_file_export(elf, EVAL_LOOP);
    const struct symbol *runtime = elf_file_export(elf, "_PyRuntime");

    if (!file)
        return NULL;
    if (python_release_find(elf, &file->release))
        file->refusal = text_format("%s", error_text());
    else if (!runtime || !loop || !eval_loop_find(elf, loop->address, &file->loop))
        file->refusal = "this Python lacks _PyRuntime or its unwind tables";
    else
        file->runtime = runtime->address;
    return file;
}

static const struct elf_data_type FILE_DATA = {open_file, free};

/* Python 2 and 3.5 have no _PyEval_EvalFrameDefault, and are detected only to be refused. */
static bool detect(const struct module *module)
{
    return elf_file_export(module->file, "PyEval_EvalFrameEx");
}

/* A thread's key is its pthread_t, which glibc and musl put at the top of its stack. */
static struct script_layout layout_of(const struct python_release *release, uint64_t runtime)
{
    return (struct script_layout){
        .threads = {.groups = runtime + release->runtime.interpreters,
                    .main_key = runtime + release->runtime.main_thread,
                    .next_group = release->interpreter.next,
                    .first_thread = release->interpreter.threads,
                    .next_thread = release->thread.next,
                    .state = SCRIPT_NONE,
                    .key = release->thread.thread_id},
        .top = release->thread.frame,
        .top_inner = release->thread.cframe_frame,
        .previous = release->frame.previous,
        .direct = {[WORD_CODE] = release->frame.code,
                   [WORD_INSTRUCTION] = release->frame.instruction,
                   [WORD_DETAIL] = release->frame.detail,
                   [WORD_UNUSED] = SCRIPT_NONE},
        .indirect = {[WORD_NAME] = release->code.name,
                     [WORD_FILE] = release->code.file,
                     [WORD_FIRST_LINE] = release->code.first_line},
    };
}

static void close_python(void *state)
{
    struct python *python = state;

    code_cache_clear(&python->codes);
    python_heap_clear(&python->heap);
    script_reader_free(python->reader);
    free(python);
}

static void *open_python(struct process *process, const struct module *module)
{
    struct python_file *file = elf_file_data(module->file, &FILE_DATA);
    struct python *python = file ? calloc(1, sizeof(*python)) : NULL;

    if (!python)
        return NULL;
    python->file = file;
    python->module = *module;
    python->layout = layout_of(&file->release, module->bias + file->runtime);
    python->heap = (struct python_heap){.process = process, .release = &file->release};
    python->reader = script_reader_new(process, &python->layout);
    if (python->reader)
        return python;
    close_python(python);
    return NULL;
}

static const struct script_layout *layout(void *state)
{
    struct python *python = state;
    struct python_file *file = python->file;

    if (file->refusal && !file->warned)
        log_warning("%s: %s, so its frames cannot be read; stacks show native frames only",
                    python->module.path, file->refusal);
    file->warned = true;
    return file->refusal || !python->heap.process ? NULL : &python->layout;
}

/* In bytes. A frame that has not started is just before its first instruction. */
static uint64_t instruction_offset(const struct python_release *release, uint64_t code,
                                   uint64_t word)
{
    int64_t offset = release->minor > 10    ? (int64_t)(word - code - release->code.size)
                     : release->minor == 10 ? (int64_t)(int32_t)word * INSTRUCTION_BYTES
                                            : (int32_t)word;

    return offset > 0 ? offset : 0;
}

static struct script_frame name_frame(struct python *python, const struct script_words *words)
{
    const struct python_release *release = &python->file->release;
    uint64_t detail = words->direct[WORD_DETAIL];
    struct code_identity code = {.address = script_untag(words->direct[WORD_CODE]),
                                 .name = words->indirect[WORD_NAME],
                                 .file = words->indirect[WORD_FILE],
                                 .first_line = (uint32_t)words->indirect[WORD_FIRST_LINE]};
    struct script_frame frame = {.is_entry = release->minor < 11 ||
                                             (release->minor == 11 && (uint8_t)detail)};

    if (release->minor > 11 && (uint8_t)detail >= FIRST_OWNER_WITHOUT_CODE)
        return (struct script_frame){.is_entry = true, .stack_address = words->address};
    if (!code_cache_describe(
            &python->codes, &python->heap, &code, detail,
            instruction_offset(release, code.address, words->direct[WORD_INSTRUCTION]), &frame))
        frame.name = text_format("[unknown]");
    /* From 3.13 a constructor returns through a frame whose name and file are both __init__. */
    else if (frame.name == frame.file && !strcmp(frame.name, "__init__"))
        frame.name = NULL;
    return frame;
}

/* The thread's id in its own pid namespace, or 0. */
static pid_t inner_tid(struct process *process, pid_t tid)
{
    char path[sizeof("task/2147483647/status")], *status;
    size_t size;

    if (process_inner_pid(process) == process_pid(process))
        return tid;
    snprintf(path, sizeof(path), "task/%d/status", tid);
    if (process_read_file(process, path, &status, &size))
        return 0;

    const char *line = strstr(status, "\nNSpid:");
    const char *last = line ? memrchr(line, '\t', strcspn(line + 1, "\n")) : NULL;
    tid = last ? (pid_t)strtol(last, NULL, 10) : 0;
    free(status);
    return tid;
}

/* Where the machine stack does not show that a thread runs Python, its pthread_t has to. */
static bool is_own_state(struct python *python, const struct script_capture *capture, pid_t tid)
{
    /* Of the thread's id, in glibc, in musl from 1.2.2, and in musl before that. */
    static const int offsets[] = {720, 48, 56};

    tid = inner_tid(python->heap.process, tid);
    for (size_t i = 0; tid && i < ARRAY_SIZE(offsets); i++) {
        if ((pid_t)python_word(&python->heap, capture->key, offsets[i]) == tid)
            return true;
    }
    return false;
}

/* The JIT's code is in no file and has no unwind tables, so what follows it is not to be trusted.
 */
static void hide_compiled_code(struct stack *stack)
{
    for (size_t i = 0; i < stack->depth; i++) {
        if (!strncmp(stack->frames[i].name, "[anon", strlen("[anon"))) {
            stack->frames[i].kind = FRAME_INTERPRETER;
            if (stack->truncated)
                stack->depth = i + 1;
        }
    }
}

static void merge(void *state, const struct stack_copy *copy, struct stack *stack)
{
    static struct script_stack script;
    struct python *python = state;

    if (!layout(python))
        return;
    bool is_in_loop = eval_loop_is_on(&python->file->loop, &python->module, stack);
    if (!is_in_loop && !stack->truncated)
        return;
    const struct script_capture *capture = script_reader_frames(python->reader, copy);
    if (!capture->depth || !(is_in_loop || is_own_state(python, capture, copy->tid)))
        return;

    script.depth = capture->depth;
    script.truncated = capture->truncated;
    for (size_t i = 0; i < capture->depth; i++)
        script.frames[i] = name_frame(python, &capture->frames[i]);
    if (python->file->release.minor >= FIRST_MINOR_WITH_JIT)
        hide_compiled_code(stack);
    script_stack_merge(&script, &python->file->loop, &python->module, stack);
}

const struct unwinder python_unwinder = {
    .detect = detect, .open = open_python, .close = close_python, .merge = merge, .layout = layout};
