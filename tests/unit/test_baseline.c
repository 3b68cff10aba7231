/* Holds every program, however it is specialised, to what Linux 4.5 accepts. */
#include "compat/util/array.h"
#include "probes/bpf/operand_code.h"
#include "probes/bpf/prebuilt.h"
#include "probes/bpf/specialize.h"
#include "tests/unit/suite.h"

#define MAX_INSTRUCTIONS 4095
#define STACK_WORDS 64
#define VARIANTS 200

/* Bit masks of the registers and stack words that may hold a pointer to a map's value. */
struct pointers {
    uint64_t registers, words;
};

static bool has_helper(int32_t helper)
{
    /* perf_event_output came last. The gaps are helpers that only socket filters may call. */
    return helper == BPF_FUNC_perf_event_output || helper == BPF_FUNC_tail_call ||
           (helper >= BPF_FUNC_map_lookup_elem && helper <= BPF_FUNC_ktime_get_ns) ||
           helper == BPF_FUNC_get_smp_processor_id ||
           (helper >= BPF_FUNC_get_current_pid_tgid && helper <= BPF_FUNC_get_current_comm);
}

static bool has_instruction(const struct bpf_insn *insn)
{
    int op = BPF_OP(insn->code), mode = BPF_MODE(insn->code);

    switch (BPF_CLASS(insn->code)) {
    case BPF_JMP:
        return op <= BPF_EXIT && (op != BPF_CALL || (insn->src_reg == 0 && has_helper(insn->imm)));
    case BPF_ALU:
    case BPF_ALU64:
        return op <= BPF_END && insn->off == 0;
    case BPF_LD:
        return insn->code == INSN_LOAD_WIDE && insn->src_reg <= BPF_PSEUDO_MAP_FD;
    case BPF_STX:
        return mode == BPF_MEM || (mode == BPF_XADD && insn->imm == 0);
    case BPF_ST:
    case BPF_LDX:
        return mode == BPF_MEM;
    default:
        return false;
    }
}

static uint64_t with_bit(uint64_t mask, int bit, bool set)
{
    return (mask & ~(1ULL << bit)) | (uint64_t)set << bit;
}

/* False if the instruction does arithmetic on such a pointer, or gives one to a helper. */
static bool track(const struct bpf_insn *insn, struct pointers *state)
{
    bool from = state->registers >> insn->src_reg & 1, to = state->registers >> insn->dst_reg & 1;
    int class = BPF_CLASS(insn->code), word = (-insn->off - 1) / 8 % STACK_WORDS;
    bool holds = false;

    if (insn->code == INSN_CALL) {
        bool passed = insn->imm != BPF_FUNC_ktime_get_ns && insn->imm < BPF_FUNC_trace_printk &&
                      state->registers & 1 << BPF_REG_2;

        state->registers &= ~0x3fULL;
        state->registers |= insn->imm == BPF_FUNC_map_lookup_elem;
        return !passed;
    }
    if (class == BPF_ST || class == BPF_STX) {
        if (insn->dst_reg == BPF_REG_10)
            state->words = with_bit(state->words, word, class == BPF_STX && from);
        return true;
    }
    if (class == BPF_JMP)
        return true;
    if (class == BPF_LDX)
        holds = insn->src_reg == BPF_REG_10 && state->words >> word & 1;
    else if (class != BPF_LD && BPF_OP(insn->code) == BPF_MOV)
        holds = BPF_SRC(insn->code) == BPF_X && from;
    else if (class != BPF_LD && (to || (BPF_SRC(insn->code) == BPF_X && from)))
        return false;
    state->registers = with_bit(state->registers, insn->dst_reg, holds);
    return true;
}

/* Tracks the pointers that may be null. False if the instruction uses one. */
static bool track_unchecked(const struct bpf_insn *insn, struct pointers *state)
{
    int class = BPF_CLASS(insn->code), base = class == BPF_LDX ? insn->src_reg : insn->dst_reg;
    bool accesses = class == BPF_LDX || class == BPF_ST || class == BPF_STX;

    if (accesses && state->registers >> base & 1)
        return false;
    /* A check covers that register, and none of its copies. */
    if (class == BPF_JMP && BPF_SRC(insn->code) == BPF_K && insn->imm == 0 &&
        (BPF_OP(insn->code) == BPF_JEQ || BPF_OP(insn->code) == BPF_JNE))
        state->registers = with_bit(state->registers, insn->dst_reg, false);
    track(insn, state);
    return true;
}

static void merge(struct pointers *into, struct pointers state)
{
    into->registers |= state.registers;
    into->words |= state.words;
}

