#include "core/targets/code_check.h"

#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "symbolize/elf/demangle.h"
#include "symbolize/x86/patches.h"

/* A patch just before a site, as at its function's entry, may jump over it. */
#define BYTES_BEFORE 64
#define BYTES_AFTER 15

struct memory {
    struct process *process;
    struct mapping *mappings;
    size_t count;
    bool has_trampoline;
};

static bool memory_open(struct process *process, struct memory *memory)
{
    *memory = (struct memory){.process = process};
    if (process_mappings(process, &memory->mappings, &memory->count))
        return false;
    for (size_t i = 0; i < memory->count; i++)
        memory->has_trampoline |= strcmp(memory->mappings[i].path, "[uprobes-trampoline]") == 0;
    return true;
}

/* On overlayfs, the inode in /proc/PID/maps may be that of a layer. */
static bool maps_file(const struct mapping *mapping, const struct module *module, ino_t inode)
{
    return mapping->inode && (mapping->inode == inode || strcmp(mapping->path, module->path) == 0);
}

/* Compares link-time addresses from start to end. Memory that cannot be read counts as equal. */
static bool differs(const struct memory *memory, struct elf_file *file, uint64_t bias,
                    uint64_t start, uint64_t end)
{
    uint8_t present[BYTES_BEFORE + BYTES_AFTER];
    size_t size;
    const uint8_t *original = elf_file_bytes(file, start, &size);

    size = MIN(size, end - start);
    return original && process_read(memory->process, bias + start, present, size) == 0 &&
           x86_is_patched(original, present, size, memory->has_trampoline);
}

static bool is_patched(const struct memory *memory, const struct mapping *mapping,
                       const struct location *at, uint64_t offset)
{
    uint64_t into = offset - mapping->offset, bias = mapping->start + into - at->address;
    uint64_t start = at->address - MIN(into, BYTES_BEFORE), end = at->address + BYTES_AFTER;

    /* The start of a mapping can lie before its segment. */
    while (start < at->address && !elf_file_is_code(at->module.file, start))
        start++;
    if (!differs(memory, at->module.file, bias, start, end))
        return false;
    /* The patch may be a neighbour's. */
    const struct symbol *function = elf_file_function_at(at->module.file, at->address);
    if (!function || !function->size)
        return true;
    return differs(memory, at->module.file, bias, MAX(start, function->address),
                   MIN(end, function->address + function->size));
}

static int refuse(const struct memory *memory, const struct site *site, const char *cause)
{
    char *readable = site->label ? demangle(site->label) : NULL;
    pid_t pid = process_pid(memory->process);

    error_record("cannot probe %s in process %d: %s; `oldtrace profile %d` needs no probes",
                 readable ?: site->label ?: site->at.module.path, pid, cause, pid);
    free(readable);
    return -ETXTBSY;
}

/* own is the process's copy of the site's file, or NULL if a missed hit does not matter. */
static int check_site(const struct memory *memory, const struct site *site,
                      const struct module *own)
{
    const struct location *at = &site->at;
    struct stat status;
    uint64_t offset;

    if (!site_is_user(site) || fstat(elf_file_fd(at->module.file), &status) ||
        elf_file_offset(at->module.file, at->address, &offset))
        return 0;
    for (const struct mapping *mapping = memory->mappings;
         mapping < array_end(memory->mappings, memory->count); mapping++) {
        uint64_t size = mapping->end - mapping->start;

        if (!mapping->executable)
            continue;
        if (!maps_file(mapping, own ? own : &at->module, status.st_ino)) {
            if (own && own->bias + at->address - mapping->start < size &&
                (!mapping->inode || mapping->deleted))
                return refuse(memory, site,
                              "its code was moved from the file to anonymous memory, as for huge "
                              "pages, and the kernel can probe only files");
        } else if (offset - mapping->offset < size) {
            if (is_patched(memory, mapping, at, offset))
                return refuse(memory, site,
                              "its code was patched in memory, as by XRay or an inline hook, and a "
                              "probe would put the file's instruction back");
            if (own && mapping->writable)
                return refuse(memory, site,
                              "its code is writable, and the kernel puts no probes in such memory");
        }
    }
    return 0;
}

static int check_process(struct process *process, const struct target *target,
                         const struct plan *plan)
{
    struct memory memory;
    int err = 0;

    if (!memory_open(process, &memory))
        return 0;
    for (const struct site *site = plan->sites; !err && site < array_end(plan->sites, plan->count);
         site++)
        err =
            check_site(&memory, site, target ? target_module(target, site->at.module.file) : NULL);
    free(memory.mappings);
    return err;
}

int code_check_target(const struct target *target, const struct plan *plan)
{
    return check_process(target->process, target, plan);
}

int code_check_host(const struct plan *plan)
{
    bool in_files = false;
    size_t count = 0;
    pid_t *pids = NULL;

    for (size_t i = 0; i < plan->count; i++)
        in_files |= site_is_user(&plan->sites[i]);
    int err = in_files ? process_list(&pids, &count) : 0;
    for (size_t i = 0; !err && i < count; i++) {
        struct process *process;

        if (process_open(pids[i], &process))
            continue;
        err = check_process(process, NULL, plan);
        process_close(process);
    }
    free(pids);
    return err;
}
