/*
 * Native allocations: the malloc family and operator new, in every allocator that a process has.
 *
 * These functions pass requests on to one another, by tail calls too, so each request is counted
 * at the last one that it reaches. An allocator that another has displaced costs nothing to probe.
 */
#include <stdio.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/plan/function.h"
#include "probes/plan/linkage.h"
#include "probes/runtime/common/runtime.h"
#include "symbolize/x86/disassembly.h"

#define NO_ARGUMENT (-1)
/* No such request can succeed, and one of them would swamp the sum of bytes. */
#define IMPOSSIBLE_SIZE (1ULL << 47)

enum {
    MALLOC_ALIGNMENT = 16,
};

/* What it means if a function's code is found to make another request. */
enum forwarding {
    FORWARDS_NEVER,
    FORWARDS_NULL,      /* realloc(NULL, n) is malloc(n) */
    FORWARDS_UNALIGNED, /* malloc serves an alignment that it has anyway */
    FORWARDS_ALWAYS,    /* it is a mere wrapper */
};

struct request {
    const char *name;
    int size, factor;
    int deciding; /* the argument that forwarding depends on */
    enum forwarding in_glibc, elsewhere;
};

#define NEW(name)                                                                                  \
    {                                                                                              \
        name, 0, NO_ARGUMENT, NO_ARGUMENT, FORWARDS_ALWAYS, FORWARDS_ALWAYS                        \
    }

static const struct request requests[] = {
    {"malloc", 0, NO_ARGUMENT, NO_ARGUMENT, FORWARDS_NEVER, FORWARDS_NEVER},
    {"calloc", 1, 0, NO_ARGUMENT, FORWARDS_NEVER, FORWARDS_ALWAYS},
    {"realloc", 1, NO_ARGUMENT, 0, FORWARDS_NULL, FORWARDS_NULL},
    {"memalign", 1, NO_ARGUMENT, 0, FORWARDS_UNALIGNED, FORWARDS_ALWAYS},
    {"aligned_alloc", 1, NO_ARGUMENT, 0, FORWARDS_UNALIGNED, FORWARDS_ALWAYS},
    {"posix_memalign", 2, NO_ARGUMENT, 1, FORWARDS_UNALIGNED, FORWARDS_ALWAYS},
    {"valloc", 0, NO_ARGUMENT, NO_ARGUMENT, FORWARDS_NEVER, FORWARDS_ALWAYS},
    {"pvalloc", 0, NO_ARGUMENT, NO_ARGUMENT, FORWARDS_NEVER, FORWARDS_ALWAYS},
    {"mallocx", 0, NO_ARGUMENT, NO_ARGUMENT, FORWARDS_NEVER, FORWARDS_NEVER},
    {"rallocx", 1, NO_ARGUMENT, NO_ARGUMENT, FORWARDS_NEVER, FORWARDS_NEVER},
    NEW("_Znwm"),
    NEW("_Znam"),
    NEW("_ZnwmRKSt9nothrow_t"),
    NEW("_ZnamRKSt9nothrow_t"),
    NEW("_ZnwmSt11align_val_t"),
    NEW("_ZnamSt11align_val_t"),
    NEW("_ZnwmSt11align_val_tRKSt9nothrow_t"),
    NEW("_ZnamSt11align_val_tRKSt9nothrow_t"),
};

#define REQUEST_COUNT ARRAY_SIZE(requests)

/* The places in requests[] that the code below names. */
enum {
    REQUEST_MALLOC = 0,
    REQUEST_REALLOC = 2,
};

/* What jemalloc calls its functions inside Redis and Rust programs. */
static const char *const prefixes[] = {"", "je_", "_rjem_"};

struct allocator {
    const struct module *module;
    const struct symbol *functions[REQUEST_COUNT]; /* NULL if absent */
};

