/*
 * The inside of struct elf_file, for symbolize/ alone.
 *
 * Headers are checked once and kept as copies. All else is read in place, from bytes that may
 * change meanwhile: copy a value out before checking it.
 */
#pragma once

#include <elf.h>

#include "compat/proc/process.h"
#include "compat/util/table.h"
#include "symbolize/elf/code_tables.h"

#define BUILD_ID_MAX 64

struct section {
    char *name;
    Elf64_Shdr header; /* sh_size is 0 if the contents are not in the file */
};

/* A symbol table with its strings. */
struct symbol_table {
    const uint8_t *symbols, *versions;
    const char *strings;
    size_t count, version_count, strings_size;
};

/* A row of the search table in .eh_frame_hdr. Both values count from the table's base. */
struct frame_row {
    int32_t start, entry;
};

struct elf_file {
    unsigned holders;
    int fd;
    char *path;
    void *shared_entry; /* its value in the table of open files */
    const uint8_t *bytes;
    size_t size;

    Elf64_Phdr *segments; /* p_filesz is cut to what the file holds */
    struct section *sections;
    size_t segment_count, section_count;

    const struct code_tables *code_tables; /* or NULL */

    /* Each part below is read on first use. */
    bool have_debug, have_mini_debug, have_functions, have_relocations, have_notes, have_frames;
    struct elf_file *debug, *mini_debug;
    struct elf_file *debug_in_root; /* found in a container, and not yet verified */

    struct symbol *functions;
    struct relocation *relocations;
    struct usdt_note *notes;
    size_t function_count, relocation_count, note_count;
    struct table unversioned_names, symbols_by_name, exports_by_name;

    const uint8_t *frame_rows;
    struct frame_row *own_frame_rows;
    size_t frame_row_count;
    uint64_t frame_base;

    struct table data;   /* see elf_file_data() */
    struct table frames; /* see frame_info.h */
};

const struct section *elf_section_named(const struct elf_file *file, const char *name);
const struct section *elf_section_of_type(const struct elf_file *file, uint32_t type);
const Elf64_Phdr *elf_segment_of_type(const struct elf_file *file, uint32_t type);
/* The loaded segment that holds an address, in the file or in its zero-filled tail. */
const Elf64_Phdr *elf_segment_at(const struct elf_file *file, uint64_t address);
/* Copies size bytes at an address. */
bool elf_read(struct elf_file *file, uint64_t address, void *buffer, size_t size);
/* Copies size bytes at an offset without touching the view, whose pages count as our memory. */
bool elf_peek(const struct elf_file *file, uint64_t offset, void *buffer, size_t size);

/* The text of the first dynamic entry with a tag such as DT_NEEDED, or NULL. */
const char *elf_dynamic_string(struct elf_file *file, int64_t tag);
/* For a file stripped of its section headers: makes those that the dynamic segment implies. */
int elf_sections_from_dynamic(struct elf_file *file);

/* Empty if section is NULL or broken. */
struct symbol_table elf_symbol_table(const struct elf_file *file, const struct section *section);
/* Copies an entry and returns its name, "" if it has none. */
const char *elf_symbol_read(const struct symbol_table *table, size_t index, Elf64_Sym *entry);

/* Returns its length, or 0. */
size_t elf_build_id(const struct elf_file *file, uint8_t id[BUILD_ID_MAX]);

/* The separate debug file and the MiniDebugInfo, or NULL. They belong to file. */
struct elf_file *elf_debug_file(struct elf_file *file);
struct elf_file *elf_mini_debug_file(struct elf_file *file);
/* Looks for a debug file in a container, whose files are out of reach once the process is gone. */
void elf_debug_seek_in_root(struct elf_file *file, struct process *process, const char *path);

/* Opens a regular file on the host, and never a FIFO or a device. Records no error text. */
int open_regular_file(const char *path);
