#include "core/targets/startup.h"

#include <string.h>

#include "compat/util/clock.h"
#include "compat/util/error.h"

#define HUGE_PAGE_BYTES (2 << 20)
/* A program that neither waits nor starts a thread is past its start-up after this much work. */
#define STARTUP_CPU_NS NS_PER_SECOND

/* Moving code takes mprotect(), and a way to get huge pages or to move them into place. */
static bool can_remap(struct elf_file *file, bool fills_huge_page)
{
    return elf_file_imports(file, "mprotect") &&
           (elf_file_imports(file, "mremap") ||
            (fills_huge_page && elf_file_imports(file, "madvise")));
}

static bool may_move_itself(const struct module *module)
{
    size_t size = 0;
    uint64_t address;

    elf_file_section(module->file, ".text", &address, &size);
    return can_remap(module->file, size >= HUGE_PAGE_BYTES) && !runtime_in_module(module);
}

/* A library that moves the program's code must also find it. An allocator remaps only its heap. */
static bool may_move_others(const struct module *module)
{
    static const char MAPS[] = "/proc/self/maps";
    struct elf_file *file = module->file;
    uint64_t address;
    size_t size;

    if (!can_remap(file, true) || elf_file_export(file, "malloc") || runtime_in_module(module))
        return false;
    const uint8_t *constants = elf_file_section(file, ".rodata", &address, &size);
    return elf_file_imports(file, "dl_iterate_phdr") ||
           (constants && memmem(constants, size, MAPS, sizeof(MAPS)));
}

/* The file that may move this one's code, or NULL. Only a program's own code is ever moved. */
static const struct module *find_mover(const struct target *target, const struct module *module)
{
    const struct module *other = space_module(target->space, 0);

    if (!other || other->file != module->file)
        return NULL;
    if (may_move_itself(module))
        return module;
    for (size_t i = 1; (other = space_module(target->space, i)); i++) {
        if (may_move_others(other))
            break;
    }
    return other;
}

static bool has_started(const struct target *target)
{
    struct proc_stat stat;

    return target->started || !process_stat(target->process, &stat) || stat.threads > 1 ||
           stat.sleeping || target_cpu_ns(target) >= STARTUP_CPU_NS;
}

static const struct runtime *runtime_that_moves(const struct module *module)
{
    const struct runtime *runtime = runtime_in_module(module);

    return runtime && runtime->code_motion ? runtime : NULL;
}

static enum code_motion motion_of(const struct target *target, const struct module *module)
{
    const struct runtime *runtime = runtime_that_moves(module);

    if (runtime)
        return runtime->code_motion(&(struct tracee){
            .process = target->process, .space = target->space, .module = *module});
    if (!find_mover(target, module))
        return CODE_STAYS;
    return has_started(target) ? CODE_MAY_MOVE_IN_EXEC : CODE_MAY_MOVE;
}

static bool may_move_when_run(const struct module *module)
{
    return runtime_that_moves(module) ||
           (elf_file_is_program(module->file) && may_move_itself(module));
}

/* Sites come grouped by file, so this leaves few repeats. */
static bool starts_file(const struct plan *plan, size_t index)
{
    const struct site *site = &plan->sites[index];

    return site_is_user(site) && (!index || site[-1].at.module.file != site->at.module.file);
}

int startup_check(struct target *target, const struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        const struct module *module = &plan->sites[i].at.module;

        if (!starts_file(plan, i))
            continue;
        const struct module *own = target_module(target, module->file);
        if (!own && may_move_when_run(module))
            return error_set(ENOENT, "process %d does not run %s", target->pid, module->path);
        enum code_motion motion = own ? motion_of(target, own) : CODE_STAYS;
        if (motion == CODE_MAY_MOVE) {
            target->starting = own;
            target->waited_for_startup |= !runtime_that_moves(own);
            return error_set(
                EAGAIN,
                "%s may move its code to huge pages as it starts, so it is probed only "
                "once it has started a thread, waited, or run for a second",
                own->path);
        }
        target->exec_may_move |= motion == CODE_MAY_MOVE_IN_EXEC;
    }
    target->starting = NULL;
    return 0;
}

bool startup_is_pending(const struct target *target)
{
    return target->starting && motion_of(target, target->starting) == CODE_MAY_MOVE;
}

int startup_check_host(const struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        const struct module *module = &plan->sites[i].at.module;

        if (starts_file(plan, i) && may_move_when_run(module))
            return error_set(ETXTBSY,
                             "%s may move its code to huge pages as it starts, and probes in the "
                             "file would then kill it; name the processes with -p, or start one "
                             "with -- COMMAND",
                             module->path);
    }
    return 0;
}
