/*
 * An allocator's entry points pass requests on to one another, in ways that differ with each
 * release and compiler. So their code is read, and each request is counted once by these rules:
 *
 * - A wrapper, which passes every request on, gets no probe. operator new is usually one.
 * - Any other entry point counts all its requests, as realloc does. If it passes one on, as
 *   realloc(NULL, n) goes to malloc, the second probe must ignore it. After a call, that probe sees
 *   a return address inside the allocator. A jump leaves no such trace, so it gets a probe itself.
 */
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/table.h"
#include "probes/plan/linkage.h"
#include "probes/runtime/native/allocator.h"
#include "symbolize/x86/disassembly.h"

/* How far the search goes through other functions. A call costs more than a jump does. */
#define SEARCH_DEPTH 4
#define CALL_DEPTH 3
/* In a row. This only ends a cycle of them. */
#define MAX_WRAPPERS 8

struct search {
    struct allocator *allocator;
    struct entry_point *entry;
    struct table seen; /* the helpers that have been read */
};

static struct entry_point *entry_at(const struct allocator *allocator, uint64_t address)
{
    for (size_t i = 0; i < allocator->count; i++) {
        if (allocator->entries[i].function->address == address)
            return &allocator->entries[i];
    }
    return NULL;
}

static bool leaves(const struct disassembly *code, const struct x86_instruction *instruction)
{
    if (instruction->flow == X86_CALL)
        return true;
    return (instruction->flow == X86_JUMP || instruction->flow == X86_BRANCH) &&
           (instruction->indirect || !disassembly_contains(code, instruction->value));
}

/* Where in this file an instruction leads, or 0. Sets *imported to the name of what it imports. */
static uint64_t destination(struct elf_file *file, const struct x86_instruction *instruction,
                            const char **imported)
{
    const struct relocation *got_entry = linkage_slot(file, instruction);
    const struct symbol *own = got_entry ? elf_file_export(file, got_entry->name) : NULL;

    *imported = got_entry && !own ? got_entry->name : "";
    if (got_entry)
        return own ? own->address : 0;
    return instruction->indirect ? 0 : (uint64_t)instruction->value;
}

/* The rest of the program also calls the public functions and the C++ runtime. */
static bool is_helper(struct elf_file *file, uint64_t address)
{
    const struct symbol *function = elf_file_function_at(file, address);

    return !function ||
           (!elf_file_export(file, function->name) && strncmp(function->name, "__cxa_", 6) != 0);
}

static int add_forward(struct entry_point *entry, const struct x86_instruction *instruction,
                       struct entry_point *to)
{
    struct forward *forward = array_push(entry->forwards, entry->forward_count);

    if (!forward)
        return error_no_memory();
    *forward = (struct forward){*instruction, to};
    return 0;
}

static bool is_forward(const struct entry_point *entry, uint64_t address)
{
    for (size_t i = 0; i < entry->forward_count; i++) {
        if (entry->forwards[i].instruction.address == address)
            return true;
    }
    return false;
}

/* True if some path from here gets out without passing the request on. It marks what it reaches. */
static bool escapes(const struct entry_point *entry, const struct disassembly *code,
                    uint64_t address)
{
    struct instruction *insn;

    while ((insn = disassembly_at(code, address)) && !insn->reached) {
        const struct x86_instruction *x86 = &insn->x86;
        bool forwards = is_forward(entry, address);

        insn->reached = true;
        if (x86->flow == X86_STOP || (forwards && x86->flow != X86_BRANCH))
            return false;
        if (x86->flow == X86_RETURN || (!forwards && x86->flow != X86_CALL && leaves(code, x86)))
            return true;
        if (x86->flow == X86_BRANCH && !forwards && escapes(entry, code, x86->value))
            return true;
        address = x86->flow == X86_JUMP ? (uint64_t)x86->value : x86_next(x86);
    }
    return false;
}

static int find_forwards(struct search *search, uint64_t address, int depth)
{
    struct elf_file *file = search->allocator->module->file;
    struct entry_point *entry = search->entry;
    bool is_entry = address == entry->function->address;
    struct disassembly code;
    int err = 0;

    if (depth < 0 || disassembly_open(&code, file, address))
        return 0;
    bool seen = table_get(&search->seen, &code.start, sizeof(code.start));
    if (!table_put(&search->seen, &code.start, sizeof(code.start), 1))
        err = error_no_memory();
    for (size_t i = 0; !err && !seen && i < code.count; i++) {
        const struct x86_instruction *x86 = &code.insns[i].x86;
        const char *imported = "";
        uint64_t target = leaves(&code, x86) ? destination(file, x86, &imported) : 0;
        struct entry_point *to = entry_at(search->allocator, target);

        if (to)
            err = add_forward(entry, x86, to);
        else if (target && is_helper(file, target))
            err = find_forwards(search, target, depth - (x86->flow == X86_CALL ? CALL_DEPTH : 1));
        /* The other file's probe cannot know this caller, so the request has to count there. */
        else if (is_entry && allocator_signature(imported, &(struct signature){0}))
            entry->is_wrapper = true;
    }
    if (is_entry && !seen && entry->forward_count && !escapes(entry, &code, address))
        entry->is_wrapper = true;
    disassembly_close(&code);
    return err;
}

static bool only_jumps(const struct entry_point *entry)
{
    for (size_t i = 0; i < entry->forward_count; i++) {
        if (entry->forwards[i].instruction.flow == X86_CALL)
            return false;
    }
    return true;
}

static int add_inner_caller(const struct allocator *allocator, struct entry_point *entry,
                            uint64_t return_address)
{
    for (size_t i = 0; i < SITE_INNER_CALLERS; i++) {
        if (!entry->inner_callers[i] || entry->inner_callers[i] == return_address) {
            entry->inner_callers[i] = return_address;
            return 0;
        }
    }
    return error_set(ENOTSUP,
                     "%s in %s is called from more than %d places in its own allocator, so some "
                     "requests would count twice; use another build of it",
                     entry->function->name, allocator->module->path, SITE_INNER_CALLERS);
}

static int probe(struct allocator *allocator, struct entry_point *entry);

/* Has the probe at which a counted request arrives, past any wrappers that jump, ignore it. */
static int follow(struct allocator *allocator, const struct x86_instruction *from,
                  struct entry_point *to, int depth)
{
    int err = 0;

    if (to->is_wrapper && only_jumps(to) && depth) {
        for (size_t i = 0; !err && i < to->forward_count; i++)
            err = follow(allocator, from, to->forwards[i].to, depth - 1);
        return err;
    }
    if (from->flow != X86_CALL)
        to->jumped_to = true;
    else
        err = add_inner_caller(allocator, to, x86_next(from));
    return err ? err : probe(allocator, to);
}

static int probe(struct allocator *allocator, struct entry_point *entry)
{
    int err = 0;

    if (entry->probed)
        return 0;
    entry->probed = true;
    for (size_t i = 0; !err && i < entry->forward_count; i++)
        err =
            follow(allocator, &entry->forwards[i].instruction, entry->forwards[i].to, MAX_WRAPPERS);
    return err;
}

int allocator_choose_probes(struct allocator *allocator)
{
    int err = 0;

    for (size_t i = 0; !err && i < allocator->count; i++) {
        struct search search = {.allocator = allocator, .entry = &allocator->entries[i]};

        err = find_forwards(&search, search.entry->function->address, SEARCH_DEPTH);
        table_clear(&search.seen);
    }
    for (size_t i = 0; !err && i < allocator->count; i++) {
        if (!allocator->entries[i].is_wrapper)
            err = probe(allocator, &allocator->entries[i]);
    }
    return err;
}
