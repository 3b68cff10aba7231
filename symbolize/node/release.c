#include "symbolize/node/release.h"

#include <string.h>

#include "compat/util/array.h"
#include "compat/util/error.h"

#define OPERAND_SCALES 3

/* Node 18 has V8 10, Node 20 has 11, Node 22 has 12, Node 24 has 13, and Node 25 and 26 have 14. */
static const struct v8_known KNOWN[] = {
    {10, 16, 32, 32, 0, 128, 16, 24, 48, 40, 2, 6, 7, 8, 0, false, false},
    {11, 16, 32, 32, 8, 16, 16, 24, 48, 56, 2, 6, 7, 8, 0, false, false},
    {12, 16, 32, 24, 8, 32, 8, 16, 48, 52, 2, 6, 7, 8, 0, false, false},
    {13, 24, 40, 24, 8, 32, 8, 16, 52, 56, 3, 7, 8, 9, 4, true, false},
    {14, 24, 40, 24, 8, 32, 8, 16, 52, 56, 3, 7, 8, 9, 4, true, true},
};

/* -1 if the build does not have it. */
static int constant(struct elf_file *file, const char *name)
{
    const struct symbol *symbol = elf_file_export(file, name) ?: elf_file_symbol(file, name);
    size_t size = 0;
    const uint8_t *bytes = symbol ? elf_file_bytes(file, symbol->address, &size) : NULL;
    int32_t value = -1;

    if (bytes && size >= sizeof(value))
        memcpy(&value, bytes, sizeof(value));
    return value;
}

static bool read_constants(struct elf_file *file, struct v8_release *release)
{
    const struct {
        int *value;
        const char *name;
    } wanted[] = {
        {&release->function_shared, "v8dbg_class_JSFunction__shared__SharedFunctionInfo"},
        {&release->bytecode_data, "v8dbg_class_BytecodeArray__data__uintptr_t"},
        {&release->scope_first_local, "v8dbg_scopeinfo_idx_first_vars"},
        {&release->baseline_kind, "v8dbg_CodeKindBaseline"},
        {&release->interpreted_kind, "v8dbg_CodeKindInterpretedFunction"},
        {&release->shared_type, "v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE"},
        {&release->scope_type, "v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE"},
        {&release->script_type, "v8dbg_type_Script__SCRIPT_TYPE"},
        {&release->bytecode_type, "v8dbg_type_BytecodeArray__BYTECODE_ARRAY_TYPE"},
        {&release->wasm_frame, "v8dbg_frametype_WasmFrame"},
        {&release->stream_type, release->known.major == 10
                                    ? "v8dbg_type_Code__CODE_TYPE"
                                    : "v8dbg_type_InstructionStream__INSTRUCTION_STREAM_TYPE"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(wanted); i++) {
        *wanted[i].value = constant(file, wanted[i].name);
        if (*wanted[i].value <= 0 || *wanted[i].value > UINT16_MAX)
            return false;
    }
    return true;
}

static void find_bytecode_sizes(struct elf_file *file, struct v8_release *release)
{
    const struct symbol *sizes =
        elf_file_symbol(file, "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE");
    size_t available = 0;
    const uint8_t *bytes = sizes ? elf_file_bytes(file, sizes->address, &available) : NULL;

    if (bytes && sizes->size <= available) {
        release->bytecode_sizes = bytes;
        release->bytecode_count = sizes->size / OPERAND_SCALES;
    }
}

int v8_release_find(struct elf_file *file, struct v8_release *release)
{
    int major = constant(file, "_ZN2v88internal7Version6major_E");

    *release = (struct v8_release){0};
    for (size_t i = 0; i < ARRAY_SIZE(KNOWN); i++) {
        if (KNOWN[i].major == major)
            release->known = KNOWN[i];
    }
    if (!release->known.major)
        return error_set(ENOTSUP, "this is V8 %d, and oldtrace knows %d to %d (Node 18 to 26)",
                         major, KNOWN[0].major, KNOWN[ARRAY_SIZE(KNOWN) - 1].major);
    if (constant(file, "v8dbg_TaggedSize") != V8_WORD)
        return error_set(ENOTSUP, "this V8 was built with pointer compression");
    if (!read_constants(file, release))
        return error_set(ENOTSUP, "this V8 %d lacks some of its v8dbg_* constants", major);
    find_bytecode_sizes(file, release);
    return 0;
}
