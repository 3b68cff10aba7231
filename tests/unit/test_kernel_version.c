#include <elf.h>
#include <string.h>

#include "compat/kernel/kernel_version.h"
#include "compat/util/array.h"
#include "tests/unit/suite.h"

START_TEST(each_distribution_hides_it_elsewhere)
{
    static const struct {
        const char *release, *version, *signature;
        uint32_t code;
    } KERNELS[] = {
        {"4.5.0", "#1 SMP Mon Mar 14 2016", NULL, 0x040500},
        {"4.9.0-8-amd64", "#1 SMP Debian 4.9.144-3.1 (2019-02-19)", NULL, 0x040990},
        {"4.9.0-19-amd64", "#1 SMP Debian 4.9.320-2 (2022-06-30)", NULL, 0x0409ff},
        {"4.19.0-0.bpo.9-amd64", "#1 SMP Debian 4.19.118-2~bpo9+1 (2020-05-21)", NULL, 0x041376},
        {"4.15.0-20-generic", "#21-Ubuntu SMP", "Ubuntu 4.15.0-20.21-generic 4.15.17\n", 0x040f11},
        {"4.18.0-348.7.1.el8_5.x86_64", "#1 SMP Wed Dec 22 2021", NULL, 0x041200},
        {"4.14.336-257.562.amzn2.x86_64", "#1 SMP", NULL, 0x040eff},
        {"4.12.14-122.37-default", "#1 SMP", NULL, 0x040c0e},
        {"4.20-rc1", "#1", NULL, 0x041400},
        /* A signature that is not this kernel's, as in a container. */
        {"4.19.90", "#1 SMP", "Ubuntu 5.4.0-42.46-generic 5.4.44\n", 0x04135a},
        {"custom", "", "", 0},
    };

    for (size_t i = 0; i < ARRAY_SIZE(KERNELS); i++)
        ck_assert_msg(kernel_code_from_names(KERNELS[i].release, KERNELS[i].version,
                                             KERNELS[i].signature) == KERNELS[i].code,
                      "%s", KERNELS[i].release);
}
END_TEST

struct note {
    Elf64_Nhdr header;
    char owner[8];
    uint32_t value;
};

static const struct image {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    struct note notes[2];
} VDSO = {
    .header = {.e_ident = ELFMAG, .e_phoff = offsetof(struct image, segment), .e_phnum = 1},
    .segment = {.p_type = PT_NOTE,
                .p_offset = offsetof(struct image, notes),
                .p_filesz = sizeof(VDSO.notes)},
    /* Newer kernels put a build salt under the same owner. */
    .notes = {{{6, 4, 0x100}, "Linux", 7}, {{6, 4, 0}, "Linux", 0x040a40}},
};

START_TEST(the_vdso_gives_it_as_it_is)
{
    ck_assert_uint_eq(kernel_code_from_vdso(&VDSO, sizeof(VDSO)), 0x040a40);
}
END_TEST

START_TEST(a_cut_image_gives_nothing)
{
    for (size_t size = 1; size < sizeof(VDSO); size++) {
        void *cut = malloc(size);

        ck_assert_uint_eq(kernel_code_from_vdso(memcpy(cut, &VDSO, size), size), 0);
        free(cut);
    }
}
END_TEST

SUITE_MAIN("kernel_version", each_distribution_hides_it_elsewhere, the_vdso_gives_it_as_it_is,
           a_cut_image_gives_nothing)
