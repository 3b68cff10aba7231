#include "symbolize/unwind/frame_info.h"

#include <inttypes.h>

#include "compat/util/array.h"
#include "compat/util/text.h"
#include "symbolize/elf/demangle.h"
#include "symbolize/elf/elf_internal.h"

#define CODE_ENDBR64 "\xf3\x0f\x1e\xfa"
#define CODE_SET_BP "\x48\x89\xe5" /* mov %rsp,%rbp, in its two encodings */
#define CODE_SET_BP_OTHER "\x48\x8b\xec"
#define CODE_RETURN "\xc3"
#define CODE_SIGRETURN "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05" /* mov $15,%rax; syscall */
#define CODE_TEST_RESULT "\x0f\x05\x48\x85\xc0"               /* syscall; test %rax,%rax */
/* mov %rbx,%rsp; then the next context is loaded or popped; test %rdi,%rdi */
#define CODE_START_CONTEXT "\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff"
#define CODE_START_CONTEXT_OTHER "\x48\x89\xdc\x5f\x48\x85\xff"
#define SIGRETURN_BYTES (sizeof(CODE_SIGRETURN) - 1)

enum {
    MAX_CACHED_FRAMES = 1 << 17,
    ENTRY_CODE_SIZE = 64,
    CLONE_GAP_SIZE = 16,
    MAX_INLINED = 64,
    MAX_NAME = 1 << 14,
};

/* musl has no unwind tables, so its outermost functions are known by name. */
static bool is_named(const struct symbol *function, const char *name)
{
    return function && !strcmp(function->name, name);
}

static bool has_code(struct elf_file *file, uint64_t address, const char *code, size_t size)
{
    size_t available;
    const uint8_t *bytes = elf_file_bytes(file, address, &available);

    return available >= size && !memcmp(bytes, code, size);
}

#define HAS_CODE(file, address, code) has_code(file, address, code, sizeof(code) - 1)

/* glibc ends the unwind entry of clone and clone3 at the system call, where two threads return. */
static bool is_in_clone_gap(struct elf_file *file, uint64_t address)
{
    struct frame_entry entry;

    for (uint64_t start = address; address - start < CLONE_GAP_SIZE; start--) {
        if (HAS_CODE(file, start, CODE_TEST_RESULT))
            return !eh_frame_find(file, start, &entry) && eh_frame_find(file, start - 1, &entry);
    }
    return false;
}

/* The function that was given to makecontext() returns to this code of glibc's. */
static bool is_start_context(struct elf_file *file, uint64_t address)
{
    if (HAS_CODE(file, address, CODE_ENDBR64))
        address += strlen(CODE_ENDBR64);
    return HAS_CODE(file, address, CODE_START_CONTEXT) ||
           HAS_CODE(file, address, CODE_START_CONTEXT_OTHER);
}

/* Where probes sit, at a function's two ends, no table is needed to find the return address. */
static bool has_no_frame(struct elf_file *file, const struct symbol *function, uint64_t address)
{
    uint64_t offset = function ? address - function->address : UINT64_MAX;

    return !offset || HAS_CODE(file, address, CODE_RETURN) ||
           (offset == strlen(CODE_ENDBR64) && HAS_CODE(file, function->address, CODE_ENDBR64));
}

/* Following a frame pointer that is really a caller's would drop frames with no mark. */
static bool may_set_frame_pointer(struct elf_file *file, const struct symbol *function)
{
    size_t available;
    const uint8_t *bytes = function ? elf_file_bytes(file, function->address, &available) : NULL;

    if (!bytes || !function->size || function->size > available)
        return true;
    return memmem(bytes, function->size, CODE_SET_BP, strlen(CODE_SET_BP)) ||
           memmem(bytes, function->size, CODE_SET_BP_OTHER, strlen(CODE_SET_BP_OTHER));
}

/* The dynamic loader's has no unwind entry, and constructors are called from it. */
static bool is_entry_code(struct elf_file *file, uint64_t address)
{
    Elf64_Ehdr header;

    return elf_peek(file, 0, &header, sizeof(header)) && header.e_entry &&
           address - header.e_entry < ENTRY_CODE_SIZE &&
           (header.e_type == ET_EXEC || !elf_dynamic_string(file, DT_NEEDED));
}

static bool describe_by_code_tables(struct elf_file *file, uint64_t address,
                                    struct frame_info *info)
{
    struct code_frame frame;

