/* Runs the loader's output in a small interpreter. */
#include <errno.h>

#include "compat/util/array.h"
#include "probes/bpf/operand_code.h"
#include "probes/bpf/specialize.h"
#include "tests/unit/suite.h"

#define LOAD_SLOT(param)                                                                           \
    {.code = INSN_LOAD_WIDE, .imm = (param)},                                                      \
    {                                                                                              \
        .imm = PARAM_MARK                                                                          \
    }
#define JUMP_IF_ZERO(offset)                                                                       \
    {                                                                                              \
        .code = BPF_JMP | BPF_JEQ | BPF_K, .off = (offset)                                         \
    }
#define FETCH(operand)                                                                             \
    {                                                                                              \
        .code = INSN_CALL, .imm = OPERAND_CALL_BASE + (operand)                                    \
    }
#define EXIT                                                                                       \
    {                                                                                              \
        .code = BPF_JMP | BPF_EXIT                                                                 \
    }

static struct registers registers;
static unsigned maps_asked;

/* The target's memory: each word follows from its address, and a quarter of them cannot be read. */
static bool peek(uint64_t address, uint64_t size, void *to)
{
    uint64_t word = address * 0x9e3779b97f4a7c15ULL;

    if (word >> 62 == 0)
        return false;
    memcpy(to, &word, size);
    return true;
}

static uint64_t calculate(int operation, uint64_t left, uint64_t right)
{
    switch (operation) {
    case BPF_ADD:
        return left + right;
    case BPF_MUL:
        return left * right;
    case BPF_OR:
        return left | right;
    case BPF_AND:
        return left & right;
    case BPF_LSH:
        return left << right;
    case BPF_RSH:
        return left >> right;
    case BPF_ARSH:
        return (int64_t)left >> right;
    default:
        ck_assert_int_eq(operation, BPF_MOV);
        return right;
    }
}

static uint64_t *word_at(uint64_t address)
{
    uint64_t *word;

    memcpy(&word, &address, sizeof(word));
    return word;
}

static uint64_t interpret(const struct bpf_insn *insn)
{
    uint64_t stack[64],
        r[MAX_BPF_REG] = {[1] = (uintptr_t)&registers, [10] = (uintptr_t)(stack + 64)};

    memset(stack, 0xaa, sizeof(stack));
    for (; insn->code != (BPF_JMP | BPF_EXIT); insn++) {
        uint64_t *to = &r[insn->dst_reg], from = r[insn->src_reg], constant = insn->imm;
        int class = BPF_CLASS(insn->code);

        if (insn->code == INSN_LOAD_WIDE) {
            *to = (uint32_t)insn[0].imm | (uint64_t)insn[1].imm << 32;
            insn++;
        } else if (insn->code == INSN_CALL) {
            r[0] = peek(r[3], r[2], word_at(r[1])) ? 0 : -EFAULT;
            memset(&r[1], 0x55, 5 * sizeof(*r));
        } else if (class == BPF_JMP) {
            insn += BPF_OP(insn->code) == BPF_JA || *to == constant ? insn->off : 0;
        } else if (class == BPF_LDX) {
            *to = *word_at(from + insn->off);
        } else if (class == BPF_ALU64) {
            *to =
                calculate(BPF_OP(insn->code), *to, BPF_SRC(insn->code) == BPF_X ? from : constant);
        } else {
            *word_at(*to + insn->off) = class == BPF_STX ? from : constant;
        }
    }
    return r[0];
}

static int map_fd(void *context, enum map_id map)
{
    maps_asked |= 1U << map;
    return context ? -EPERM : 100 + (int)map;
}

static uint64_t run(const struct bpf_insn *insns, size_t count, struct specialization *site)
{
    struct code code;

    site->map_fd = map_fd;
    ck_assert_int_eq(specialize(insns, count, site, &code), 0);
    ck_assert_uint_le(code.count, count + OPERAND_MAX_INSTRUCTIONS);
    uint64_t result = interpret(code.insns);
    free(code.insns);
    return result;
}

static uint64_t random_word(void)
{
    return (uint64_t)random() << 40 ^ (uint64_t)random() << 20 ^ random();
}