/* A library's hidden functions serve only itself, and would take its debug file to find. */
static const struct symbol *find_function(const struct module *module, bool is_program,
                                          const char *prefix, const char *name)
{
    char full[64];

    snprintf(full, sizeof(full), "%s%s", name[0] == '_' ? "" : prefix, name);
    const struct symbol *symbol =
        is_program ? elf_file_symbol(module->file, full) : elf_file_export(module->file, full);
    return symbol && symbol->function && !symbol->ifunc ? symbol : NULL;
}

/* The request that a direct call or jump, or one through the PLT, makes; or REQUEST_COUNT. */
static size_t request_made(const struct allocator *allocator,
                           const struct x86_instruction *instruction)
{
    const struct relocation *slot = linkage_slot(allocator->module->file, instruction);
    const struct symbol *named = slot ? elf_file_export(allocator->module->file, slot->name) : NULL;
    uint64_t target = named                   ? named->address
                      : instruction->indirect ? 0
                                              : (uint64_t)instruction->value;
    size_t i = 0;

    for (; i < REQUEST_COUNT; i++) {
        const struct symbol *function = allocator->functions[i];

        if ((slot && !strcmp(slot->name, requests[i].name)) ||
            (function && function->address == target))
            break;
    }
    return i;
}

/* A bit for each request that the code at address makes, itself or through helpers. */
static unsigned requests_made(const struct allocator *allocator, uint64_t address, int helpers)
{
    struct disassembly disassembly;
    unsigned made = 0;

    if (disassembly_open(&disassembly, allocator->module->file, address))
        return 0;
    for (size_t i = 0; i < disassembly.count; i++) {
        const struct x86_instruction *instruction = &disassembly.insns[i].x86;
        bool leaves = instruction->flow == X86_CALL || instruction->flow == X86_JUMP ||
                      instruction->flow == X86_BRANCH;

        if (!leaves ||
            (!instruction->indirect && disassembly_contains(&disassembly, instruction->value)))
            continue;
        size_t request = request_made(allocator, instruction);
        if (request < REQUEST_COUNT)
            made |= 1U << request;
        else if (helpers && !instruction->indirect)
            made |= requests_made(allocator, instruction->value, helpers - 1);
    }
    disassembly_close(&disassembly);
    return made;
}

static void add_skip(struct site *site, struct operand value, uint64_t low, uint64_t high)
{
    for (size_t i = 0; i < SITE_FILTERS; i++) {
        if (!site->filters[i].value.present) {
            site->filters[i] = (struct site_filter){value, low, high};
            return;
        }
    }
}

static int plan_request(struct plan *plan, const struct allocator *allocator, size_t index,
                        enum forwarding forwarding)
{
    const struct request *request = &requests[index];
    unsigned needed = 1U << request->size;
    struct site *site;

    if (request->factor != NO_ARGUMENT)
        needed |= 1U << request->factor;
    if (forwarding != FORWARDS_NEVER)
        needed |= 1U << request->deciding;
    int err =
        function_plan_entry(plan, allocator->module, allocator->functions[index], needed, &site);
    if (err)
        return err;

    struct operand size = site->args[request->size], absent = {0};
    struct operand factor = request->factor == NO_ARGUMENT ? absent : site->args[request->factor];
    if (forwarding != FORWARDS_NEVER)
        add_skip(site, site->args[request->deciding], 0,
                 forwarding == FORWARDS_NULL ? 0 : MALLOC_ALIGNMENT);
    /* realloc(p, 0) frees. With one taken off, 0 wraps round to the impossible sizes. */
    struct operand checked = size;
    checked.addend -= index == REQUEST_REALLOC;
    add_skip(site, checked, IMPOSSIBLE_SIZE, UINT64_MAX);

    memset(site->args, 0, sizeof(site->args));
    site->args[ALLOC_SIZE] = size;
    site->args[ALLOC_FACTOR] = factor;
    site->action = SITE_ALLOC;
    return 0;
}

static bool is_alias_of_earlier(const struct allocator *allocator, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (allocator->functions[i] &&
            allocator->functions[i]->address == allocator->functions[index]->address)
            return true;
    return false;
}

/* These define glibc's internal names as well. */
static bool is_replacement(struct elf_file *file)
{
    return elf_file_symbol(file, "mallocx") || elf_file_symbol(file, "tc_malloc") ||
           elf_file_symbol(file, "mi_malloc");
}

