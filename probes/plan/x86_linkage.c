#include "probes/plan/linkage.h"

#include <elf.h>
#include <string.h>

#include "symbolize/x86/disassembly.h"

static const struct relocation *slot_of_indirect(struct elf_file *file,
                                                 const struct x86_instruction *instruction)
{
    if (!instruction->memory.present || instruction->memory.base != CPU_IP)
        return NULL;

    const struct relocation *slot = elf_file_relocation_at(file, instruction->memory.offset);
    bool for_code = slot && (slot->type == R_X86_64_JUMP_SLOT || slot->type == R_X86_64_GLOB_DAT ||
                             slot->type == R_X86_64_IRELATIVE);
    return for_code ? slot : NULL;
}

/* A PLT entry is a jump through a slot, perhaps after an endbr64. */
static const struct relocation *slot_of_stub(struct elf_file *file, uint64_t address)
{
    struct x86_instruction instruction;
    size_t available;

    for (int i = 0; i < 2; i++, address = x86_next(&instruction)) {
        const uint8_t *bytes = elf_file_bytes(file, address, &available);

        if (!bytes || !x86_decode(bytes, available, address, &instruction))
            return NULL;
        if (instruction.effect != X86_NOTHING)
            break;
    }
    return x86_jumps_indirectly(&instruction) ? slot_of_indirect(file, &instruction) : NULL;
}

const struct relocation *linkage_slot(struct elf_file *file,
                                      const struct x86_instruction *instruction)
{
    return instruction->indirect ? slot_of_indirect(file, instruction)
                                 : slot_of_stub(file, instruction->value);
}

static bool destinations_add(struct destinations *out, const struct module *module,
                             uint64_t address)
{
    for (size_t i = 0; i < out->count; i++) {
        if (out->items[i].module == module && out->items[i].address == address)
            return true;
    }
    if (out->count == LINKAGE_MAX_DESTINATIONS)
        return false;
    out->items[out->count++] = (struct code_address){module, address};
    return true;
}

static bool starts_function(struct elf_file *file, uint64_t address)
{
    uint64_t start, end;
    size_t size;

    if (elf_file_section(file, ".plt", &start, &size) && address - start < size)
        return false;
    return disassembly_bounds(file, address, &start, &end) && start == address;
}

/* False for a file that was found on disk, and that the process may load later. */
static bool is_mapped(struct space *space, const struct module *module)
{
    const struct module *mapped;

    for (size_t i = 0; space && (mapped = space_module(space, i)); i++) {
        if (mapped == module)
            return true;
    }
    return false;
}

/* False until the dynamic linker has bound the slot: before that it leads back into the PLT. */
static bool read_slot(struct space *space, const struct module *module,
                      const struct relocation *slot, struct code_address *bound)
{
    struct process *process = is_mapped(space, module) ? space_process(space) : NULL;
    uint64_t value;

    if (!process || process_read(process, module->bias + slot->address, &value, sizeof(value)) < 0)
        return false;
    bound->module = space_module_at(space, value);
    if (!bound->module || elf_file_fd(bound->module->file) < 0)
        return false;
    bound->address = value - bound->module->bias;
    return starts_function(bound->module->file, bound->address);
}

/* Reads the resolver's answer from a GOT slot: in its own file, or in one that imports it. */
static bool find_choice(struct space *space, const struct module *owner, const struct symbol *ifunc,
                        struct code_address *choice)
{
    const struct module *module;

    for (size_t m = 0; space && (module = space_module(space, m)); m++) {
        size_t count;
        const struct relocation *slots = elf_file_relocations(module->file, &count);

        for (size_t i = 0; i < count; i++) {
            bool own = slots[i].type == R_X86_64_IRELATIVE && module->file == owner->file &&
                       (uint64_t)slots[i].addend == ifunc->address;
            bool imported = ifunc->name[0] && strcmp(slots[i].name, ifunc->name) == 0;

            if (!(own || imported) || !read_slot(space, module, &slots[i], choice) ||
                choice->module->file != owner->file)
                continue;

            /* An import may be of an older version that is a plain function. */
            const struct symbol *symbol = elf_file_function_at(owner->file, choice->address);
            if (own || !symbol || strcmp(symbol->name, ifunc->name) != 0)
                return true;
        }
    }
    return false;
}

