/* ELF notes: the build id and USDT probes. */
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "symbolize/elf/elf_internal.h"

enum {
    NT_STAPSDT = 3,
    MAX_USDT_NOTES_SIZE = 16 << 20,
    BUILD_ID_SEARCH_SIZE = 1024,
};

struct note_reader {
    const uint8_t *bytes;
    size_t size;
};

static uint64_t padded(uint64_t size)
{
    return (size + 3) & ~3ULL;
}

/* The body of the next note that has this owner and type, or NULL. */
static const uint8_t *next_note(struct note_reader *reader, const char *owner, uint32_t type,
                                size_t *size)
{
    Elf64_Nhdr header;

    while (reader->size >= sizeof(header)) {
        const uint8_t *note = reader->bytes;

        memcpy(&header, note, sizeof(header));
        uint64_t body = sizeof(header) + padded(header.n_namesz);
        uint64_t end = body + header.n_descsz;
        if (end > reader->size)
            break;
        size_t step = padded(end) < reader->size ? padded(end) : reader->size;
        reader->bytes += step;
        reader->size -= step;
        if (header.n_type == type && header.n_namesz == strlen(owner) + 1 &&
            !memcmp(note + sizeof(header), owner, header.n_namesz)) {
            *size = header.n_descsz;
            return note + body;
        }
    }
    return NULL;
}

static size_t build_id_at(const struct elf_file *file, uint64_t offset, uint64_t size, uint8_t *id)
{
    uint8_t notes[BUILD_ID_SEARCH_SIZE];
    struct note_reader reader = {notes, size < sizeof(notes) ? size : sizeof(notes)};
    size_t length;

    if (!elf_peek(file, offset, notes, reader.size))
        return 0;
    const uint8_t *body = next_note(&reader, ELF_NOTE_GNU, NT_GNU_BUILD_ID, &length);
    if (!body || length > BUILD_ID_MAX)
        return 0;
    memcpy(id, body, length);
    return length;
}

size_t elf_build_id(const struct elf_file *file, uint8_t id[BUILD_ID_MAX])
{
    const struct section *section = elf_section_named(file, ".note.gnu.build-id");
    size_t length = 0;

    if (section)
        return build_id_at(file, section->header.sh_offset, section->header.sh_size, id);
    for (size_t i = 0; i < file->segment_count && !length; i++)
        if (file->segments[i].p_type == PT_NOTE)
            length = build_id_at(file, file->segments[i].p_offset, file->segments[i].p_filesz, id);
    return length;
}

static bool parse_usdt(const struct elf_file *file, const uint8_t *body, size_t size,
                       struct usdt_note *note)
{
    const char **texts[] = {&note->provider, &note->name, &note->arguments};
    const struct section *base = elf_section_named(file, ".stapsdt.base");
    struct {
        uint64_t site, base, semaphore;
    } addresses;

    if (size < sizeof(addresses))
        return false;
    memcpy(&addresses, body, sizeof(addresses));
    for (size_t i = 0, at = sizeof(addresses); i < ARRAY_SIZE(texts); i++) {
        const uint8_t *end = memchr(body + at, 0, size - at);

        if (!end)
            return false;
        *texts[i] = (const char *)body + at;
        at = end - body + 1;
    }

    /* prelink moves the sections and not the notes, which record where one section used to be. */
    uint64_t shift = base && addresses.base ? base->header.sh_addr - addresses.base : 0;
    note->address = addresses.site + shift;
    note->semaphore = addresses.semaphore ? addresses.semaphore + shift : 0;
    /* The linker leaves the notes of functions that it discarded, with no address. */
    return addresses.site && elf_file_is_code(file, note->address);
}

static void load_usdt_notes(struct elf_file *file)
{
    struct note_reader reader = {0};
    struct usdt_note note;
    const uint8_t *body;
    size_t size;

    reader.bytes = elf_file_section(file, ".note.stapsdt", NULL, &reader.size);
    if (reader.size > MAX_USDT_NOTES_SIZE) {
        log_warning("%s has more than %d MiB of USDT notes; they are ignored", file->path,
                    MAX_USDT_NOTES_SIZE >> 20);
        return;
    }
    while ((body = next_note(&reader, "stapsdt", NT_STAPSDT, &size))) {
        if (!parse_usdt(file, body, size, &note))
            continue;
        struct usdt_note *added = array_push(file->notes, file->note_count);
        if (!added) {
            log_warning("out of memory: some USDT probes of %s are missing", file->path);
            return;
        }
        *added = note;
    }
}

const struct usdt_note *elf_file_usdt_notes(struct elf_file *file, size_t *count)
{
    if (!file->have_notes)
        load_usdt_notes(file);
    file->have_notes = true;
    *count = file->note_count;
    return file->notes;
}
