/* Mangled names, the kernel's list of symbols, and the names of libraries. */
#include <fcntl.h>
#include <stdio.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "symbolize/elf/demangle.h"
#include "symbolize/space/kallsyms.h"
#include "symbolize/space/library.h"
#include "tests/unit/suite.h"

START_TEST(names_are_demangled)
{
    static const char *const pairs[][2] = {
        {"_ZN5Table4scanEi", "Table::scan"},
        {"_ZN5Table4scanEi.cold", "Table::scan.cold"},
        {"_ZNK2db5TableIiEixEi", "db::Table<int>::operator[]"},
        {"_ZNKSt6locale4nameB5cxx11Ev", "std::locale::name"},
        {"_Znwm", "operator new"},
        {"_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"},
        {"_ZN4main5table14Table$LT$T$GT$4scan17h5e8c2b7f19d0a364E", "main::table::Table<T>::scan"},
        {"_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"},
        {"_ZN1r16gr$uf6$$udf$e$C$17h0123456789abcdefE", "r::größe,"},
        {"_ZN1r35_$LT$r..$u6728$..T$u20$$u1f980$$GT$17h0123456789abcdefE", "r::<r::木::T 🦀>"},
        {"malloc", NULL},
        {"_Z", NULL},
        {"_ZN5Tab", NULL},
        {"_Reserved", NULL},
        {"", NULL},
    };

    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        char *readable = demangle(pairs[i][0]);

        ck_assert_pstr_eq(readable, pairs[i][1]);
        free(readable);
    }
}
END_TEST

START_TEST(type_arguments_are_dropped)
{
    static const char *const pairs[][2] = {
        {"main.Same[go.shape.struct { a []int }]", "main.Same"},
        {"main.(*List[...]).Push.func1", "main.(*List).Push.func1"},
        {"r::same::<fn(i32) -> [u8; 4]>", "r::same"},
        {"<r::Stack<i32>>::push", "r::Stack::push"},
        {"<r::Stack<T> as core::convert::From<u8>>::from", "r::Stack::from"},
        {"db::Table<std::pair<int, int> >::operator[]", "db::Table::operator[]"},
        {"db::operator<< <char>", "db::operator<<"},
        {"db::Table::scan", NULL},
    };

    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        char *source = demangle_source_name(pairs[i][0]);

        ck_assert_pstr_eq(source, pairs[i][1]);
        free(source);
    }
}
END_TEST