/* A resolver that looks in the vDSO refers to the name of the vDSO's symbol version. */
static bool names_vdso_version(struct elf_file *file, const struct disassembly *resolver)
{
    static const char version[] = "LINUX_2.6";

    for (size_t i = 0; i < resolver->count; i++) {
        const struct x86_memory *memory = &resolver->insns[i].x86.memory;
        size_t available;
        const uint8_t *bytes = memory->present && memory->base == CPU_IP
                                   ? elf_file_bytes(file, memory->offset, &available)
                                   : NULL;

        if (bytes && available >= sizeof(version) && memcmp(bytes, version, sizeof(version)) == 0)
            return true;
    }
    return false;
}

bool linkage_prefers_vdso(const struct module *module, const struct symbol *ifunc)
{
    struct disassembly resolver;

    if (disassembly_open(&resolver, module->file, ifunc->address) < 0)
        return false;

    bool found = names_vdso_version(module->file, &resolver);
    disassembly_close(&resolver);
    return found;
}

/*
 * A resolver returns one of the functions whose addresses it takes. That does not hold if it gets
 * its answer from elsewhere, as those that look in the vDSO do.
 */
static bool add_candidates(const struct module *module, uint64_t resolver, struct destinations *out)
{
    struct disassembly disassembly;
    size_t found = 0;

    if (disassembly_open(&disassembly, module->file, resolver) < 0)
        return false;

    bool complete = disassembly.sound && !names_vdso_version(module->file, &disassembly);
    for (size_t i = 0; complete && i < disassembly.count; i++) {
        const struct x86_instruction *instruction = &disassembly.insns[i].x86;
        const struct x86_memory *memory = &instruction->memory;
        bool takes_address = memory->present && !memory->accessed && memory->base == CPU_IP;
        uint64_t address = takes_address ? memory->offset : instruction->value;

        if (instruction->indirect ||
            (x86_jumps_directly(instruction) && !disassembly_contains(&disassembly, address))) {
            complete = false;
        } else if ((takes_address || instruction->effect == X86_CONSTANT) &&
                   starts_function(module->file, address)) {
            complete = destinations_add(out, module, address);
            found++;
        }
    }
    disassembly_close(&disassembly);
    return complete && found;
}

static bool add_function(struct space *space, const struct module *module,
                         const struct symbol *function, struct destinations *out)
{
    struct code_address choice;

    if (!function->ifunc)
        return destinations_add(out, module, function->address);
    if (find_choice(space, module, function, &choice))
        return destinations_add(out, module, choice.address);
    return add_candidates(module, function->address, out);
}

void linkage_ifunc(struct space *space, const struct module *module, const struct symbol *ifunc,
                   struct destinations *out)
{
    out->count = 0;
    if (!add_function(space, module, ifunc, out))
        out->count = 0;
}

/* Adds every version of the name, since the dynamic linker may bind any of them. */
static bool add_definitions(struct space *space, const struct module *module, const char *name,
                            struct destinations *out)
{
    size_t count = 0;
    bool defined = elf_file_fd(module->file) >= 0 && elf_file_symbol(module->file, name);
    const struct symbol *functions = defined ? elf_file_functions(module->file, &count) : NULL;

    for (size_t i = 0; i < count; i++) {
        if (strcmp(functions[i].name, name) == 0 &&
            !add_function(space, module, &functions[i], out))
            return false;
    }
    return true;
}

void linkage_follow(struct space *space, const struct module *module, const struct relocation *slot,
                    struct destinations *out)
{
    const struct module *other;
    bool complete = true;

    out->count = 1;
    if (read_slot(space, module, slot, &out->items[0]))
        return;
    out->count = 0;
    if (slot->type == R_X86_64_IRELATIVE) {
        struct symbol ifunc = {.name = "", .address = slot->addend, .ifunc = true};

        complete = add_function(space, module, &ifunc, out);
    } else {
        if (!is_mapped(space, module))
            complete = add_definitions(space, module, slot->name, out);
        for (size_t i = 0; complete && space && (other = space_module(space, i)); i++)
            complete = add_definitions(space, other, slot->name, out);
    }
    if (!complete)
        out->count = 0;
}
