/* What libjvm's file tells without a running JVM. */
#include <elf.h>
#include <stddef.h>
#include <stdlib.h>

#include "symbolize/java/hotspot_vm.h"

#define MAX_STRING 256
#define MAX_ENTRIES 8192

/* An entry of VMStructs. The variables that describe it are themselves set only at run time. */
struct image_entry {
    uint64_t type, field, field_type, is_static, offset, address;
};

/* movq $value, distance(%rip) */
struct store_instruction {
    uint8_t opcode[3];
    int32_t distance, value;
} __attribute__((packed));

static uint64_t image_word(struct elf_file *file, uint64_t address)
{
    size_t available;
    uint64_t word = 0;
    const uint8_t *bytes = elf_file_bytes(file, address, &available);

    if (bytes && available >= sizeof(word))
        memcpy(&word, bytes, sizeof(word));
    return word;
}

const char *hotspot_image_string(struct elf_file *file, uint64_t address)
{
    size_t available;
    const char *text = address ? (const char *)elf_file_bytes(file, address, &available) : NULL;

    return text && memchr(text, 0, available < MAX_STRING ? available : MAX_STRING) ? text : NULL;
}

static int compare_relocation(const void *key, const void *item)
{
    uint64_t wanted = *(const uint64_t *)key, address = ((const struct relocation *)item)->address;

    return (wanted > address) - (wanted < address);
}

uint64_t hotspot_image_pointer(struct elf_file *file, uint64_t address)
{
    uint64_t in_place = image_word(file, address);
    size_t count;

    /* GNU ld leaves the value in place too, which saves reading 100,000 relocations. */
    if (in_place)
        return in_place;
    const struct relocation *all = elf_file_relocations(file, &count);
    const struct relocation *found =
        count ? bsearch(&address, all, count, sizeof(*all), compare_relocation) : NULL;
    return found && found->type == R_X86_64_RELATIVE ? (uint64_t)found->addend : 0;
}

/* From Java 16 on, offsets are not in the file's data: a constructor stores each as a constant. */
static uint64_t constructed_value(struct elf_file *file, uint64_t address)
{
    const struct symbol *constructor = elf_file_symbol(file, "_GLOBAL__sub_I_vmStructs.cpp");
    size_t size;
    const uint8_t *code = constructor ? elf_file_bytes(file, constructor->address, &size) : NULL;
    struct store_instruction store;

    if (!code)
        return HOTSPOT_MISSING;
    if (size > constructor->size)
        size = constructor->size;
    for (size_t end = sizeof(store); end <= size; end++) {
        memcpy(&store, code + end - sizeof(store), sizeof(store));
        if (!memcmp(store.opcode, "\x48\xc7\x05", sizeof(store.opcode)) &&
            constructor->address + end + store.distance == address)
            return store.value;
    }
    return image_word(file, address);
}

static const char *string_at(struct elf_file *file, uint64_t pointer)
{
    return hotspot_image_string(file, hotspot_image_pointer(file, pointer));
}

int32_t hotspot_image_field_offset(struct elf_file *file, const char *type, const char *field)
{
    const struct symbol *table = elf_file_symbol(file, "gHotSpotVMStructs");
    uint64_t entry = table ? hotspot_image_pointer(file, table->address) : 0;

    for (size_t i = 0; entry && i < MAX_ENTRIES; i++, entry += sizeof(struct image_entry)) {
        const char *its_type = string_at(file, entry + offsetof(struct image_entry, type));
        const char *its_field = string_at(file, entry + offsetof(struct image_entry, field));

        if (!its_type || !its_field)
            break;
        if (!strcmp(its_type, type) && !strcmp(its_field, field)) {
            uint64_t offset = constructed_value(file, entry + offsetof(struct image_entry, offset));

            return offset <= INT16_MAX ? (int32_t)offset : -1;
        }
    }
    return -1;
}
