/* ELF files and their unwind tables, checked against binutils. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "symbolize/space/library.h"
#include "tests/fuzz/elf_exercise.h"
#include "tests/unit/suite.h"

#define STACKS "build/fixtures/stacks/"
#define LIBC "/lib/x86_64-linux-gnu/libc.so.6"
#define PYTHON "/usr/bin/python3"

static struct elf_file *open_file(const char *path)
{
    struct module module;

    ck_assert_msg(!library_open(path, &module), "%s", error_text());
    return module.file;
}

static FILE *run(const char *program, const char *path)
{
    char command[256];

    snprintf(command, sizeof(command), "%s %s 2>/dev/null", program, path);
    FILE *output = popen(command, "r");
    ck_assert_ptr_nonnull(output);
    return output;
}

static uint64_t hex(const char *text)
{
    return strtoull(text, NULL, 16);
}

static bool has_function(struct elf_file *file, const char *name, uint64_t address)
{
    size_t count;
    const struct symbol *all = elf_file_functions(file, &count);

    for (size_t i = 0; i < count; i++)
        if (all[i].address == address && !strcmp(all[i].name, name))
            return true;
    return false;
}

/* Every function with a size that nm finds in the file called truth. */
static void check_functions(const char *path, const char *nm, const char *truth, size_t least)
{
    struct elf_file *file = open_file(path);
    FILE *output = run(nm, truth);
    char line[1024], address[32], size[32], type, name[512];
    size_t checked = 0;

    while (fgets(line, sizeof(line), output)) {
        if (sscanf(line, "%31s %31s %c %511[^@\n]", address, size, &type, name) != 4 ||
            size[0] != '0' || !strchr("tTi", type))
            continue;
        const struct symbol *last = elf_file_function_at(file, hex(address) + hex(size) - 1);
        ck_assert_msg(has_function(file, name, hex(address)), "%s lacks %s", path, name);
        ck_assert_msg(last && last->address >= hex(address), "%s ends too soon", name);
        checked++;
    }
    ck_assert_uint_ge(checked, least);
    pclose(output);
    elf_file_close(file);
}

START_TEST(functions_are_those_that_nm_shows)
{
    check_functions(LIBC, "nm -SD", LIBC, 1000);
    check_functions(STACKS "frames-O3", "nm -S", STACKS "frames-O3", 20);
    check_functions(STACKS "frames-static", "nm -S", STACKS "frames-static", 500);
    check_functions(STACKS "frames-mini", "nm -S", STACKS "frames-O2", 20);
    check_functions(STACKS "frames-linked", "nm -S", STACKS "frames-O2", 20);
    check_functions(STACKS "frames-headless", "nm -SD", STACKS "frames-O2", 1);
}
END_TEST

START_TEST(the_best_known_name_and_the_default_version_come_first)
{
    struct elf_file *libc = open_file(LIBC);
    const struct symbol *copy = elf_file_symbol(libc, "memcpy");

    ck_assert_str_eq(
        elf_file_function_at(libc, elf_file_export(libc, "__libc_malloc")->address)->name,
        "malloc");
    ck_assert(copy->ifunc && !copy->old_version);
    ck_assert_ptr_null(elf_file_symbol(libc, "mallo"));
    ck_assert(elf_file_imports(libc, "_rtld_global") && !elf_file_imports(libc, "malloc"));
    ck_assert_pstr_eq(elf_dynamic_string(libc, DT_SONAME), "libc.so.6");
    elf_file_close(libc);
}
END_TEST

START_TEST(usdt_notes_are_those_that_readelf_shows)
{
    struct elf_file *file = open_file(PYTHON);
    FILE *output = run("readelf --notes", PYTHON);
    char line[1024], name[256] = "", site[32], semaphore[32];
    size_t count, seen = 0;
    const struct usdt_note *notes = elf_file_usdt_notes(file, &count);

    while (fgets(line, sizeof(line), output)) {
        if (sscanf(line, " Name: %255s", name) == 1 ||
            sscanf(line, " Location: %31s Base: %*s Semaphore: %31s", site, semaphore) != 2)
            continue;
        ck_assert_uint_lt(seen, count);
        ck_assert_str_eq(notes[seen].name, name);
        ck_assert_uint_eq(notes[seen].address, hex(site));
        ck_assert_uint_eq(notes[seen++].semaphore, hex(semaphore));
    }
    ck_assert(seen == count && count >= 6);
    pclose(output);
    elf_file_close(file);
}
END_TEST

