#include <stdio.h>
#include <string.h>

#include "probes/perf/syscalls.h"
#include "tests/unit/suite.h"

START_TEST(every_name_agrees_with_the_kernels_header)
{
    FILE *header = fopen("/usr/include/x86_64-linux-gnu/asm/unistd_64.h", "re");
    char line[256], name[128], number[16];
    int checked = 0;

    ck_assert_ptr_nonnull(header);
    while (fgets(line, sizeof(line), header)) {
        if (sscanf(line, "#define __NR_%127s %15s", name, number) != 2)
            continue;
        ck_assert_str_eq(syscall_name(strtol(number, NULL, 10)), name);
        checked++;
    }
    fclose(header);
    ck_assert_int_gt(checked, 330);
}

START_TEST(other_numbers_are_spelled_out)
{
    ck_assert_str_eq(syscall_name(400), "syscall_400");
    ck_assert_str_eq(syscall_name(-1), "syscall_-1");
    ck_assert_str_eq(syscall_name(1L << 40), "syscall_1099511627776");
}

SUITE_MAIN("syscall_names", every_name_agrees_with_the_kernels_header,
           other_numbers_are_spelled_out)
