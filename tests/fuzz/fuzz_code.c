/*
 * The input is an ELF file, or else machine code that is wrapped in one as two functions. Whatever
 * it holds, each probe lands on a whole instruction that the kernel can run.
 */
#include <elf.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "probes/plan/function.h"
#include "probes/plan/timing.h"
#include "probes/runtime/common/x86_interpreter.h"

#define BASE 0x400000
#define MAX_FUNCTIONS 24

struct wrapper {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    Elf64_Shdr sections[4];
    Elf64_Sym symbols[3];
    char strings[16];
};

static void require(bool condition)
{
    if (!condition)
        abort();
}

static Elf64_Sym function_symbol(uint32_t name, size_t offset, size_t size)
{
    return (Elf64_Sym){.st_name = name,
                       .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                       .st_shndx = 1,
                       .st_value = BASE + sizeof(struct wrapper) + offset,
                       .st_size = size};
}

static struct wrapper wrap(size_t size)
{
    struct wrapper w = {.strings = "\0.text\0f\0g"};

    w.header = (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_EXEC,
        .e_machine = EM_X86_64,
        .e_version = EV_CURRENT,
        .e_phoff = offsetof(struct wrapper, segment),
        .e_shoff = offsetof(struct wrapper, sections),
        .e_ehsize = sizeof(w.header),
        .e_phentsize = sizeof(w.segment),
        .e_phnum = 1,
        .e_shentsize = sizeof(w.sections[0]),
        .e_shnum = 4,
        .e_shstrndx = 3};
    w.segment = (Elf64_Phdr){.p_type = PT_LOAD,
                             .p_flags = PF_R | PF_X,
                             .p_vaddr = BASE,
                             .p_filesz = sizeof(w) + size,
                             .p_memsz = sizeof(w) + size};
    w.sections[1] = (Elf64_Shdr){.sh_name = 1,
                                 .sh_type = SHT_PROGBITS,
                                 .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
                                 .sh_addr = BASE + sizeof(w),
                                 .sh_offset = sizeof(w),
                                 .sh_size = size};
    w.sections[2] = (Elf64_Shdr){.sh_type = SHT_SYMTAB,
                                 .sh_offset = offsetof(struct wrapper, symbols),
                                 .sh_size = sizeof(w.symbols),
                                 .sh_link = 3,
                                 .sh_entsize = sizeof(w.symbols[0])};
    w.sections[3] = (Elf64_Shdr){.sh_type = SHT_STRTAB,
                                 .sh_offset = offsetof(struct wrapper, strings),
                                 .sh_size = sizeof(w.strings)};
    w.symbols[1] = function_symbol(7, 0, size / 2);
    w.symbols[2] = function_symbol(9, size / 2, size - size / 2);
    return w;
}

static void check_sites(const struct plan *plan)
{
    for (const struct site *site = plan->sites; site && site < plan->sites + plan->count; site++) {
        struct x86_instruction instruction;
        size_t available;
        const uint8_t *bytes = elf_file_bytes(site->at.module.file, site->at.address, &available);

        require(bytes && x86_decode(bytes, available, site->at.address, &instruction));
        require(instruction.length && instruction.probing != X86_UNPROBEABLE);
        require(site->action != SITE_CALL_ENTER || site->return_offset >= 0);
    }
}

static void examine(const struct module *module, const struct symbol *symbol)
{
    struct function function = {.at = {module, symbol->address}, .label = symbol->name};
    struct plan plan = {0};
    struct timing timing = {.plan = &plan, .arguments = 1};
    struct destinations destinations;
    struct site *site;

    function_plan_entry(&plan, module, symbol, 3, &site);
    function_plan_returns(&plan, module, symbol);
    function_plan_results(&plan, NULL, module, symbol, false);
    access_path_of(module->file, symbol->address, &(struct access_path){0});
    timing_plan(&timing, &function);
    linkage_ifunc(NULL, module, &(struct symbol){"", symbol->address, .ifunc = true},
                  &destinations);
    check_sites(&plan);
    timing_close(&timing);
    plan_clear(&plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wrapper wrapper = wrap(size);
    size_t extra = size >= SELFMAG && memcmp(data, ELFMAG, SELFMAG) == 0 ? 0 : sizeof(wrapper);
    uint8_t *image = malloc(extra + size);
    struct module module = {.path = "input"};
    size_t count;

    if (!image)
        return 0;
    memcpy(image, &wrapper, extra);
    memcpy(image + extra, data, size);
    if (elf_file_open_memory(image, extra + size, module.path, &module.file))
        return 0;

    const struct symbol *functions = elf_file_functions(module.file, &count);
    require(!extra || size < 2 || count == 2);
    for (size_t i = 0; i < count && i < MAX_FUNCTIONS; i++)
        examine(&module, &functions[i]);
    elf_file_close(module.file);
    return 0;
}
