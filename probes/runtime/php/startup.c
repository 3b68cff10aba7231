#include "probes/runtime/php/php.h"

#include <string.h>

#include "probes/runtime/common/script.h"
#include "symbolize/x86/decode.h"

/* The flag that php_during_module_startup() returns is the first thing that it loads. */
static bool read_startup_flag(const struct tracee *tracee, uint8_t *flag)
{
    const struct module *module = &tracee->module;
    const struct symbol *getter = elf_file_export(module->file, "php_during_module_startup");
    struct x86_instruction instruction;

    for (uint64_t at = getter ? getter->address : 0; getter && at < getter->address + getter->size;
         at = x86_next(&instruction)) {
        size_t size;
        const uint8_t *code = elf_file_bytes(module->file, at, &size);

        if (!code || !x86_decode(code, size, at, &instruction))
            break;
        if (instruction.memory.present && instruction.memory.base == CPU_IP)
            return !process_read(tracee->process, module->bias + instruction.memory.offset, flag,
                                 1);
    }
    return false;
}

/* A server forks its workers, but a command-line script may well run php again. */
static bool is_command_line(const struct tracee *tracee)
{
    char name[sizeof("cli")];
    uint64_t address;

    return !script_read_variable(tracee, "sapi_module", &address, sizeof(address)) ||
           process_read(tracee->process, address, name, sizeof(name)) ||
           memcmp(name, "cli", sizeof(name)) == 0;
}

enum code_motion php_code_motion(const struct tracee *tracee)
{
    uint8_t starting;

    if (read_startup_flag(tracee, &starting) && starting)
        return CODE_MAY_MOVE;
    return is_command_line(tracee) ? CODE_MAY_MOVE_IN_EXEC : CODE_STAYS;
}
