#include "symbolize/php/release.h"

#include "compat/util/array.h"

static const struct php_release RELEASES[] = {
    {"API20190902,NTS", 488, {60, 64, 136}, {64, 160, 200}},  /* 7.4 */
    {"API20200930,NTS", 488, {68, 72, 144}, {56, 152, 192}},  /* 8.0 */
    {"API20210902,NTS", 488, {68, 72, 144}, {56, 152, 184}},  /* 8.1 */
    {"API20220829,NTS", 488, {80, 88, 152}, {56, 152, 184}},  /* 8.2 */
    {"API20230831,NTS", 488, {76, 80, 144}, {56, 152, 184}},  /* 8.3 */
    {"API20240924,NTS", 488, {96, 104, 168}, {56, 152, 184}}, /* 8.4 */
    {"API20250925,NTS", 512, {96, 104, 168}, {56, 152, 184}}, /* 8.5 */
};

static void *find_release(struct elf_file *file)
{
    uint64_t address;
    size_t size;
    const uint8_t *data = elf_file_section(file, ".rodata", &address, &size);

    for (size_t i = 0; data && i < ARRAY_SIZE(RELEASES); i++) {
        if (memmem(data, size, RELEASES[i].build_id, strlen(RELEASES[i].build_id) + 1))
            return (void *)&RELEASES[i];
    }
    return NULL;
}

static void keep_release(void *release)
{
    (void)release;
}

const struct php_release *php_release_of(struct elf_file *file)
{
    static const struct elf_data_type type = {find_release, keep_release};

    return elf_file_data(file, &type);
}
