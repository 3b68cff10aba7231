#include "compat/kernel/kernel_version.h"

#include <ctype.h>
#include <elf.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static const char NOTE_OWNER[] = "Linux";

static size_t padded(uint32_t size)
{
    return ((size_t)size + 3) & ~(size_t)3;
}

static uint32_t code_from_notes(const char *notes, size_t size)
{
    Elf64_Nhdr note;
    uint32_t code;

    for (size_t at = 0; at + sizeof(note) <= size;) {
        memcpy(&note, notes + at, sizeof(note));
        size_t name = at + sizeof(note), value = name + padded(note.n_namesz);

        at = value + padded(note.n_descsz);
        if (at <= size && note.n_type == 0 && note.n_namesz == sizeof(NOTE_OWNER) &&
            note.n_descsz == sizeof(code) &&
            memcmp(notes + name, NOTE_OWNER, sizeof(NOTE_OWNER)) == 0) {
            memcpy(&code, notes + value, sizeof(code));
            return code;
        }
    }
    return 0;
}

static bool fits(size_t size, uint64_t offset, uint64_t length)
{
    return offset <= size && length <= size - offset;
}

uint32_t kernel_code_from_vdso(const void *image, size_t size)
{
    const char *bytes = image;
    Elf64_Phdr segment;
    Elf64_Ehdr header;
    uint32_t code = 0;

    if (size < sizeof(header) || memcmp(bytes, ELFMAG, SELFMAG) != 0)
        return 0;
    memcpy(&header, bytes, sizeof(header));
    if (!fits(size, header.e_phoff, header.e_phnum * sizeof(segment)))
        return 0;
    for (size_t i = 0; i < header.e_phnum && !code; i++) {
        memcpy(&segment, bytes + header.e_phoff + i * sizeof(segment), sizeof(segment));
        if (segment.p_type == PT_NOTE && fits(size, segment.p_offset, segment.p_filesz))
            code = code_from_notes(bytes + segment.p_offset, segment.p_filesz);
    }
    return code;
}

/* "4.19.37-5" and the like; the sublevel may be missing. */
static uint32_t code_from_text(const char *text)
{
    unsigned long parts[3] = {0};
    size_t count = 0;

    while (text && count < 3 && isdigit((unsigned char)*text)) {
        char *end;

        parts[count++] = strtoul(text, &end, 10);
        text = *end == '.' ? end + 1 : NULL;
    }
    return count < 2 ? 0 : kernel_code(parts[0], parts[1], parts[2]);
}

uint32_t kernel_code_from_names(const char *release, const char *version, const char *signature)
{
    static const char DEBIAN[] = "Debian ";
    uint32_t named = code_from_text(release);
    const char *upstream = strstr(version, DEBIAN);

    /* Debian and Ubuntu keep the release's sublevel at 0, and give the true one elsewhere. */
    if (upstream)
        upstream += strlen(DEBIAN);
    else if (signature && (upstream = strrchr(signature, ' ')))
        upstream++;
    uint32_t code = code_from_text(upstream);
    return code >> 8 == named >> 8 ? code : named;
}