static struct operand random_operand(void)
{
    struct operand operand = {.present = true,
                              .has_base = random() % 2,
                              .base = random() % CPU_REGISTER_COUNT,
                              .index = random() % CPU_REGISTER_COUNT,
                              .scale = random() % 3 * 4,
                              .constant = random() % 2 ? (int64_t)random_word() : 0,
                              .loads = random() % (OPERAND_MAX_LOADS + 1),
                              .shift = random() % 2 * 8,
                              .size = 1 << random() % 4,
                              .is_signed = random() % 2,
                              .mask = random() % 2 ? random_word() : 0,
                              .addend = (int32_t)(random() % 3 - 1)};

    for (int i = 0; i < OPERAND_MAX_LOADS; i++)
        operand.offsets[i] = (int32_t)random_word();
    return operand;
}

/* What probes/plan/operand.h says that it means. */
static uint64_t evaluate(const struct operand *operand, bool *faulted)
{
    uint64_t value = (operand->has_base ? registers.value[operand->base] : 0) +
                     registers.value[operand->index] * operand->scale + operand->constant;
    uint64_t bits = UINT64_MAX >> (64 - 8 * operand->size);

    for (int i = 0; i < operand->loads; i++) {
        uint64_t address = value + operand->offsets[i];

        value = 0;
        *faulted |= !peek(address, i + 1 == operand->loads ? operand->size : 8, &value);
    }
    value = value >> operand->shift & bits;
    if (operand->is_signed && value > bits / 2)
        value |= ~bits;
    return (operand->mask ? value & operand->mask : value) + operand->addend;
}

START_TEST(any_operand_gives_its_value_and_tells_of_faults)
{
    static const struct bpf_insn value[] = {FETCH(OPERAND_ARG), EXIT};
    static const struct bpf_insn faults[] = {FETCH(OPERAND_ARG), FETCH(OPERAND_FAULTS), EXIT};

    for (int round = 0; round < 3000; round++) {
        struct specialization site = {.operands = {random_operand()}};
        bool faulted = false;

        for (int i = 0; i < CPU_REGISTER_COUNT; i++)
            registers.value[i] = random_word();
        ck_assert_uint_eq(run(value, ARRAY_SIZE(value), &site),
                          evaluate(&site.operands[0], &faulted));
        ck_assert_int_eq(run(faults, ARRAY_SIZE(faults), &site) != 0, faulted);
    }
}

static const struct bpf_insn choice[] = {
    LOAD_SLOT(PARAM_TIMED),     JUMP_IF_ZERO(3),
    LOAD_SLOT(MAP_OPEN_CALLS),  EXIT,
    LOAD_SLOT(PARAM_THRESHOLD), EXIT,
};

START_TEST(a_branch_that_is_ruled_out_needs_no_map)
{
    struct specialization site = {.params = {[PARAM_THRESHOLD] = 0x1122334485667788}};

    ck_assert_uint_eq(run(choice, ARRAY_SIZE(choice), &site), 0x1122334485667788);
    ck_assert_uint_eq(maps_asked, 0);
    site.params[PARAM_TIMED] = 1ULL << 32;
    ck_assert_uint_eq(run(choice, ARRAY_SIZE(choice), &site), 100 + MAP_OPEN_CALLS);
    ck_assert_uint_eq(maps_asked, 1U << MAP_OPEN_CALLS);
}

START_TEST(a_map_that_cannot_be_made_fails_the_program)
{
    struct specialization site = {
        .params = {[PARAM_TIMED] = 1}, .map_fd = map_fd, .context = &site};
    struct code code;

    ck_assert_int_eq(specialize(choice, ARRAY_SIZE(choice), &site, &code), -EPERM);
    ck_assert_ptr_null(code.insns);
}

START_TEST(a_jump_still_clears_an_operand_that_grew)
{
    static const struct bpf_insn insns[] = {FETCH(OPERAND_ARG),     JUMP_IF_ZERO(2),
                                            FETCH(OPERAND_ARG + 1), EXIT,
                                            LOAD_SLOT(PARAM_IDS),   EXIT};
    struct specialization site = {.params = {[PARAM_IDS] = 7},
                                  .operands = {operand_constant(0), operand_constant(-5)}};

    ck_assert_int_eq(run(insns, ARRAY_SIZE(insns), &site), 7);
    site.operands[0] = operand_constant(1);
    ck_assert_int_eq(run(insns, ARRAY_SIZE(insns), &site), -5);
}

SUITE_MAIN("specialize", any_operand_gives_its_value_and_tells_of_faults,
           a_branch_that_is_ruled_out_needs_no_map, a_map_that_cannot_be_made_fails_the_program,
           a_jump_still_clears_an_operand_that_grew)
