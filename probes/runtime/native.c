/*
 * Native allocations: the malloc family and operator new, in every allocator that a process has.
 *
 * These functions pass requests on to one another, by tail calls too, so each request is counted
 * at the last one that it reaches. An allocator that another has displaced costs nothing to probe.
 */
#include <stdio.h>

#include "compat/array.h"
#include "compat/error.h"
#include "probes/function.h"
#include "probes/linkage.h"
#include "probes/routine.h"
#include "probes/runtime/runtime.h"
#include "symbolize/library.h"

#define NO_ARGUMENT (-1)
/* No such request can succeed, and one of them would swamp the sum of bytes. */
#define IMPOSSIBLE_SIZE (1ULL << 47)

enum {
    MALLOC_ALIGNMENT = 16,
    MOST_LIBRARIES = 512,
};

enum forwarding {
    FORWARDS_NEVER,
    FORWARDS_NULL,      /* realloc(NULL, n) may be malloc(n) */
    FORWARDS_UNALIGNED, /* malloc may serve an alignment that it has anyway */
    FORWARDS_ALWAYS,    /* operator new may be a mere wrapper */
};

struct request {
    const char *name;
    int size, factor;
    enum forwarding forwarding;
    int deciding; /* the argument that forwarding depends on */
};

static const struct request requests[] = {
    {"malloc", 0, NO_ARGUMENT, FORWARDS_NEVER, NO_ARGUMENT},
    {"calloc", 1, 0, FORWARDS_ALWAYS, NO_ARGUMENT},
    {"realloc", 1, NO_ARGUMENT, FORWARDS_NULL, 0},
    {"memalign", 1, NO_ARGUMENT, FORWARDS_UNALIGNED, 0},
    {"aligned_alloc", 1, NO_ARGUMENT, FORWARDS_UNALIGNED, 0},
    {"posix_memalign", 2, NO_ARGUMENT, FORWARDS_UNALIGNED, 1},
    {"valloc", 0, NO_ARGUMENT, FORWARDS_ALWAYS, NO_ARGUMENT},
    {"pvalloc", 0, NO_ARGUMENT, FORWARDS_ALWAYS, NO_ARGUMENT},
    {"mallocx", 0, NO_ARGUMENT, FORWARDS_NEVER, NO_ARGUMENT},
    {"rallocx", 1, NO_ARGUMENT, FORWARDS_NEVER, NO_ARGUMENT},
    {"_Znwm", 0, NO_ARGUMENT, FORWARDS_ALWAYS, NO_ARGUMENT},
    {"_Znam", 0, NO_ARGUMENT, FORWARDS_ALWAYS, NO_ARGUMENT},
    {"_ZnwmRKSt9nothrow_t", 0, NO_ARGUMENT, FORWARDS_ALWAYS, NO_ARGUMENT},
    {"_ZnamRKSt9nothrow_t", 0, NO_ARGUMENT, FORWARDS_ALWAYS, NO_ARGUMENT},
    {"_ZnwmSt11align_val_t", 0, NO_ARGUMENT, FORWARDS_ALWAYS, NO_ARGUMENT},
    {"_ZnamSt11align_val_t", 0, NO_ARGUMENT, FORWARDS_ALWAYS, NO_ARGUMENT},
    {"_ZnwmSt11align_val_tRKSt9nothrow_t", 0, NO_ARGUMENT, FORWARDS_ALWAYS, NO_ARGUMENT},
    {"_ZnamSt11align_val_tRKSt9nothrow_t", 0, NO_ARGUMENT, FORWARDS_ALWAYS, NO_ARGUMENT},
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

/* With --exe: the files that the program will load. */
struct libraries {
    struct module modules[MOST_LIBRARIES];
    size_t count;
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
    struct routine routine;
    unsigned made = 0;

    if (routine_open(&routine, allocator->module->file, address))
        return 0;
    for (size_t i = 0; i < routine.count; i++) {
        const struct x86_instruction *instruction = &routine.steps[i].instruction;
        bool leaves = instruction->flow == X86_CALL || instruction->flow == X86_JUMP ||
                      instruction->flow == X86_BRANCH;

        if (!leaves || (!instruction->indirect && routine_contains(&routine, instruction->value)))
            continue;
        size_t request = request_made(allocator, instruction);
        if (request < REQUEST_COUNT)
            made |= 1U << request;
        else if (helpers && !instruction->indirect)
            made |= requests_made(allocator, instruction->value, helpers - 1);
    }
    routine_close(&routine);
    return made;
}

static void add_skip(struct site *site, struct operand value, uint64_t low, uint64_t high)
{
    for (size_t i = 0; i < SITE_SKIPS; i++) {
        if (!site->skips[i].value.present) {
            site->skips[i] = (struct site_skip){value, low, high};
            return;
        }
    }
}

static int plan_request(struct plan *plan, const struct allocator *allocator, size_t index,
                        bool forwards)
{
    const struct request *request = &requests[index];
    unsigned needed = 1U << request->size;
    struct site *site;

    if (request->factor != NO_ARGUMENT)
        needed |= 1U << request->factor;
    if (forwards)
        needed |= 1U << request->deciding;
    int err =
        function_plan_entry(plan, allocator->module, allocator->functions[index], needed, &site);
    if (err)
        return err;

    struct operand size = site->args[request->size], absent = {0};
    struct operand factor = request->factor == NO_ARGUMENT ? absent : site->args[request->factor];
    if (forwards)
        add_skip(site, site->args[request->deciding], 0,
                 request->forwarding == FORWARDS_NULL ? 0 : MALLOC_ALIGNMENT);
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

static int plan_allocator(struct plan *plan, const struct allocator *allocator)
{
    bool is_glibc = elf_file_symbol(allocator->module->file, "__libc_memalign") &&
                    !elf_file_symbol(allocator->module->file, "tc_malloc") &&
                    !elf_file_symbol(allocator->module->file, "mallocx");
    int err = 0;

    for (size_t i = 0; i < REQUEST_COUNT && !err; i++) {
        enum forwarding forwarding = requests[i].forwarding;

        if (!allocator->functions[i] || is_alias_of_earlier(allocator, i))
            continue;
        /* glibc's aligned requests share a helper, which gives the small alignments to malloc. */
        bool by_alignment = forwarding == FORWARDS_UNALIGNED && is_glibc;
        unsigned made =
            forwarding == FORWARDS_NEVER
                ? 0
                : requests_made(allocator, allocator->functions[i]->address, by_alignment);
        made &= ~(1U << i);
        bool sometimes = forwarding == FORWARDS_NULL || by_alignment;
        if (!made || sometimes)
            err = plan_request(plan, allocator, i, made & 1U << REQUEST_MALLOC);
    }
    return err;
}

/* A malloc that only watches or counts, and hands each request to the next one. */
static bool is_shim(const struct module *module)
{
    static const char *const marks_of_allocators[] = {"gnu_get_libc_version", "mallocx",
                                                      "tc_malloc", "mi_malloc"};

    /* Before glibc 2.32, the loader exports a malloc for its own first steps. */
    if (elf_file_export(module->file, "_rtld_global"))
        return true;
    for (size_t i = 0; i < ARRAY_SIZE(marks_of_allocators); i++)
        if (elf_file_symbol(module->file, marks_of_allocators[i]))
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
                planned |= plan->sites[s].module.file == module->file &&
                           plan->sites[s].address - function->address < function->size;
            allocator.functions[i] = planned ? NULL : function;
        }
        err = plan_allocator(plan, &allocator);
    }
    return err;
}

