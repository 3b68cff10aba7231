#include <inttypes.h>
#include <stdio.h>

#include "compat/util/array.h"
#include "probes/plan/x86_usdt_args.h"
#include "tests/unit/suite.h"

enum {
    SITE = 0x1000,
    TOTAL = 0x4040,
    ROUNDS = 20000,
};

static const char *const REGISTERS[CPU_REGISTER_COUNT] = {
    [CPU_AX] = "rax",  [CPU_BX] = "rbx",  [CPU_CX] = "rcx",  [CPU_DX] = "rdx",  [CPU_SI] = "rsi",
    [CPU_DI] = "rdi",  [CPU_BP] = "rbp",  [CPU_SP] = "rsp",  [CPU_R8] = "r8",   [CPU_R9] = "r9",
    [CPU_R10] = "r10", [CPU_R11] = "r11", [CPU_R12] = "r12", [CPU_R13] = "r13", [CPU_R14] = "r14",
    [CPU_R15] = "r15", [CPU_IP] = "rip",
};

static bool find_symbol(void *context, const char *name, uint64_t *address)
{
    (void)context;
    *address = TOTAL;
    return strcmp(name, "total") == 0 || strcmp(name, "count.0") == 0;
}

static const struct usdt_scope SCOPE = {SITE, find_symbol, NULL};

/* One spelling for each operand: "s4 [rbx+rcx*8+16]". */
static const char *spell(const struct operand *operand)
{
    static char text[128];
    char index[32] = "";

    if (!operand->present)
        return "absent";
    if (operand->scale)
        snprintf(index, sizeof(index), "+%s*%d", REGISTERS[operand->index], operand->scale);
    snprintf(text, sizeof(text), "%c%d %s%s%s%+" PRId64 "%s%s", operand->is_signed ? 's' : 'u',
             operand->size, operand->loads ? "[" : "",
             operand->has_base ? REGISTERS[operand->base] : "", index,
             operand->constant + operand->offsets[0], operand->loads ? "]" : "",
             operand->shift ? ">>8" : "");
    return text;
}

static const char *parsed(const char *text)
{
    struct operand operand;

    ck_assert_uint_eq(usdt_args_parse(text, &SCOPE, &operand, 1), 1);
    return spell(&operand);
}

START_TEST(every_form_is_read)
{
    static const char *const cases[][2] = {
        {"8@%rax", "u8 rax+0"},
        {"-4@%r13d", "s4 r13+0"},
        {"2@%bp", "u2 rbp+0"},
        {"1@%sil", "u1 rsi+0"},
        {"-1@%ch", "s1 rcx+0>>8"},
        {"8@%edi", "u4 rdi+0"},
        {"%rsi", "u8 rsi+0"},
        {"8f@%rax", "u8 rax+0"},
        {"-4@$-7", "s4 -7"},
        {"8@$0x10", "u8 +16"},
        {"8@$total+4", "u8 +16452"},
        {"8@(%rsp)", "u8 [rsp+0]"},
        {"-4@-296(%rbp)", "s4 [rbp-296]"},
        {"8@(%rax,%rdx)", "u8 [rax+rdx*1+0]"},
        {"8@16(%rsp, %r9, 8)", "u8 [rsp+r9*8+16]"},
        {"4@total(,%rcx,4)", "u4 [+rcx*4+16448]"},
        {"8@total", "u8 [+16448]"},
        {"8@total(%rip)", "u8 [rip+12352]"},
        {"8@total+8(%rip)", "u8 [rip+12360]"},
        {"8@8+total(%rip)", "u8 [rip+12360]"},
        {"-2@count.0-2(%rip)", "s2 [rip+12350]"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        ck_assert_str_eq(parsed(cases[i][0]), cases[i][1]);
}

START_TEST(what_cannot_be_read_is_absent)
{
    static const char *const cases[] = {
        "8f@%xmm0",
        "8@%fs:16",
        "8@gone(%rip)",
        "8@16(%rip)",
        "16@%rax",
        "0@%rax",
        "8@(%eax)",
        "8@(%rax",
        "8@(%rax,%rip)",
        "8@(%rax,%rbx,3)",
        "8@-total",
        "8@total+total",
        "8@%",
        "8@",
        "@",
        "8@%raxx",
        "8@$",
        "8@$1x",
        "8@%rax)",
        "8@$99999999999999999999",
        "8@total@GOTPCREL(%rip)",
        "8@total(%rip,%rax)",
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        ck_assert_msg(strcmp(parsed(cases[i]), "absent") == 0, "%s was accepted", cases[i]);
}

START_TEST(a_bad_argument_leaves_its_neighbours_alone)
{
    struct operand args[4];

    ck_assert_uint_eq(usdt_args_parse(" 8@%rax  8f@%xmm0 -4@$3 ", &SCOPE, args, 4), 3);
    ck_assert_str_eq(spell(&args[0]), "u8 rax+0");
    ck_assert_str_eq(spell(&args[1]), "absent");
    ck_assert_str_eq(spell(&args[2]), "s4 +3");
    ck_assert_str_eq(spell(&args[3]), "absent");
}

START_TEST(arguments_past_the_capacity_are_only_counted)
{
    struct operand args[1];

    ck_assert_uint_eq(usdt_args_parse("8@$1 8@$2 8@$3", &SCOPE, args, 1), 3);
    ck_assert_str_eq(spell(&args[0]), "u8 +1");
    ck_assert_uint_eq(usdt_args_parse("", &SCOPE, args, 1), 0);
    ck_assert(!args[0].present);
}

static const char *random_register(void)
{
    enum cpu_register number;

    do
        number = random() % CPU_REGISTER_COUNT;
    while (number == CPU_IP || !REGISTERS[number]);
    return REGISTERS[number];
}

START_TEST(any_address_survives_being_written_and_read)
{
    for (int round = 0; round < ROUNDS; round++) {
        const char *base = random_register(), *index = random_register();
        int size = 1 << random() % 4, scale = 1 << random() % 4;
        long displacement = random() - RAND_MAX / 2;
        bool is_signed = random() % 2;
        char text[128], expected[128];

        snprintf(text, sizeof(text), "%d@%ld(%%%s,%%%s,%d)", is_signed ? -size : size, displacement,
                 base, index, scale);
        snprintf(expected, sizeof(expected), "%c%d [%s+%s*%d%+ld]", is_signed ? 's' : 'u', size,
                 base, index, scale, displacement);
        ck_assert_str_eq(parsed(text), expected);
    }
}

SUITE_MAIN("usdt_args", every_form_is_read, what_cannot_be_read_is_absent,
           a_bad_argument_leaves_its_neighbours_alone, arguments_past_the_capacity_are_only_counted,
           any_address_survives_being_written_and_read)
