/* Where a call through the PLT or the GOT ends up, and which implementation an IFUNC stands for. */
#pragma once

#include "symbolize/space/space.h"
#include "symbolize/x86/decode.h"

#define LINKAGE_MAX_DESTINATIONS 32

struct code_address {
    const struct module *module;
    uint64_t address; /* link-time */
};

/* One place if the process has chosen; otherwise all that it can choose. None if unknown. */
struct destinations {
    struct code_address items[LINKAGE_MAX_DESTINATIONS];
    size_t count;
};

/* The relocation of the slot that this call or jump goes through, or NULL if it uses none. */
const struct relocation *linkage_slot(struct elf_file *file,
                                      const struct x86_instruction *instruction);

/* space may be NULL in both: then only the module itself is known. */
void linkage_follow(struct space *space, const struct module *module, const struct relocation *slot,
                    struct destinations *out);
void linkage_ifunc(struct space *space, const struct module *module, const struct symbol *ifunc,
                   struct destinations *out);
/* True for an IFUNC that takes its implementation from the vDSO, as gettimeofday does. */
bool linkage_prefers_vdso(const struct module *module, const struct symbol *ifunc);

/* False for a file that was found on disk, and that the process may load later. */
bool linkage_is_mapped(struct space *space, const struct module *module);

/* The dynamic relocation at exactly this address, or NULL. */
const struct relocation *linkage_relocation_at(struct elf_file *file, uint64_t address);
