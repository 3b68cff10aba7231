#include "compat/util/array.h"
#include "compat/util/error.h"
#include "core/launch/user.h"
#include "tests/unit/suite.h"

START_TEST(an_account_is_found_by_name_or_by_number)
{
    static const char *const specs[] = {"daemon", "1"};

    for (size_t i = 0; i < ARRAY_SIZE(specs); i++) {
        struct launch_user user;

        ck_assert_int_eq(launch_user_find(specs[i], &user), 0);
        ck_assert_str_eq(user.name, "daemon");
        ck_assert(user.uid == 1 && user.gid == 1 && user.groups[0] == 1);
        launch_user_clear(&user);
    }
}

START_TEST(a_pair_of_ids_needs_no_account_and_has_no_other_group)
{
    struct launch_user user;

    ck_assert_int_eq(launch_user_find("1234:567", &user), 0);
    ck_assert(user.uid == 1234 && user.gid == 567 && !user.name);
    ck_assert(user.group_count == 1 && user.groups[0] == 567);
    launch_user_clear(&user);
}

/* Several of these would leave the command running as root. */
START_TEST(anything_else_is_refused)
{
    static const char *const specs[] = {
        "",   "no-such-user", "-1:-1", "4294967295:1", "4294967296", "4294967296:1",
        "1:", ":1",           "1:2:3", "0x",           " 0",         "987654",
    };

    for (size_t i = 0; i < ARRAY_SIZE(specs); i++) {
        struct launch_user user;

        ck_assert_msg(launch_user_find(specs[i], &user) == -ENOENT, "\"%s\" was taken", specs[i]);
    }
}

SUITE_MAIN("launch_user", an_account_is_found_by_name_or_by_number,
           a_pair_of_ids_needs_no_account_and_has_no_other_group, anything_else_is_refused)