static bool is_loaded(const struct libraries *libraries, const struct module *module)
{
    for (size_t i = 0; i < libraries->count; i++)
        if (libraries->modules[i].file == module->file)
            return true;
    return false;
}

static void load_needed(struct libraries *libraries, const struct module *user)
{
    struct module module;
    const char *name;

    for (size_t i = 0; libraries->count < MOST_LIBRARIES && (name = library_needed(user, i)); i++) {
        if (library_open_needed(user, name, &module))
            log_warning("%s", error_text());
        else if (is_loaded(libraries, &module))
            elf_file_close(module.file);
        else
            libraries->modules[libraries->count++] = module;
    }
}

static int plan_for_program(struct tracee *tracee, struct plan *plan)
{
    struct libraries *libraries = tracee->state = calloc(1, sizeof(*libraries));

    if (!libraries)
        return error_no_memory();
    load_needed(libraries, &tracee->module);

    int err = plan_module(plan, &tracee->module, true);
    for (size_t i = 0; i < libraries->count && !err; i++) {
        load_needed(libraries, &libraries->modules[i]);
        err = plan_module(plan, &libraries->modules[i], false);
    }
    return err;
}

static int native_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                             struct alloc_method *method, struct plan *plan)
{
    size_t before = plan->count;
    const struct module *module;
    int err = tracee->space ? 0 : plan_for_program(tracee, plan);

    (void)request;
    for (size_t i = 0; tracee->space && !err && (module = space_module(tracee->space, i)); i++)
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

static void native_release(struct tracee *tracee)
{
    struct libraries *libraries = tracee->state;

    for (size_t i = 0; libraries && i < libraries->count; i++)
        elf_file_close(libraries->modules[i].file);
    free(libraries);
    tracee->state = NULL;
}

const struct runtime runtime_native = {
    .name = "c",
    .detect = native_detect,
    .plan_alloc = native_plan_alloc,
    .explain_silence = native_explain_silence,
    .release = native_release,
};
