#include "probes/runtime/common/x86_interpreter.h"

#include <stdlib.h>

#include "compat/util/array.h"
#include "probes/plan/placement.h"

#define MAX_ACCESSOR_INSTRUCTIONS 32

bool code_body_open(struct code_body *body, struct elf_file *file, uint64_t address)
{
    struct eval_loop extent;

    *body = (struct code_body){.file = file};
    if (!address || !eval_loop_find(file, address, &extent))
        return false;
    for (; body->part_count < extent.count; body->part_count++) {
        if (disassembly_open(&body->parts[body->part_count], file,
                             extent.parts[body->part_count].start))
            return false;
    }
    for (const struct x86_instruction *at = NULL; (at = code_next(body, at));) {
        if (x86_jumps_directly(at) && !table_put(&body->targets, &at->value, sizeof(at->value), 0))
            return false;
    }
    return true;
}

void code_body_close(struct code_body *body)
{
    for (size_t i = 0; i < body->part_count; i++)
        disassembly_close(&body->parts[i]);
    table_clear(&body->targets);
}

static const struct disassembly *part_at(const struct code_body *body, uint64_t address)
{
    for (size_t i = 0; i < body->part_count; i++) {
        if (disassembly_contains(&body->parts[i], address))
            return &body->parts[i];
    }
    return NULL;
}

const struct x86_instruction *code_at(const struct code_body *body, uint64_t address)
{
    const struct disassembly *part = part_at(body, address);
    const struct instruction *found = part ? disassembly_at(part, address) : NULL;

    return found ? &found->x86 : NULL;
}

const struct x86_instruction *code_next(const struct code_body *body,
                                        const struct x86_instruction *previous)
{
    const struct instruction *next = previous ? (const struct instruction *)previous + 1 : NULL;
    const struct disassembly *part = previous ? part_at(body, previous->address) : body->parts;

    if (previous && next < array_end(part->insns, part->count))
        return &next->x86;
    for (part += previous != NULL; part < array_end(body->parts, body->part_count); part++) {
        if (part->count)
            return &part->insns->x86;
    }
    return NULL;
}

const struct x86_instruction *code_block_end(const struct code_body *body,
                                             const struct x86_instruction *from)
{
    while (from && from->flow == X86_NEXT)
        from = code_at(body, x86_next(from));
    return from;
}

uint64_t code_callee(const struct code_body *body, const struct x86_instruction *instruction)
{
    bool leaves = x86_jumps_directly(instruction) ||
                  (instruction->flow == X86_CALL && !instruction->indirect);

    return leaves && !part_at(body, instruction->value) ? instruction->value : 0;
}

const struct x86_instruction *code_search(const struct code_body *body, uint64_t start,
                                          instruction_test test, void *context)
{
    const struct x86_instruction *found = NULL;
    struct table queue = {0};

    /* A table keeps its order, and each address once. */
    for (void *entry = table_put(&queue, &start, sizeof(start), 0); entry;
         entry = table_next(entry)) {
        const struct x86_instruction *at = code_at(body, *(const uint64_t *)table_key(entry, NULL));

        if (!at)
            continue;
        if (test(body, at, context)) {
            found = found ?: at;
            continue;
        }
        if (at->flow == X86_NEXT || at->flow == X86_BRANCH || at->flow == X86_CALL)
            table_put(&queue, &(uint64_t){x86_next(at)}, sizeof(uint64_t), 0);
        if (x86_jumps_directly(at))
            table_put(&queue, &at->value, sizeof(at->value), 0);
    }
    table_clear(&queue);
    return found;
}

uint64_t code_handler(const struct code_body *body, uint64_t table, size_t index)
{
    return elf_file_pointer(body->file, table + index * X86_WORD);
}

/* A handler that only aborts may lie in a cold part that never jumps back, and so is not known. */
static size_t count_handlers(const struct code_body *body, uint64_t table)
{
    size_t count = 0;

    while (code_at(body, code_handler(body, table, count)) ||
           (elf_file_is_code(body->file, code_handler(body, table, count)) &&
            code_at(body, code_handler(body, table, count + 1))))
        count++;
    return count;
}

uint64_t code_find_table(const struct code_body *body, size_t min_count, size_t *count)
{
    uint64_t table = 0;

    *count = min_count - 1;
    for (const struct x86_instruction *at = NULL; (at = code_next(body, at));) {
        uint64_t address = at->memory.present           ? at->memory.offset
                           : at->effect == X86_CONSTANT ? at->value
                                                        : 0;
        size_t length = address && address != table ? count_handlers(body, address) : 0;

        if (length > *count) {
            table = address;
            *count = length;
        }
    }
    return table;
}

