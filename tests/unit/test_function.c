/* Plans for functions of this very program, written in assembly so that each has one trap. */
#include <unistd.h>

#include "compat/util/array.h"
#include "compat/util/text.h"
#include "probes/plan/function.h"
#include "probes/plan/timing.h"
#include "symbolize/space/library.h"
#include "tests/unit/suite.h"

#define FUNCTION(name, code)                                                                       \
    __asm__(".pushsection .text\n.p2align 4\n.type " name ", @function\n" name ": " code           \
            "\n.size " name ", . - " name "\n.popsection")

FUNCTION("t_leaf", "lea 1(%rdi), %rax; ret");
FUNCTION("t_cet", "endbr64; push %rbx; pop %rbx; ret");
FUNCTION("t_frame", "sub $24, %rsp; mov %rdi, %rax; lea 8(%rsi), %rsi; xor %edi, %edi;"
                    "call t_leaf; add $24, %rsp; ret");
FUNCTION("t_clobbers", "xor %esi, %esi; call t_leaf; ret");
FUNCTION("t_loads", "mov (%rdi), %rax; jmp t_leaf");
FUNCTION("t_inner_loop", "xor %eax, %eax; 1: inc %eax; cmp %edi, %eax; jl 1b; ret");
FUNCTION("t_entry_loop", "dec %rdi; jg t_entry_loop; ret");
FUNCTION("t_shared_tail", "mov %rdi, %rax; .Lshared: test %rdx, %rdx; jz 1f; 1: ret");
FUNCTION("t_sharer", "lea 1(%rdi), %rax; jmp .Lshared");
FUNCTION("t_locked", "lock incl (%rdi); ret");
FUNCTION("t_vector", "vpxor %xmm0, %xmm0, %xmm0; mov (%rdi), %eax; ret");
FUNCTION("t_data", "jmp 1f; .byte 0xc3, 0xc3, 0x06; 1: ret");
FUNCTION("t_table", "lea 1f(%rip), %rax; movzbl (%rax, %rdi), %eax; ret; 1: .byte 0xc3, 0x90");
FUNCTION("t_tails", "test %edi, %edi; jz 1f; ret; 1: jmp t_loads");
FUNCTION("t_pointer", "jmp *%rdi");
FUNCTION("t_retpoline", "call 1f; 2: pause; jmp 2b; 1: mov %rdi, (%rsp); ret");
FUNCTION("t_falls", "xor %esi, %esi");
FUNCTION("t_fallen_into", "ret");
FUNCTION("t_split", "push %rbx; test %edi, %edi; jz t_split.cold; pop %rbx; ret");
FUNCTION("t_split.cold", "pop %rbx; ret");
FUNCTION("t_clone.constprop.0", "ret");
FUNCTION("t_clone.part.0", "ret");
FUNCTION("t_recurses", "push %rax; call t_recurses; pop %rcx; ret");
FUNCTION("t_static", "ret");
FUNCTION("t_static.1", "ret");
FUNCTION("t_static.__uniq.1234.llvm.5", "ret");
FUNCTION("t_static.1.cold", "ret");
FUNCTION("t_go.func1", "ret");
FUNCTION("t_go.func1.1", "ret");
FUNCTION("_ZN5shape4growIiEEvv", "ret");
FUNCTION("_ZN5shape4growIlEEvv", "ret");
FUNCTION("_ZN5shape4areaB5cxx11Ev", "ret");
FUNCTION("_ZN5shape4areaEi", "ret");
__asm__(".type t_leaf_alias, @function\n.set t_leaf_alias, t_leaf");

#define SELF "/proc/self/exe"

static struct module self;

static struct code_address at(const char *name)
{
    if (!self.file)
        ck_assert_int_eq(library_open(SELF, &self), 0);

    const struct symbol *symbol = elf_file_symbol(self.file, name);
    ck_assert_msg(symbol, "no %s", name);
    return (struct code_address){&self, symbol->address};
}

/* The site's address is made relative to the function. */
static struct site entry_of(const char *name, unsigned arguments)
{
    struct placement placement;

    ck_assert_int_eq(placement_find(at(name), name, arguments, &placement), 0);
    placement.site.at.address -= at(name).address;
    return placement.site;
}

static struct plan plan;

static int plan_for(const char *name, bool timed)
{
    char *spec = (char *)text_format(SELF ":%s", name);

    plan_clear(&plan);
    return function_plan(&plan, NULL,
                         &(struct function_request){.specs = &spec, .count = 1, .timed = timed});
}

static size_t count_sites(enum site_action action)
{
    size_t count = 0;

    for (size_t i = 0; i < plan.count; i++)
        count += plan.sites[i].action == action;
    return count;
}

