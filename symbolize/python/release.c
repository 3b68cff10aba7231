/*
 * Up to 3.12 the offsets are those of each release's headers, which do not change within a release.
 * From 3.13 they may, and _PyRuntime starts with a table of them, _Py_DebugOffsets.
 */
#include "symbolize/python/release.h"

#include "bpfobj/script.h"
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "symbolize/python/objects.h"

enum {
    OLDEST_MINOR = 8,
    FIRST_DESCRIBED_MINOR = 13,
    NEWEST_MINOR = 14,
    FINAL_RELEASE_LEVEL = 0xf,
    MAX_OFFSET = 1 << 20,
    /* main_thread follows the three words head, main and next_id of _PyRuntime.interpreters. */
    MAIN_THREAD_AFTER_HEAD = 24,
};

/* clang-format off */
static const struct python_release fixed[] = {
    {8,  {32, 72}, {0, 8, 0, 0, 0}, {8, 176, 24, SCRIPT_NONE}, {24, 32, 104, 48}, {112, 104, 40, 120, 112, 176}, {48, 72}},
    {9,  {32, 72}, {0, 8, 0, 0, 0}, {8, 176, 24, SCRIPT_NONE}, {24, 32, 104, 48}, {112, 104, 40, 120, 112, 176}, {48, 72}},
    {10, {32, 72}, {0, 8, 0, 0, 0}, {8, 176, 24, SCRIPT_NONE}, {24, 32, 96, 48},  {112, 104, 40, 120, 112, 176}, {48, 72}},
    {11, {40, 80}, {0, 16, 0, 0, 0}, {8, 152, 56, 8},           {48, 32, 56, 68},  {128, 112, 72, 136, 120, 184}, {48, 72}},
    {12, {40, 64}, {0, 72, 384, 0, 0}, {8, 136, 56, 0},           {8, 0, 56, 70},    {128, 112, 68, 136, 120, 192}, {40, 56}},
};

/* In place of each offset, the index of the word of _Py_DebugOffsets that holds it; or 0. */
static const struct python_release described[] = {
    {13, {5, 0}, {8, 9, 14, 10, 72}, {21, 24, 23, 0}, {29, 30, 31, 33}, {37, 35, 39, 38, 36, 43}, {70, 0}},
    {14, {5, 0}, {8, 9, 15, 11, 82}, {24, 27, 26, 0}, {32, 33, 34, 36}, {42, 40, 44, 43, 41, 48}, {80, 0}},
};
/* clang-format on */

static bool read_word(struct elf_file *file, const char *name, size_t offset, uint64_t *word)
{
    const struct symbol *symbol = elf_file_export(file, name);
    size_t size = 0;
    const uint8_t *bytes = symbol ? elf_file_bytes(file, symbol->address + offset, &size) : NULL;

    if (!bytes || size < sizeof(*word))
        return false;
    memcpy(word, bytes, sizeof(*word));
    return true;
}

static bool read_offset(struct elf_file *file, int *offset)
{
    uint64_t value;

    if (!read_word(file, "_PyRuntime", *offset * sizeof(value), &value) || value > MAX_OFFSET)
        return false;
    *offset = (int)value;
    return true;
}

static bool read_description(struct elf_file *file, struct python_release *release)
{
    int *offsets[] = {
        &release->runtime.interpreters,
        &release->interpreter.next,
        &release->interpreter.threads,
        &release->thread.next,
        &release->thread.thread_id,
        &release->thread.frame,
        &release->frame.previous,
        &release->frame.code,
        &release->frame.instruction,
        &release->frame.detail,
        &release->code.name,
        &release->code.file,
        &release->code.first_line,
        &release->code.line_table,
        &release->code.size,
        &release->string.ascii,
        &release->code.own_name,
        &release->interpreter.gil,
        &release->interpreter.gc,
        &release->interpreter.gc_collecting,
    };
    uint64_t cookie;

    if (!read_word(file, "_PyRuntime", 0, &cookie) ||
        memcmp(&cookie, "xdebugpy", sizeof(cookie)) != 0)
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
        if (!read_offset(file, offsets[i]))
            return false;
    }
    release->runtime.main_thread = release->runtime.interpreters + MAIN_THREAD_AFTER_HEAD;
    release->thread.cframe_frame = SCRIPT_NONE;
    release->string.other = release->string.ascii + 2 * (int)sizeof(uint64_t);
    return true;
}

/* Py_Version came with 3.11. An older release is known by the newest function that it exports. */
static int minor_by_exports(struct elf_file *file)
{
    static const char *const added[] = {"PyCode_NewWithPosOnlyArgs", "PyCMethod_New",
                                        "PyIter_Send"};
    int minor = OLDEST_MINOR - 1;

    for (size_t i = 0; i < ARRAY_SIZE(added) && elf_file_export(file, added[i]); i++)
        minor++;
    return minor;
}

int python_release_find(struct elf_file *file, struct python_release *release)
{
    uint64_t version, code_size;
    bool has_version = read_word(file, "Py_Version", 0, &version);
    int major = has_version ? (uint8_t)(version >> 24) : 3;
    int minor = has_version ? (uint8_t)(version >> 16) : minor_by_exports(file);

    if (major == 3 && minor < OLDEST_MINOR)
        return error_set(ENOTSUP, "this Python is older than 3.%d", OLDEST_MINOR);
    if (major != 3 || minor > NEWEST_MINOR)
        return error_set(ENOTSUP, "Python %d.%d is newer than 3.%d", major, minor, NEWEST_MINOR);
    if (has_version && (version >> 4 & 0xf) != FINAL_RELEASE_LEVEL)
        return error_set(ENOTSUP, "this Python 3.%d is a pre-release", minor);
    if (elf_file_export(file, "_Py_MergeZeroLocalRefcount"))
        return error_set(ENOTSUP, "this Python 3.%d is a free-threaded build", minor);
    if (elf_file_export(file, "_Py_NegativeRefcount"))
        return error_set(ENOTSUP, "this Python 3.%d is a debug build", minor);

    bool is_described = minor >= FIRST_DESCRIBED_MINOR;
    *release =
        is_described ? described[minor - FIRST_DESCRIBED_MINOR] : fixed[minor - OLDEST_MINOR];
    if ((is_described && !read_description(file, release)) ||
        !read_word(file, "PyCode_Type", TYPE_BASIC_SIZE, &code_size) ||
        code_size != (uint64_t)release->code.size)
        return error_set(ENOTSUP, "this Python 3.%d has unusual structures", minor);
    return 0;
}
