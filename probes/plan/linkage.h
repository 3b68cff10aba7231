/* Where a call through the PLT or the GOT ends up, and which implementation an IFUNC stands for. */
#pragma once

#include "symbolize/space/space.h"
#include "symbolize/x86/decode.h"

#define LINKAGE_MAX_DESTINATIONS 32

struct code_address {
    const struct module *module;
    uint64_t address; /* link-time */
};

/* One address if the process has bound the name, else all that it may bind; none if unknown. */
struct destinations {
    struct code_address items[LINKAGE_MAX_DESTINATIONS];
    size_t count;
};

/* The relocation of the GOT slot that this call or jump goes through, or NULL if it uses none. */
const struct relocation *linkage_slot(struct elf_file *file,
                                      const struct x86_instruction *instruction);

/* space may be NULL in both: then only the module itself is known. */
void linkage_follow(struct space *space, const struct module *module, const struct relocation *slot,
                    struct destinations *out);
void linkage_ifunc(struct space *space, const struct module *module, const struct symbol *ifunc,
                   struct destinations *out);
/* True for an IFUNC that takes its implementation from the vDSO, as gettimeofday does. */
bool linkage_prefers_vdso(const struct module *module, const struct symbol *ifunc);