/* Each level refers twice to the one before. */
START_TEST(a_name_that_doubles_without_end_is_left_alone)
{
    char name[1024] = "_Z1fI1AIiiE";

    for (int level = 1; level < 36; level++)
        snprintf(name + strlen(name), 32, "S0_IS%c_S%c_E",
                 "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[level],
                 "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[level]);
    snprintf(name + strlen(name), 32, "Evv");
    ck_assert_ptr_null(demangle(name));
}
END_TEST

START_TEST(kallsyms_gives_sorted_functions)
{
    char text[] = "ffffffff81000200 t second\n"
                  "ffffffff81000100 T first\n"
                  "ffffffff81000100 T alias\n"
                  "ffffffff81000180 D data\n"
                  "\n"
                  "nonsense\n"
                  "ffffffff81000300 T\n"
                  "ffffffffc0000000 t in_module\t[module]";
    struct symbol *functions;
    size_t count;

    ck_assert_int_eq(kallsyms_parse(text, &functions, &count), 0);
    ck_assert_uint_eq(count, 4);
    ck_assert_str_eq(functions[0].name, "first");
    ck_assert_str_eq(functions[1].name, "alias");
    ck_assert_uint_eq(functions[0].size, 0x100);
    ck_assert_str_eq(functions[2].name, "second");
    ck_assert(functions[2].local && functions[2].size < 1 << 20);
    ck_assert_str_eq(functions[3].name, "in_module");
    free(functions);
}
END_TEST

START_TEST(kallsyms_ranges_never_overlap)
{
    unsigned seed = 1;

    for (int round = 0; round < 100; round++) {
        char text[4096] = "";
        struct symbol *functions;
        size_t count, expected = 0;

        for (int line = 0; line < 50; line++) {
            char type = "tTwWdDbB"[rand_r(&seed) % 8];

            expected += strchr("tTwW", type) != NULL;
            snprintf(text + strlen(text), 64, "%x %c f%d\n", 1 + rand_r(&seed) % 100, type, line);
        }
        ck_assert_int_eq(kallsyms_parse(text, &functions, &count), 0);
        ck_assert_uint_eq(count, expected);
        for (size_t i = 1; i < count; i++)
            ck_assert(functions[i].address == functions[i - 1].address ||
                      functions[i].address == functions[i - 1].address + functions[i - 1].size);
        free(functions);
    }
}
END_TEST

START_TEST(libraries_go_by_short_names)
{
    static const char *const same[][2] = {
        {"libc.so.6", "c"},
        {"libc.so.6", "libc"},
        {"libc.so.6", "libc.so"},
        {"libc.so.6", "libc.so.6"},
        {"libc-2.23.so", "c"},
        {"libstdc++.so.6.0.30", "stdc++"},
        {"libruby-3.1.so.3.1", "ruby"},
        {"libpython3.11.so.1.0", "python3.11"},
        {"_json.so", "_json"},
    };
    static const char *const different[][2] = {
        {"libcrypt.so.1", "c"}, {"libc-client.so.2", "c"},   {"libc.so.6", ""},
        {"libc.so.6", "lib"},   {"libc.so.60", "libc.so.6"}, {"libc.socket", "c"},
        {"libc-", "c"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(same); i++)
        ck_assert_msg(library_is_named(same[i][0], same[i][1]), "%s", same[i][1]);
    for (size_t i = 0; i < ARRAY_SIZE(different); i++)
        ck_assert_msg(!library_is_named(different[i][0], different[i][1]), "%s", different[i][0]);
}
END_TEST

START_TEST(the_loaders_cache_is_read_in_both_layouts_and_at_any_length)
{
    static const char old_table[32] = "ld.so-1.7.0\0\1";
    size_t size;
    char *cache;

    ck_assert_int_eq(file_read(AT_FDCWD, "/etc/ld.so.cache", &cache, &size), 0);
    ck_assert_pstr_eq(library_cache_find(cache, size, "c"), "/lib/x86_64-linux-gnu/libc.so.6");
    ck_assert_ptr_null(library_cache_find(cache, size, "no-such-library"));
    for (size_t length = 0; length <= size; length += 1 + length / 8) {
        char *part = memcpy(calloc(length + 1, 1), cache, length);
        const char *path = library_cache_find(part, length, "c");

        ck_assert(!path || (path >= part && path < part + length));
        free(part);
    }
    char *both = memcpy(calloc(sizeof(old_table) + size + 1, 1), old_table, sizeof(old_table));
    memcpy(both + sizeof(old_table), cache, size);
    ck_assert_pstr_eq(library_cache_find(both, sizeof(old_table) + size, "c"),
                      "/lib/x86_64-linux-gnu/libc.so.6");
    free(both);
    free(cache);
}
END_TEST

static void check_found(const char *lib, const char *file_name)
{
    struct module module;

    ck_assert_msg(!library_open(lib, &module), "%s", error_text());
    ck_assert_str_eq(basename(module.path), file_name);
    elf_file_close(module.file);
}

START_TEST(libraries_and_programs_are_found_on_the_host)
{
    struct module module;

    setenv("PATH", "/no/such/folder::build/fixtures/stacks", 1);
    check_found("c", "libc.so.6");
    check_found("libm.so.6", "libm.so.6");
    check_found("frames-O2", "frames-O2");
    check_found("build/fixtures/stacks/first.so", "first.so");
    ck_assert_int_eq(library_open("first", &module), -ENOENT);
    setenv("LD_LIBRARY_PATH", "build/fixtures/stacks", 1);
    check_found("first", "first.so");

    ck_assert_int_eq(library_open_program("c", &module), -ENOENT);
    ck_assert_int_eq(library_open("./tests", &module), -EINVAL);
    ck_assert_int_eq(library_open("./GNUmakefile", &module), -ENOEXEC);
    ck_assert_ptr_nonnull(strstr(error_text(), "not an ELF file"));
}
END_TEST

SUITE_MAIN("symbol_names", names_are_demangled, type_arguments_are_dropped,
           a_name_that_doubles_without_end_is_left_alone, kallsyms_gives_sorted_functions,
           kallsyms_ranges_never_overlap, libraries_go_by_short_names,
           the_loaders_cache_is_read_in_both_layouts_and_at_any_length,
           libraries_and_programs_are_found_on_the_host)
