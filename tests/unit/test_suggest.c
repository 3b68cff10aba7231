#include "compat/util/array.h"
#include "compat/util/suggest.h"
#include "tests/unit/suite.h"

static const char *closest(const char *typed)
{
    static const char *const names[] = {"gc", "alloc", "calls", "slow", "malloc", "vfs_write"};

    return suggest_closest(typed, names, ARRAY_SIZE(names));
}

START_TEST(each_kind_of_slip_is_forgiven)
{
    ck_assert_pstr_eq(closest("aloc"), "alloc");
    ck_assert_pstr_eq(closest("callls"), "calls");
    ck_assert_pstr_eq(closest("vfs-write"), "vfs_write");
    ck_assert_pstr_eq(closest("cg"), "gc");
    ck_assert_pstr_eq(closest("SLOW"), "slow");
}

START_TEST(the_nearest_name_wins)
{
    ck_assert_pstr_eq(closest("mallocc"), "malloc");
}

START_TEST(unrelated_and_huge_names_get_nothing)
{
    char huge[1000] = {0};

    memset(huge, 'a', sizeof(huge) - 1);
    ck_assert_ptr_null(closest("frobnicate"));
    ck_assert_ptr_null(closest("xy"));
    ck_assert_ptr_null(closest(""));
    ck_assert_ptr_null(closest(huge));
}

SUITE_MAIN("suggest", each_kind_of_slip_is_forgiven, the_nearest_name_wins,
           unrelated_and_huge_names_get_nothing)
