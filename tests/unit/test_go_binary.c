#include <fcntl.h>
#include <gelf.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "symbolize/go/binary.h"
#include "symbolize/go/variables.h"
#include "symbolize/space/languages.h"
#include "tests/fixtures/go/image.h"
#include "tests/unit/suite.h"

#define WORKLOAD "build/fixtures/go/workload-debian-"

static const struct image_function plain[IMAGE_FUNCTIONS] = {
    {"main.a", 20, 8, 0}, {"main.b", 20, 8, 0}, {"main.c", 20, 8, 0}, {"main.d", 20, 8, 0}};

static uint32_t below(uint32_t limit)
{
    static unsigned short state[3] = {1, 2, 3};

    return nrand48(state) % limit;
}

static struct elf_file *open_image(const struct image *image, size_t size)
{
    void *copy = malloc(size);
    struct elf_file *file;

    ck_assert_ptr_nonnull(copy);
    ck_assert_int_eq(elf_file_open_memory(memcpy(copy, image, size), size, "image", &file), 0);
    return file;
}

static struct elf_file *open_program(const char *path)
{
    struct elf_file *file;
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    ck_assert_msg(fd >= 0, "no %s: run make fixtures-go", path);
    ck_assert_int_eq(language_open_file(fd, path, &file), 0);
    return file;
}

static uint32_t frame_at(const struct go_binary *go, uint64_t address)
{
    uint32_t size;

    ck_assert_int_eq(go_binary_frame_size(go, address, &size), 0);
    return size;
}

static void check_function(const struct go_binary *go, uint64_t entry,
                           const struct image_function *written)
{
    const struct symbol *function = go_binary_function(go, written->name);
    uint64_t body = entry + IMAGE_PROLOGUE, end = entry + written->size;
    struct code_position at[4];
    uint32_t arguments;

    ck_assert_ptr_nonnull(function);
    ck_assert(function->address == entry && function->size == written->size);
    ck_assert(go_binary_function_at(go, end - 1) == function);
    ck_assert(go_binary_function_at(go, end) != function);
    ck_assert(frame_at(go, body - 1) == 0 && frame_at(go, end - 1) == 0);
    ck_assert(frame_at(go, body) == written->frame && frame_at(go, end - 2) == written->frame);
    ck_assert(go_binary_argument_size(go, entry, &arguments) == 0);
    ck_assert_uint_eq(arguments, written->arguments);
    if (go_binary_version(go) < 9)
        return;
    ck_assert_uint_eq(go_binary_positions(go, body - 1, at, ARRAY_SIZE(at)), 1);
    ck_assert_uint_eq(go_binary_positions(go, body, at, 1), 1);
    ck_assert_str_eq(at[0].function, written->name);
    ck_assert_uint_eq(go_binary_positions(go, body, at, ARRAY_SIZE(at)), 3);
    ck_assert(strcmp(at[0].function, "inner") == 0 && strcmp(at[1].function, "outer") == 0);
    ck_assert_str_eq(at[2].function, written->name);
    ck_assert(go_binary_inlines(go, entry, "outer") && !go_binary_inlines(go, entry, "other"));
}

START_TEST(random_tables_of_every_release_read_back)
{
    for (int round = 0; round < 400; round++) {
        int release = GO_OLDEST_KNOWN + round % (GO_NEWEST_KNOWN - GO_OLDEST_KNOWN + 1);
        struct image_function functions[IMAGE_FUNCTIONS] = {0};
        struct image image;

        for (int i = 0; i < IMAGE_FUNCTIONS; i++) {
            snprintf(functions[i].name, sizeof(functions[i].name), "p%d.f%u", i, below(1000000));
            functions[i].size = 8 + below(IMAGE_FUNCTION_ROOM - 7);
            functions[i].frame = 1 + below(1U << below(30));
            functions[i].arguments = below(4096);
        }
        image_write(&image, release, functions);

        struct elf_file *file = open_image(&image, sizeof(image));
        const struct go_binary *go = go_binary_of(file);
        ck_assert_msg(go, "the table of Go 1.%d was refused", release);
        ck_assert_int_eq(go_binary_version(go), release);
        ck_assert(go_binary_version_known(go) && go_binary_register_abi(go) == (release >= 17));
        for (size_t i = 0; i < IMAGE_FUNCTIONS; i++)
            check_function(go, IMAGE_ADDRESS(text) + i * IMAGE_FUNCTION_ROOM, &functions[i]);
        elf_file_close(file);
    }
}