static int plan_allocator(struct plan *plan, const struct allocator *allocator)
{
    struct elf_file *file = allocator->module->file;
    bool is_glibc = elf_file_symbol(file, "__libc_memalign") && !is_replacement(file);
    int err = 0;

    for (size_t i = 0; i < REQUEST_COUNT && !err; i++) {
        enum forwarding forwarding = is_glibc ? requests[i].in_glibc : requests[i].elsewhere;
        const struct symbol *function = allocator->functions[i];
        unsigned made = 0;

        if (!function || is_alias_of_earlier(allocator, i))
            continue;
        /* glibc's aligned requests share a helper, which is what calls malloc. */
        if (forwarding != FORWARDS_NEVER)
            made = requests_made(allocator, function->address, forwarding == FORWARDS_UNALIGNED);
        made &= ~(1U << i);
        /* In older releases, posix_memalign only checks its arguments and calls memalign. */
        if (forwarding == FORWARDS_UNALIGNED && made & ~(1U << REQUEST_MALLOC))
            forwarding = FORWARDS_ALWAYS;
        if (!made || forwarding != FORWARDS_ALWAYS)
            err = plan_request(plan, allocator, i,
                               made & 1U << REQUEST_MALLOC ? forwarding : FORWARDS_NEVER);
    }
    return err;
}

/* A malloc that only watches or counts, and hands each request to the next one. */
static bool is_shim(const struct module *module)
{
    /* Before glibc 2.32, the loader exports a malloc for its own first steps. */
    if (elf_file_export(module->file, "_rtld_global"))
        return true;
    if (elf_file_export(module->file, "gnu_get_libc_version") || is_replacement(module->file))
        return false;
    if (!elf_file_imports(module->file, "dlsym") &&
        !elf_file_imports(module->file, "__libc_malloc"))
        return false;
    log_note("the malloc of %s seems to pass requests on, so they are counted where they arrive",
             module->path);
    return true;
}

static int plan_module(struct plan *plan, const struct module *module, bool is_program)
{
    int err = 0;

    for (size_t p = 0; p < ARRAY_SIZE(prefixes) && !err; p++) {
        struct allocator allocator = {.module = module};

        if (!find_function(module, is_program, prefixes[p], "malloc") || (!p && is_shim(module)))
            continue;
        for (size_t i = 0; i < REQUEST_COUNT; i++) {
            const struct symbol *function =
                find_function(module, is_program, prefixes[p], requests[i].name);
            bool planned = false;

            for (size_t s = 0; function && s < plan->count; s++)
                planned |= plan->sites[s].at.module.file == module->file &&
                           plan->sites[s].at.address - function->address < function->size;
            allocator.functions[i] = planned ? NULL : function;
        }
        err = plan_allocator(plan, &allocator);
    }
    return err;
}

static int native_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                             struct alloc_method *method, struct plan *plan)
{
    size_t before = plan->count;
    const struct module *module;
    int err = 0;

    (void)request;
    for (size_t i = 0; !err && (module = space_module(tracee->space, i)); i++)
        err = plan_module(plan, module, i == 0);
    if (!err && plan->count == before)
        return error_set(ENOENT,
                         "%s has no malloc by that name; if it is static and stripped, give its "
                         "symbols with --debug-dir",
                         tracee->module.path);
    *method = (struct alloc_method){.sample_bytes = true, .how = "by bytes at malloc and its kin"};
    return err;
}

static bool native_detect(const struct module *module)
{
    (void)module;
    return true;
}

static const char *native_explain_silence(struct tracee *tracee, enum activity activity)
{
    (void)tracee, (void)activity;
    return "the program was idle, allocated too little to be sampled, or takes its memory from "
           "pools of its own; trace for longer, or use -s 1";
}

const struct runtime runtime_native = {
    .name = "c",
    .detect = native_detect,
    .plan_alloc = native_plan_alloc,
    .explain_silence = native_explain_silence,
};