static bool leaves_at(const char *name, uint64_t offset)
{
    for (size_t i = 0; i < plan.count; i++) {
        if (plan.sites[i].action == SITE_CALL_LEAVE &&
            plan.sites[i].at.address == at(name).address + offset)
            return true;
    }
    return false;
}

#define assert_error_has(text)                                                                     \
    ck_assert_msg(strstr(error_text(), text), "no '%s' in: %s", text, error_text())

START_TEST(slides_and_recovers_arguments)
{
    struct site site = entry_of("t_frame", 3);

    ck_assert_uint_eq(site.at.address, 13);
    ck_assert(!site.at.single_steps);
    ck_assert_int_eq(site.return_offset, 24);
    ck_assert_int_eq(site.args[0].base, CPU_AX);
    ck_assert_int_eq(site.args[1].base, CPU_SI);
    ck_assert_int_eq(site.args[1].constant, -8);

    site = entry_of("t_cet", 0);
    ck_assert_uint_eq(site.at.address, site.at.single_steps ? 0 : 4);
    ck_assert_uint_eq(entry_of("t_clobbers", 1).at.address, 2);

    setenv("OLDTRACE_NO_SLIDE", "1", 1);
    ck_assert_uint_eq(entry_of("t_frame", 3).at.address, 0);
    unsetenv("OLDTRACE_NO_SLIDE");
}
END_TEST

START_TEST(stays_when_in_doubt)
{
    ck_assert_uint_eq(entry_of("t_clobbers", 2).at.address, 0);
    ck_assert_uint_eq(entry_of("t_loads", 0).at.address, 0);
    ck_assert_uint_eq(entry_of("t_inner_loop", 0).at.address, 0);
    ck_assert_uint_eq(entry_of("t_shared_tail", 0).at.address, 0);
}
END_TEST

START_TEST(avoids_what_kernels_mishandle)
{
    ck_assert_uint_eq(entry_of("t_vector", 0).at.address, 4);
    ck_assert_int_eq(plan_for("t_locked", false), -ENOTSUP);
    assert_error_has("cannot probe safely");
}
END_TEST

START_TEST(a_loop_to_the_entry_is_one_call)
{
    ck_assert_int_eq(plan_for("t_entry_loop", false), 0);
    ck_assert_uint_eq(plan.count, 2);
    ck_assert(plan.sites[1].action == SITE_CALL_ENTER && plan.sites[1].enter.reenters);
    ck_assert(leaves_at("t_entry_loop", 5));
}
END_TEST

START_TEST(finds_every_return)
{
    ck_assert_int_eq(plan_for("t_tails", true), 0);
    ck_assert_uint_eq(count_sites(SITE_CALL_LEAVE), 2);
    ck_assert(leaves_at("t_tails", 4) && leaves_at("t_leaf", 4));

    ck_assert_int_eq(plan_for("t_split", true), 0);
    ck_assert_uint_eq(count_sites(SITE_CALL_LEAVE), 2);
    ck_assert(leaves_at("t_split.cold", 1));

    ck_assert_int_eq(plan_for("t_falls", true), 0);
    ck_assert(leaves_at("t_fallen_into", 0));
}
END_TEST

START_TEST(a_shared_return_pays_for_one_trap)
{
    char *specs[] = {SELF ":t_leaf", SELF ":t_loads", SELF ":t_tails"};
    struct function_request request = {.specs = specs, .count = ARRAY_SIZE(specs), .timed = true};
    uint64_t shared_return = at("t_leaf").address + 4;
    size_t sites = 0, sharing = 0;

    plan_clear(&plan);
    ck_assert_int_eq(function_plan(&plan, NULL, &request), 0);
    for (size_t i = 0; i < plan.count; i++) {
        sites += plan.sites[i].at.address == shared_return;
        sharing += plan.sites[i].at.address == shared_return && plan.sites[i].at.shares_trap;
    }
    ck_assert_uint_ge(sites, ARRAY_SIZE(specs));
    ck_assert_uint_eq(sharing, sites - 1);
}
END_TEST

START_TEST(never_probes_data)
{
    ck_assert_int_eq(plan_for("t_data", true), -ENOTSUP);
    ck_assert_uint_eq(plan.count, 0);

    ck_assert_int_eq(plan_for("t_table", true), 0);
    ck_assert_uint_eq(count_sites(SITE_CALL_LEAVE), 1);
    ck_assert(leaves_at("t_table", 11));
}
END_TEST

START_TEST(refuses_what_it_cannot_follow)
{
    ck_assert_int_eq(plan_for("t_pointer", true), -ENOTSUP);
    assert_error_has("a jump through a pointer");
    ck_assert_int_eq(plan_for("t_retpoline", true), -ENOTSUP);
    ck_assert_int_eq(plan_for("t_pointer", false), 0);
}
END_TEST