/* A row of readelf's reads "ADDRESS rsp+16 c-16 c-8", and ends with the return address's rule. */
static bool check_row(struct elf_file *file, const char *line)
{
    char address[32], base[4], offset[16];

    if (sscanf(line, "%31s %3[rsbp]+%15s", address, base, offset) != 3 || strlen(base) != 3 ||
        strlen(address) != 16 || !hex(address) || !strstr(line, " c-8   \n"))
        return false;
    const struct frame_info *info = frame_info_at(file, hex(address));
    if (info->method != CALLER_BY_RULE)
        return info->method == CALLER_BY_EXPRESSION || info->method == CALLER_BY_SIGNAL_FRAME;

    const struct register_rule *ip = &info->rule.registers[0], *sp = &info->rule.registers[1];
    if (sp->base != (strcmp(base, "rsp") ? CPU_BP : CPU_SP) || sp->loaded ||
        sp->offset != strtol(offset, NULL, 10) || !ip->loaded || ip->offset != sp->offset - 8)
        ck_abort_msg("%s: the rule is not %s", elf_file_path(file), line);
    return true;
}

static void check_rules(const char *path)
{
    struct elf_file *file = open_file(path);
    FILE *output = run("readelf --debug-dump=no-follow-links --debug-dump=frames-interp", path);
    size_t rows = 0, agreed = 0;
    char line[1024];

    while (fgets(line, sizeof(line), output)) {
        rows += strstr(line, " rsp+") || strstr(line, " rbp+");
        agreed += check_row(file, line);
    }
    ck_assert_uint_gt(rows, 5000);
    ck_assert_uint_ge(agreed, rows - rows / 500);
    pclose(output);
    elf_file_close(file);
}

START_TEST(unwind_rules_are_those_that_readelf_shows)
{
    check_rules(LIBC);
    check_rules(STACKS "frames-static"); /* which has no search table */
}
END_TEST

static void exercise_copy(const char *bytes, size_t size)
{
    struct elf_file *file;

    if (elf_file_open_memory(memcpy(malloc(size + 1), bytes, size), size, "copy", &file))
        return;
    ck_assert(elf_exercise(file));
    elf_file_close(file);
}

static void ignore_message(void *context, const char *message)
{
    (void)context, (void)message;
}

START_TEST(cut_and_damaged_files_keep_every_promise)
{
    static const char *const paths[] = {STACKS "first.so", STACKS "frames-mini",
                                        STACKS "frames-headless"};
    unsigned seed = 1;
    size_t size;
    char *bytes;

    log_set_diversion(ignore_message, NULL);
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        ck_assert_int_eq(file_read(AT_FDCWD, paths[i], &bytes, &size), 0);
        for (size_t length = 0; length < size; length += 1 + length / 16)
            exercise_copy(bytes, length);
        for (int round = 0; round < 300; round++) {
            /* The headers are at both ends. */
            size_t near = rand_r(&seed) % 2048, at = round % 2 ? near : size - 1 - near;
            char saved = bytes[at];

            bytes[at] = (char)rand_r(&seed);
            exercise_copy(bytes, size);
            bytes[at] = saved;
        }
        free(bytes);
    }
}
END_TEST

START_TEST(a_file_that_shrinks_while_open_does_no_harm)
{
    char path[] = "/tmp/oldtrace-elf-XXXXXX", *bytes;
    int fd = mkstemp(path);
    size_t size;

    ck_assert_int_eq(file_read(AT_FDCWD, STACKS "frames-O2", &bytes, &size), 0);
    ck_assert_int_eq(write(fd, bytes, size), size);
    struct elf_file *file = open_file(path);
    unlink(path);
    ck_assert_int_eq(ftruncate(fd, 0), 0);
    ck_assert_ptr_null(elf_file_symbol(file, "main"));
    ck_assert(elf_exercise(file));
    elf_file_close(file);
    close(fd);
    free(bytes);
}
END_TEST

SUITE_MAIN("elf_file", functions_are_those_that_nm_shows,
           the_best_known_name_and_the_default_version_come_first,
           usdt_notes_are_those_that_readelf_shows, unwind_rules_are_those_that_readelf_shows,
           cut_and_damaged_files_keep_every_promise, a_file_that_shrinks_while_open_does_no_harm)