static long first_fault_by(bool (*rule)(const struct bpf_insn *, struct pointers *),
                           const struct bpf_insn *insns, size_t count)
{
    struct pointers *before = calloc(count + 2, sizeof(*before));
    long fault = -1;

    /* Twice, since blocks may be laid out so that a jump goes backwards. */
    for (size_t step = 0; fault < 0 && step < 2 * count; step++) {
        size_t i = step % count;
        const struct bpf_insn *insn = &insns[i];
        struct pointers state = before[i];
        bool jumps = BPF_CLASS(insn->code) == BPF_JMP && BPF_OP(insn->code) < BPF_CALL;
        bool second_half = i && insns[i - 1].code == INSN_LOAD_WIDE;

        if (!second_half && (!has_instruction(insn) || !rule(insn, &state)))
            fault = (long)i;
        if (jumps && i + 1 + insn->off >= count)
            fault = (long)i;
        else if (jumps)
            merge(&before[i + 1 + insn->off], state);
        if (insn->code != (BPF_JMP | BPF_JA) && insn->code != (BPF_JMP | BPF_EXIT))
            merge(&before[i + 1], state);
    }
    free(before);
    return fault;
}

/* The index of an instruction that Linux 4.5 would refuse, or -1. */
static long first_fault(const struct bpf_insn *insns, size_t count)
{
    long fault = first_fault_by(track, insns, count);

    return fault < 0 ? first_fault_by(track_unchecked, insns, count) : fault;
}

static int any_map(void *context, enum map_id map)
{
    (void)context;
    return (int)map;
}

/* The first variant has everything switched on; each operand costs what a USDT argument can. */
static struct specialization variant(int number)
{
    struct specialization site = {.map_fd = any_map};

    for (int i = PARAM_IDS; i < PARAM_HAS_OPERAND; i++)
        site.params[i] = number == 0 ? i != PARAM_TGID : random() % 2;
    site.params[PARAM_STACK_MAP] = site.params[PARAM_STACK_WINDOW] = 0;
    site.params[PARAM_IDS_IN_COOKIE] = 0;
    for (int i = 0; i < OPERAND_COUNT; i++) {
        if (number == 0 || random() % 2)
            site.operands[i] = operand_global(0, 1, sizeof(uint32_t));
    }
    return site;
}

START_TEST(every_variant_keeps_to_linux_4_5)
{
    for (enum program_id id = 0; id < PROGRAM_COUNT; id++) {
        struct prebuilt program;

        ck_assert_int_eq(prebuilt_get(id, &program), 0);
        for (int number = 0; number < VARIANTS; number++) {
            struct specialization site = variant(number);
            struct code code;

            ck_assert_int_eq(specialize(program.insns, program.count, &site, &code), 0);
            long fault = first_fault(code.insns, code.count);
            ck_assert_msg(fault < 0, "%s: instruction %ld", program.name, fault);
            ck_assert_msg(code.count <= MAX_INSTRUCTIONS, "%s: %zu instructions", program.name,
                          code.count);
            free(code.insns);
        }
    }
}

START_TEST(programs_leave_the_operands_their_stack)
{
    for (enum program_id id = 0; id < PROGRAM_COUNT; id++) {
        struct prebuilt program;
        /* These have no operands, and use the scratch word for their own reads. */
        bool owns_scratch = id == PROGRAM_SCRIPT_FIND_THREAD || id == PROGRAM_SCRIPT_READ_FRAMES;

        ck_assert_int_eq(prebuilt_get(id, &program), 0);
        for (const struct bpf_insn *insn = program.insns; insn < program.insns + program.count;
             insn++) {
            if (insn->dst_reg == BPF_REG_10 && insn->off < -PROGRAM_STACK_BYTES &&
                !(owns_scratch && insn->off == OPERAND_SCRATCH_OFFSET))
                ck_abort_msg("%s uses %d bytes of stack", program.name, -insn->off);
        }
    }
}

START_TEST(newer_code_is_found_out)
{
    static const struct bpf_insn newer[] = {
        {.code = BPF_JMP | BPF_JLT | BPF_K},
        {.code = BPF_JMP32 | BPF_JEQ | BPF_K},
        {.code = INSN_CALL, .imm = BPF_FUNC_probe_read_str},
        {.code = INSN_CALL, .imm = BPF_FUNC_get_prandom_u32},
        {.code = INSN_CALL, .src_reg = BPF_PSEUDO_CALL, .imm = 1},
        {.code = BPF_STX | BPF_XADD | BPF_DW, .imm = BPF_FETCH},
        {.code = BPF_ALU64 | BPF_ADD, .dst_reg = BPF_REG_0, .imm = 8},
        {.code = BPF_LDX | BPF_MEM | BPF_DW, .src_reg = BPF_REG_0},
    };

    for (size_t i = 0; i < ARRAY_SIZE(newer); i++) {
        struct bpf_insn insns[] = {{.code = INSN_CALL, .imm = BPF_FUNC_map_lookup_elem},
                                   newer[i],
                                   {.code = BPF_JMP | BPF_EXIT}};

        ck_assert_int_eq(first_fault(insns, ARRAY_SIZE(insns)), 1);
    }
}

SUITE_MAIN("baseline", every_variant_keeps_to_linux_4_5, programs_leave_the_operands_their_stack,
           newer_code_is_found_out)