START_TEST(own_returns_stop_at_a_tail_call)
{
    uint64_t start = at("t_tails").address;

    plan_clear(&plan);
    ck_assert_int_eq(function_plan_returns(&plan, &self, elf_file_symbol(self.file, "t_tails")), 2);
    ck_assert_uint_eq(plan.sites[0].at.address, start + 4);
    ck_assert_uint_eq(plan.sites[1].at.address, start + 5);
}
END_TEST

START_TEST(splits_at_the_first_lone_colon)
{
    ck_assert_str_eq(function_spec_colon(NULL, "./db:Table::scan"), ":Table::scan");
    ck_assert_str_eq(function_spec_colon(NULL, "a::b:type:.eq"), ":type:.eq");
    ck_assert_ptr_null(function_spec_colon(NULL, "Table::scan"));
    ck_assert_ptr_null(function_spec_colon(NULL, "vfs_write"));
}
END_TEST

START_TEST(matches_names)
{
    static const struct {
        const char *typed, *label;
        size_t count;
    } cases[] = {
        {"t_leaf*", "t_leaf", 1},
        {"t_split*", "t_split", 1},
        {"t_clone", "t_clone.constprop.0", 1},
        {"t_static", "t_static", 3},
        {"t_go.func1", "t_go.func1", 1},
        {"shape::grow", "shape::grow", 2},
        {"shape::grow<int>", "shape::grow<int>", 1},
        {"shape::area", "shape::area", 2},
        {"sh?pe::a*", "shape::area", 2},
        {"_ZN5shape4areaEi", "_ZN5shape4areaEi", 1},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        ck_assert_msg(plan_for(cases[i].typed, false) == 0, "%s", error_text());
        ck_assert_uint_eq(plan.count, cases[i].count);
        ck_assert_str_eq(plan.sites[0].label + strlen(SELF ":"), cases[i].label);
    }
    ck_assert_int_eq(plan_for("t_split.cold", false), -EINVAL);
    ck_assert_int_eq(plan_for("", false), -EINVAL);
}
END_TEST

START_TEST(suggests_what_was_meant)
{
    ck_assert_int_eq(plan_for("t_recruses", false), -ENOENT);
    assert_error_has("did you mean " SELF ":t_recurses?");
    ck_assert_int_eq(plan_for("area", false), -ENOENT);
    assert_error_has(":shape::area?");
    ck_assert_int_eq(plan_for("shape::area(int)", false), -ENOENT);
    assert_error_has(":shape::area?");
    ck_assert_int_eq(plan_for("setenv", false), -ENOENT);
    assert_error_has("imports it");
}
END_TEST

START_TEST(a_glob_leaves_out_what_is_refused)
{
    ck_assert_int_eq(plan_for("t_lo[ac]*", true), 0);
    ck_assert_uint_eq(count_sites(SITE_CALL_ENTER), 1);
    ck_assert_int_eq(plan_for("t_lock*", true), -ENOTSUP);
}
END_TEST

/* Decoding reads nothing past the instruction, and nothing less than all of it. */
START_TEST(decoding_depends_on_exactly_its_bytes)
{
    unsigned seed = 1;
    size_t decoded = 0;

    for (int round = 0; round < 50000; round++) {
        struct x86_instruction whole, cut;
        uint8_t bytes[15];

        for (size_t i = 0; i < sizeof(bytes); i++)
            bytes[i] = rand_r(&seed) >> 8;
        if (!x86_decode(bytes, sizeof(bytes), 0x1000, &whole) || whole.probing == X86_UNPROBEABLE)
            continue;
        decoded++;
        if (!x86_decode(bytes, whole.length, 0x1000, &cut) || cut.length != whole.length ||
            cut.flow != whole.flow || x86_decode(bytes, whole.length - 1, 0x1000, &cut))
            ck_abort_msg("round %d: %02x %02x %02x", round, bytes[0], bytes[1], bytes[2]);
    }
    ck_assert_uint_gt(decoded, 20000);
}
END_TEST

SUITE_MAIN("function", slides_and_recovers_arguments, stays_when_in_doubt,
           avoids_what_kernels_mishandle, a_loop_to_the_entry_is_one_call, finds_every_return,
           a_shared_return_pays_for_one_trap, never_probes_data, refuses_what_it_cannot_follow,
           own_returns_stop_at_a_tail_call, splits_at_the_first_lone_colon, matches_names,
           suggests_what_was_meant, a_glob_leaves_out_what_is_refused,
           decoding_depends_on_exactly_its_bytes)
