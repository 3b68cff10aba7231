/* The dynamic segment, and stand-ins for the section headers that sstrip and packers remove. */
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "symbolize/elf/elf_internal.h"

/* The order of the sections that are made here. */
enum {
    STRINGS_INDEX,
    SYMBOLS_INDEX,
};

static uint64_t dynamic_value(const struct elf_file *file, int64_t tag)
{
    const Elf64_Phdr *segment = elf_segment_of_type(file, PT_DYNAMIC);
    Elf64_Dyn entry;

    for (size_t i = 0; segment && i < segment->p_filesz / sizeof(entry); i++) {
        memcpy(&entry, file->bytes + segment->p_offset + i * sizeof(entry), sizeof(entry));
        if (entry.d_tag == DT_NULL)
            break;
        if (entry.d_tag == tag)
            return entry.d_un.d_val;
    }
    return 0;
}

const char *elf_dynamic_string(struct elf_file *file, int64_t tag)
{
    uint64_t offset = dynamic_value(file, tag);
    size_t available;

    if (!offset)
        return NULL;
    return (const char *)elf_file_bytes(file, dynamic_value(file, DT_STRTAB) + offset, &available);
}

/* The table does not state its size: the last symbol ends the chain that starts highest. */
static uint64_t count_by_gnu_hash(struct elf_file *file, uint64_t table)
{
    enum {
        MAX_STEPS = 1 << 22
    };
    struct {
        uint32_t bucket_count, first_symbol, bloom_words, bloom_shift;
    } header;
    uint32_t word, last = 0;

    if (!elf_read(file, table, &header, sizeof(header)) || header.bucket_count > MAX_STEPS)
        return 0;
    uint64_t buckets = table + sizeof(header) + header.bloom_words * sizeof(uint64_t);
    uint64_t chains = buckets + header.bucket_count * sizeof(word);
    for (uint64_t at = buckets; at < chains && elf_read(file, at, &word, sizeof(word));
         at += sizeof(word))
        last = word > last ? word : last;
    if (last < header.first_symbol)
        return header.first_symbol;
    for (; last < MAX_STEPS; last++) {
        uint64_t link = chains + (last - header.first_symbol) * sizeof(word);

        if (!elf_read(file, link, &word, sizeof(word)) || (word & 1))
            break;
    }
    return last + 1ULL;
}

static uint64_t count_symbols(struct elf_file *file)
{
    uint64_t table = dynamic_value(file, DT_HASH);
    uint32_t count;

    if (table && elf_read(file, table + sizeof(count), &count, sizeof(count)))
        return count;
    table = dynamic_value(file, DT_GNU_HASH);
    return table ? count_by_gnu_hash(file, table) : 0;
}

int elf_sections_from_dynamic(struct elf_file *file)
{
    uint64_t symbols = count_symbols(file);
    const struct {
        int64_t tag;
        uint64_t size;
        uint32_t type, link;
    } parts[] = {
        [STRINGS_INDEX] = {DT_STRTAB, dynamic_value(file, DT_STRSZ), SHT_STRTAB, 0},
        [SYMBOLS_INDEX] = {DT_SYMTAB, symbols * sizeof(Elf64_Sym), SHT_DYNSYM, STRINGS_INDEX},
        {DT_VERSYM, symbols * sizeof(Elf64_Versym), SHT_GNU_versym, SYMBOLS_INDEX},
        {DT_RELA, dynamic_value(file, DT_RELASZ), SHT_RELA, SYMBOLS_INDEX},
        {DT_JMPREL, dynamic_value(file, DT_PLTRELSZ), SHT_RELA, SYMBOLS_INDEX},
    };

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        struct section *section = array_push(file->sections, file->section_count);
        uint64_t address = dynamic_value(file, parts[i].tag);
        size_t available;
        const uint8_t *bytes = elf_file_bytes(file, address, &available);

        if (!section)
            return error_no_memory();
        if (address && bytes && parts[i].size <= available)
            section->header = (Elf64_Shdr){
                .sh_type = parts[i].type,
                .sh_flags = SHF_ALLOC,
                .sh_addr = address,
                .sh_offset = bytes - file->bytes,
                .sh_size = parts[i].size,
                .sh_link = parts[i].link,
            };
    }
    return 0;
}
