#include "symbolize/unwind/debug_frame.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "symbolize/elf/elf_internal.h"

#define SECTION ".debug_frame"
#define IMAGE_NAMES "\0.eh_frame"
#define CIE_ID UINT32_MAX

enum {
    MAX_SECTION_SIZE = 64 << 20,
    VERSION_4_FIELDS = 2, /* the sizes of an address and of a segment selector */
};

struct image {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    Elf64_Shdr sections[3];
    char names[16];
    uint8_t frames[];
};

/* Copies the section into a new image, whose headers are not filled in yet. */
static struct image *copy_section(struct elf_file *file, size_t *size)
{
    const uint8_t *bytes = elf_file_section(file, SECTION, NULL, size);
    size_t stored = bytes ? *size : 0;
    bool compressed = bytes && elf_section_named(file, SECTION)->header.sh_flags & SHF_COMPRESSED;
    Elf64_Chdr compression;

    if (!bytes || (compressed && stored < sizeof(compression)))
        return NULL;
    if (compressed) {
        memcpy(&compression, bytes, sizeof(compression));
        *size = compression.ch_size;
    }

    struct image *image = *size <= MAX_SECTION_SIZE ? malloc(sizeof(*image) + *size) : NULL;
    if (image && !compressed) {
        memcpy(image->frames, bytes, *size);
    } else if (image && uncompress(image->frames, size, bytes + sizeof(compression),
                                   stored - sizeof(compression)) != Z_OK) {
        free(image);
        return NULL;
    }
    return image;
}

/* body follows the id. Version 4 becomes version 3, and is padded with DW_CFA_nop. */
static void convert_cie(uint8_t *body, size_t size)
{
    const size_t start = 2; /* the version, and an empty augmentation */

    if (size < start + VERSION_4_FIELDS || body[0] != 4 || body[1])
        return;
    body[0] = 3;
    memmove(body + start, body + start + VERSION_4_FIELDS, size - start - VERSION_4_FIELDS);
    memset(body + size - VERSION_4_FIELDS, 0, VERSION_4_FIELDS);
}

/* The linker leaves the entries of functions that it drops, at address 0. They are made empty. */
static void convert_fde(const struct elf_file *file, uint8_t *body, size_t size)
{
    uint64_t range[2];

    if (size < sizeof(range))
        return;
    memcpy(range, body, sizeof(range));
    if (!range[0] || !elf_file_is_code(file, range[0]))
        memset(body, 0, sizeof(range));
}

/* In .eh_frame a CIE's id is 0, and an FDE gives the distance back to its CIE, not its offset. */
static void convert_entries(const struct elf_file *file, uint8_t *frames, size_t size)
{
    uint32_t length, id;

    for (size_t at = 0; size - at >= sizeof(length) + sizeof(id); at += length) {
        memcpy(&length, frames + at, sizeof(length));
        at += sizeof(length);
        if (length < sizeof(id) || length > size - at)
            return;
        memcpy(&id, frames + at, sizeof(id));
        if (id == CIE_ID)
            convert_cie(frames + at + sizeof(id), length - sizeof(id));
        else
            convert_fde(file, frames + at + sizeof(id), length - sizeof(id));
        id = id == CIE_ID ? 0 : at - id;
        memcpy(frames + at, &id, sizeof(id));
    }
}

static void fill_headers(struct image *image, uint64_t address, size_t size)
{
    size_t total = sizeof(*image) + size;

    *image = (struct image){
        .header = {.e_ident = ELFMAG "\2\1\1",
                   .e_machine = EM_X86_64,
                   .e_version = EV_CURRENT,
                   .e_phoff = offsetof(struct image, segment),
                   .e_shoff = offsetof(struct image, sections),
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_phnum = 1,
                   .e_shentsize = sizeof(Elf64_Shdr),
                   .e_shnum = 3,
                   .e_shstrndx = 1},
        .segment = {.p_type = PT_LOAD, .p_vaddr = address, .p_filesz = total, .p_memsz = total},
        .sections[1] = {.sh_offset = offsetof(struct image, names), .sh_size = sizeof(IMAGE_NAMES)},
        .sections[2] = {.sh_name = 1,
                        .sh_addr = address + sizeof(*image),
                        .sh_offset = sizeof(*image),
                        .sh_size = size},
        .names = IMAGE_NAMES,
    };
}

static void *open_image(struct elf_file *file)
{
    const Elf64_Phdr *first = elf_segment_of_type(file, PT_LOAD);
    struct elf_file *source = elf_section_named(file, SECTION) ? file : elf_debug_file(file);
    size_t size;
    struct image *image = first && source ? copy_section(source, &size) : NULL;
    struct elf_file *opened;

    if (!image)
        return NULL;
    convert_entries(file, image->frames, size);
    /* The search table holds 32-bit distances, so the entries must lie near their code. */
    fill_headers(image, first->p_vaddr, size);
    return elf_file_open_memory(image, sizeof(*image) + size, file->path, &opened) ? NULL : opened;
}

static void close_image(void *image)
{
    elf_file_close(image);
}

struct elf_file *debug_frame_image(struct elf_file *file)
{
    static const struct elf_data_type type = {open_image, close_image};

    return elf_file_data(file, &type);
}