    if (!file->code_tables || !file->code_tables->frame_at(file, address, &frame))
        return false;
    info->method = frame.outermost     ? CALLER_NONE
                   : frame.other_stack ? CALLER_ON_OTHER_STACK
                                       : CALLER_BY_RULE;
    info->interrupts = frame.interrupts;
    info->passed_caller = frame.passed_caller;
    info->rule = frame_rule_of_size(frame.size, frame.size > 0);
    return true;
}

static bool describe_native(struct elf_file *file, uint64_t address, struct frame_info *info)
{
    bool has_expressions;

    if (!eh_frame_find(file, address, &info->entry)) {
        info->entry = (struct frame_entry){0};
        return false;
    }
    if (!eh_frame_is_safe(&info->entry, &has_expressions))
        return false;
    if (has_expressions) {
        info->method = CALLER_BY_EXPRESSION;
        return true;
    }
    enum frame_step step = frame_rule_learn(&info->entry, address, &info->rule);
    info->method = step == STEP_OUTERMOST ? CALLER_NONE : CALLER_BY_RULE;
    return step != STEP_FAILED;
}

/* Returns the function that is there, or NULL. */
static const struct symbol *describe(struct elf_file *file, uint64_t *address,
                                     struct frame_info *info)
{
    if (is_start_context(file, *address + 1)) {
        info->method = CALLER_NONE;
        return elf_file_function_at(file, ++*address);
    }
    /* A handler returns to the first byte of this code, not to the end of a call. */
    if (HAS_CODE(file, *address + 1, CODE_SIGRETURN))
        ++*address;

    /* While the kernel carries out that call, the IP is just past the code. */
    const struct symbol *function = elf_file_function_at(file, *address);
    if (HAS_CODE(file, *address - SIGRETURN_BYTES, CODE_SIGRETURN) &&
        !(function && function->address == *address))
        function = elf_file_function_at(file, *address -= SIGRETURN_BYTES);
    if (HAS_CODE(file, *address, CODE_SIGRETURN)) {
        info->method = CALLER_BY_SIGNAL_FRAME;
        info->interrupts = true;
        return function;
    }
    if (describe_by_code_tables(file, *address, info) || describe_native(file, *address, info))
        return function;
    info->rule = frame_rule_of_size(0, false);
    if (is_entry_code(file, *address) || is_named(function, "_start_c"))
        info->method = CALLER_NONE;
    else if (is_in_clone_gap(file, *address) || is_named(function, "__clone"))
        info->method = CALLER_IF_PARENT;
    else if (has_no_frame(file, function, *address))
        info->method = CALLER_BY_RULE;
    else
        info->method =
            may_set_frame_pointer(file, function) ? CALLER_BY_FRAME_POINTER : CALLER_UNKNOWN;
    return function;
}

static const char *intern_name(const char *name)
{
    char *copy = strndup(name, MAX_NAME), *readable = copy ? demangle(copy) : NULL;
    const char *interned = text_format("%s", readable ? readable : copy ? copy : "[no memory]");

    free(readable);
    free(copy);
    return interned;
}

const struct frame_info *frame_info_at(struct elf_file *file, uint64_t address)
{
    struct frame_info *info = table_get(&file->frames, &address, sizeof(address));

    if (info)
        return info;

    struct frame_info learned = {0};
    struct code_position positions[MAX_INLINED];
    uint64_t named = address;
    const struct symbol *function = describe(file, &named, &learned);
    size_t count = file->code_tables
                       ? file->code_tables->positions_at(file, named, positions, MAX_INLINED)
                       : 0;

    if (table_count(&file->frames) >= MAX_CACHED_FRAMES)
        table_clear(&file->frames);
    info = table_put(&file->frames, &address, sizeof(address),
                     sizeof(*info) + (count ? count : 1) * sizeof(struct frame));
    if (!info)
        return NULL;
    *info = learned;
    if (!function && !count && info->entry.size)
        info->start_name = text_format("%s+%#" PRIx64, basename(file->path), info->entry.start);
    for (const struct code_position *at = positions; at < array_end(positions, count); at++)
        info->frames[info->depth++] =
            (struct frame){.kind = FRAME_MANAGED,
                           .name = intern_name(at->function),
                           .file = at->file ? text_format("%.*s", MAX_NAME, at->file) : NULL,
                           .line = at->line};
    if (!count)
        info->frames[info->depth++] = (struct frame){
            .kind = FRAME_NATIVE,
            .name = function ? intern_name(function->name)
                             : text_format("%s+%#" PRIx64, basename(file->path), named)};
    return info;
}