const struct x86_instruction *code_handler_site(const struct code_body *body, uint64_t handler)
{
    const struct x86_instruction *site = code_at(body, handler);

    for (const struct x86_instruction *at = site; at; at = code_at(body, x86_next(at))) {
        if (at->address != handler && table_get(&body->targets, &at->address, sizeof(at->address)))
            break;
        if (placement_can_probe(at))
            site = at;
        if (at->flow != X86_NEXT)
            break;
    }
    return site;
}

struct site *code_plan_site(struct plan *plan, const struct module *module,
                            const struct x86_instruction *instruction, enum site_action action)
{
    bool shares_trap = false;

    if (!instruction || !placement_can_probe(instruction))
        return NULL;
    for (struct site *site = plan->sites; site < array_end(plan->sites, plan->count); site++) {
        if (site->at.address == instruction->address && site->action == action)
            return site;
        shares_trap |= site->at.address == instruction->address;
    }

    struct site *site = plan_add(plan);
    if (site)
        *site = (struct site){.at = {.module = *module,
                                     .address = instruction->address,
                                     .single_steps = placement_single_steps(instruction),
                                     .shares_trap = shares_trap},
                              .action = action};
    return site;
}

/* What a register holds: a path, or with a count of 0 the address of its variable. */
struct held_path {
    bool is_known;
    struct access_path path;
};

static struct held_path follow_load(struct elf_file *file, const struct held_path *registers,
                                    const struct x86_memory *memory)
{
    struct held_path held = {0};

    if (memory->index != X86_NO_REGISTER || memory->thread_local)
        return held;
    if (memory->base == CPU_IP) {
        const struct relocation *slot =
            memory->accessed ? elf_file_relocation_at(file, memory->offset) : NULL;

        /* The GOT holds a variable's address. */
        held = (struct held_path){
            true,
            {.variable = slot ? elf_file_pointer(file, slot->address) : (uint64_t)memory->offset}};
        held.path.count = memory->accessed && !slot;
    } else if (memory->base != X86_NO_REGISTER && memory->accessed) {
        held = registers[memory->base];
        held.is_known &= held.path.count < OPERAND_MAX_LOADS;
        if (held.is_known)
            held.path.offsets[held.path.count++] = (int32_t)memory->offset;
    }
    return held;
}

/* A shared library calls its own exported functions through the GOT. 0 for any other indirect call.
 */
static uint64_t destination_of(struct elf_file *file, const struct x86_instruction *at)
{
    if (!at->indirect)
        return at->value;
    return at->memory.present && at->memory.base == CPU_IP
               ? elf_file_pointer(file, at->memory.offset)
               : 0;
}

bool access_path_of(struct elf_file *file, uint64_t function, struct access_path *path)
{
    struct held_path registers[CPU_REGISTER_COUNT] = {[CPU_DI] = {.is_known = true}};
    uint64_t caller = 0;
    struct x86_instruction at;
    size_t size;

    for (int i = 0; i < MAX_ACCESSOR_INSTRUCTIONS; i++) {
        const uint8_t *code = elf_file_bytes(file, function, &size);

        if (!code || !x86_decode(code, size, function, &at) || at.memory.written ||
            (at.flow == X86_CALL && caller))
            return false;
        if ((at.flow == X86_RETURN && !caller) || at.flow == X86_BRANCH)
            break;
        function = at.flow == X86_NEXT     ? x86_next(&at)
                   : at.flow == X86_RETURN ? caller
                                           : destination_of(file, &at);
        caller = at.flow == X86_CALL ? x86_next(&at) : at.flow == X86_RETURN ? 0 : caller;
        if (at.destination == X86_NO_REGISTER || !x86_writes(&at, at.destination))
            continue;
        if (at.memory.present)
            registers[at.destination] = follow_load(file, registers, &at.memory);
        else
            registers[at.destination] =
                at.effect == X86_COPY && !at.value ? registers[at.source] : (struct held_path){0};
    }
    *path = registers[CPU_AX].path;
    return registers[CPU_AX].is_known && path->count;
}

struct operand access_path_operand(const struct access_path *path, uint64_t site)
{
    struct operand operand = operand_address(site, path->variable);

    for (size_t i = 0; i < path->count; i++)
        operand = operand_load(operand, path->offsets[i], X86_WORD);
    return operand;
}