START_TEST(versions_are_believed_only_if_they_fit_the_table)
{
    static const struct {
        const char *text;
        int release, version;
        bool known, registers;
    } cases[] = {
        {"go1.21rc2", 21, 21, true, true},
        {"devel go1.22-1a2b3c Mon Jan 1", 22, 22, true, true},
        {"go1.26.3-X:sizespecializedmalloc", 26, 26, true, true},
        {"go1.17 X:noregabi", 17, 17, true, false},
        {"go1.99", 26, 99, false, true},
        {"go1.7.6", 8, 7, false, false},
        {"go1.16", 20, 20, false, true},
        {"go1.20", 16, 16, false, false},
        {"go1.99999999999999999999", 20, 20, false, true},
        {"unknown", 19, 18, false, true},
        {"", 12, 2, false, false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct image image;

        image_write(&image, cases[i].release, plain);
        image_write_version(&image, cases[i].release, cases[i].text);

        struct elf_file *file = open_image(&image, sizeof(image));
        const struct go_binary *go = go_binary_of(file);
        ck_assert_msg(go && go_binary_version(go) == cases[i].version &&
                          go_binary_version_known(go) == cases[i].known &&
                          go_binary_register_abi(go) == cases[i].registers &&
                          (go_binary_goid_offset(go) > 0) == cases[i].known,
                      "'%s' was misread", cases[i].text);
        elf_file_close(file);
    }
}

START_TEST(only_recorded_settings_rule_out_a_profile)
{
    static const char *const texts[] = {"go1.22", "go1.22\nbuild\t-pgo=default.pgo",
                                        "go1.22\nbuild\tGOOS=linux"};

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        struct image image;

        image_write(&image, 22, plain);
        image_write_version(&image, 22, texts[i]);

        struct elf_file *file = open_image(&image, sizeof(image));
        ck_assert_int_eq(go_binary_profile_guided(go_binary_of(file)), i < 2);
        elf_file_close(file);
    }
}

START_TEST(a_table_with_no_known_start_of_text_is_refused)
{
    struct image image;

    image_write(&image, 26, plain);
    memset(image.module, 0, sizeof(image.module));

    struct elf_file *file = open_image(&image, sizeof(image));
    ck_assert(!go_binary_of(file) && go_binary_suspected(file));
    elf_file_close(file);
}

START_TEST(damage_never_gives_a_function_outside_the_file)
{
    size_t first = offsetof(struct image, build_info), last = offsetof(struct image, text);
    int opened = 0, refused = 0;

    for (int round = 0; round < 5000; round++) {
        size_t size = round % 4 ? sizeof(struct image) : first + below(last), count = 0;
        uint64_t end = IMAGE_BASE;
        struct image image;

        image_write(&image, GO_OLDEST_KNOWN + (int)below(19), plain);
        for (uint32_t n = below(40); n > 0; n--)
            ((uint8_t *)&image)[first + below(last - first)] = below(256);

        struct elf_file *file = open_image(&image, size < sizeof(image) ? size : sizeof(image));
        const struct go_binary *go = go_binary_of(file);
        const struct symbol *functions = go ? go_binary_functions(go, &count) : NULL;
        for (size_t i = 0; i < count; i++) {
            struct code_position positions[4];

            ck_assert(functions[i].address >= end && functions[i].name[0]);
            end = functions[i].address + functions[i].size;
            ck_assert(end <= IMAGE_BASE + size);
            for (uint64_t address = functions[i].address; address < end; address++)
                go_binary_positions(go, address, positions, ARRAY_SIZE(positions));
        }
        *(go ? &opened : &refused) += 1;
        elf_file_close(file);
    }
    ck_assert(opened > 1000 && refused > 100);
}

