/* An untrusted ELF file. Addresses here are link-time ones; add a module's bias for a process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct elf_file;

struct symbol {
    const char *name; /* as in the file: mangled, not cleaned, without a version */
    uint64_t address, size;
    bool function, ifunc; /* an IFUNC is a function too */
    bool local;
    bool old_version; /* NAME@VERSION, which only programs linked long ago call */
};

/* Takes over fd. One file on disk is read once and shared; each open needs its close. */
int elf_file_open(int fd, const char *path, struct elf_file **file);
/* An image with no file, such as the vDSO. Takes over image, from malloc(). Its fd is -1. */
int elf_file_open_memory(void *image, size_t size, const char *path, struct elf_file **file);
struct elf_file *elf_file_hold(struct elf_file *file);
void elf_file_close(struct elf_file *file);

int elf_file_fd(const struct elf_file *file);
const char *elf_file_path(const struct elf_file *file);

int elf_file_offset(const struct elf_file *file, uint64_t address, uint64_t *offset);
/* True inside an executable segment. */
bool elf_file_is_code(const struct elf_file *file, uint64_t address);
/* True if the file is meant to be run, and not to be loaded as a library. */
bool elf_file_is_program(struct elf_file *file);
/*
 * Where the file holds a variable, if exactly one writable segment maps that page. Otherwise 0: it
 * is in .bss, or its page is also mapped as the end of RELRO, as lld lays files out.
 */
uint64_t elf_file_variable_offset(const struct elf_file *file, uint64_t address);
/* The file's bytes at an address and how many follow in that segment, or NULL. */
const uint8_t *elf_file_bytes(struct elf_file *file, uint64_t address, size_t *available);
/* A section's contents, or NULL. */
const uint8_t *elf_file_section(struct elf_file *file, const char *name, uint64_t *address,
                                size_t *size);

/*
 * Functions from every source (symbol tables, debug files, Go's pclntab), sorted by address.
 * Aliases are kept, the best-known name first.
 */
const struct symbol *elf_file_functions(struct elf_file *file, size_t *count);
const struct symbol *elf_file_function_at(struct elf_file *file, uint64_t address);
/* A defined function or variable, in its default version, or NULL. Each new name costs a scan. */
const struct symbol *elf_file_symbol(struct elf_file *file, const char *name);
/* The same from .dynsym alone. It opens no debug file, so it suits a test of every module. */
const struct symbol *elf_file_export(struct elf_file *file, const char *name);
/* The extent of the code around an address by .eh_frame; -ENOENT, with no error text, if none. */
int elf_file_frame_range(struct elf_file *file, uint64_t address, uint64_t *start, uint64_t *size);

struct relocation {
    uint64_t address;
    uint32_t type;    /* R_X86_64_* */
    const char *name; /* "" without a symbol */
    int64_t addend;
};

/* Dynamic relocations (IRELATIVE ones of a static program too), sorted by address. */
const struct relocation *elf_file_relocations(struct elf_file *file, size_t *count);
/* The one at exactly this address, or NULL. */
const struct relocation *elf_file_relocation_at(struct elf_file *file, uint64_t address);
/* A pointer in the file as it is once relocated, or 0 if it leads out of the file or is not there.
 */
uint64_t elf_file_pointer(struct elf_file *file, uint64_t address);
bool elf_file_imports(struct elf_file *file, const char *name);

struct usdt_note {
    const char *provider, *name, *arguments;
    uint64_t address, semaphore; /* corrected for prelinking; semaphore is 0 without one */
};

const struct usdt_note *elf_file_usdt_notes(struct elf_file *file, size_t *count);

/* Something that another folder derives from a file, and wants to keep as long as the file. */
struct elf_data_type {
    void *(*open)(struct elf_file *file); /* may return NULL */
    void (*close)(void *data);
};

/* What type->open() made of this file, which is called only once. NULL while that call runs. */
void *elf_file_data(struct elf_file *file, const struct elf_data_type *type);

/* --debug-dir: a folder to search for debug files before the usual ones. */
int elf_file_add_debug_directory(const char *path);