/* Returns how many it compared. Names differ where the linker adds a suffix for an ABI. */
static size_t compare_with_symbols(const struct go_binary *go, Elf *elf, Elf_Scn *section)
{
    GElf_Shdr header;
    GElf_Sym symbol;
    size_t compared = 0;

    if (!gelf_getshdr(section, &header) || header.sh_type != SHT_SYMTAB)
        return 0;
    for (int i = 0; gelf_getsym(elf_getdata(section, NULL), i, &symbol); i++) {
        const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
        const struct symbol *function = go_binary_function_at(go, symbol.st_value);

        if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || !symbol.st_size)
            continue;
        ck_assert_msg(function && function->address == symbol.st_value &&
                          function->size == symbol.st_size,
                      "%s has other bounds", name);
        if (strncmp(name, "main.", 5) == 0)
            ck_assert_str_eq(function->name, name);
        compared++;
    }
    return compared;
}

START_TEST(a_real_table_agrees_with_the_symbol_table)
{
    struct elf_file *file = open_program(WORKLOAD "plain");
    Elf *elf = elf_begin(elf_file_fd(file), ELF_C_READ, NULL);
    size_t compared = 0, count;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        compared += compare_with_symbols(go_binary_of(file), elf, section);
    go_binary_functions(go_binary_of(file), &count);
    ck_assert_uint_gt(compared, 1000);
    ck_assert_uint_eq(compared, count);
    elf_end(elf);
    elf_file_close(file);
}

START_TEST(stripped_builds_tell_their_functions_apart)
{
    static const char *const paths[] = {WORKLOAD "stripped", WORKLOAD "pie", WORKLOAD "cgo"};

    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        struct elf_file *file = open_program(paths[i]);
        const struct go_binary *go = go_binary_of(file);

        ck_assert(go && go_binary_version_known(go) && !go_binary_profile_guided(go));

        uint64_t site = go_binary_function(go, "main.siteInlining")->address;
        uint64_t assembly = go_binary_function(go, "runtime.memmove")->address;
        ck_assert(go_binary_inlines(go, site, "main.inlinedInner"));
        ck_assert_int_eq(go_binary_origin(go, site), GO_COMPILED);
        ck_assert_int_eq(go_binary_origin(go, assembly), GO_ASSEMBLY);
        elf_file_close(file);
    }
}

START_TEST(variables_are_found_where_the_symbol_table_has_them)
{
    struct elf_file *file = open_program(WORKLOAD "plain");
    const struct symbol *controller = elf_file_symbol(file, "runtime.gcController");

    ck_assert_uint_eq(go_find_sampling_rate(file),
                      elf_file_symbol(file, "runtime.MemProfileRate")->address);
    ck_assert_uint_eq(go_find_sweeper(file), elf_file_symbol(file, "runtime.sweep")->address + 8);
    ck_assert_uint_eq(go_find_goroutines(file), elf_file_symbol(file, "runtime.allgs")->address);
    ck_assert_uint_lt(go_find_mark_times(file) - controller->address, controller->size);
    elf_file_close(file);
}

START_TEST(a_c_program_is_not_taken_for_go)
{
    struct elf_file *file = open_program("/proc/self/exe");

    ck_assert(!go_binary_of(file) && !go_binary_suspected(file));
    elf_file_close(file);
}

SUITE_MAIN("go_binary", random_tables_of_every_release_read_back,
           versions_are_believed_only_if_they_fit_the_table,
           only_recorded_settings_rule_out_a_profile,
           a_table_with_no_known_start_of_text_is_refused,
           damage_never_gives_a_function_outside_the_file,
           a_real_table_agrees_with_the_symbol_table, stripped_builds_tell_their_functions_apart,
           variables_are_found_where_the_symbol_table_has_them, a_c_program_is_not_taken_for_go)
