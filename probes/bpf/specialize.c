#include "probes/bpf/specialize.h"

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "probes/bpf/operand_code.h"

#define INSN_JUMP (BPF_JMP | BPF_JA)
#define INSN_EXIT (BPF_JMP | BPF_EXIT)

struct step {
    struct bpf_insn insn;
    bool is_target, reached;
    size_t new_index;
};

static size_t width(const struct bpf_insn *insn)
{
    return insn->code == INSN_LOAD_WIDE ? 2 : 1;
}

static bool is_jump(const struct bpf_insn *insn)
{
    return BPF_CLASS(insn->code) == BPF_JMP && insn->code != INSN_CALL && insn->code != INSN_EXIT;
}

/* The parameter that this instruction loads, or -1. */
static int param_at(const struct step *step)
{
    bool marked = step[0].insn.code == INSN_LOAD_WIDE && step[1].insn.imm == PARAM_MARK;

    return marked ? step[0].insn.imm : -1;
}

static uint64_t param_value(const struct specialization *site, int param)
{
    return param >= PARAM_HAS_OPERAND ? site->operands[param - PARAM_HAS_OPERAND].present
                                      : site->params[param];
}

/* Where a block compares a parameter for equality, the jump becomes unconditional or goes nowhere.
 */
static void fold_branches(struct step *steps, size_t count, const struct specialization *site)
{
    uint64_t values[MAX_BPF_REG] = {0};
    unsigned known = 0;

    for (size_t i = 0; i < count; i += width(&steps[i].insn)) {
        struct bpf_insn *insn = &steps[i].insn;
        bool if_equal = insn->code == (BPF_JMP | BPF_JEQ | BPF_K);
        bool if_different = insn->code == (BPF_JMP | BPF_JNE | BPF_K);
        int param = param_at(&steps[i]);

        if (steps[i].is_target || insn->code == INSN_CALL)
            known = 0;
        if (param >= MAP_COUNT) {
            known |= 1U << insn->dst_reg;
            values[insn->dst_reg] = param_value(site, param);
        } else if ((if_equal || if_different) && known & 1U << insn->dst_reg) {
            bool taken = (values[insn->dst_reg] == (uint64_t)(int64_t)insn->imm) == if_equal;

            *insn = (struct bpf_insn){.code = INSN_JUMP, .off = taken ? insn->off : 0};
        } else if (!is_jump(insn)) {
            known &= ~(1U << insn->dst_reg);
        }
    }
}

/* The compiler may lay blocks out so that a jump goes backwards, hence more than one pass. */
static void mark_reached(struct step *steps, size_t count)
{
    steps[0].reached = true;
    for (bool again = true; again;) {
        again = false;
        for (size_t i = 0; i < count; i += width(&steps[i].insn)) {
            const struct bpf_insn *insn = &steps[i].insn;

            if (!steps[i].reached)
                continue;
            if (is_jump(insn)) {
                struct step *target = &steps[i + 1 + insn->off];

                again |= insn->off < 0 && !target->reached;
                target->reached = true;
            }
            if (insn->code != INSN_JUMP && insn->code != INSN_EXIT)
                steps[i + width(insn)].reached = true;
        }
    }
}

static int write_param(const struct step *step, const struct specialization *site,
                       struct bpf_insn *out)
{
    int param = param_at(step);
    uint64_t value;

    out[0] = step[0].insn;
    out[1] = step[1].insn;
    if (param < 0)
        return 2;
    if (param < MAP_COUNT) {
        int fd = site->map_fd(site->context, param);

        if (fd < 0)
            return fd;
        out[0].src_reg = BPF_PSEUDO_MAP_FD;
        value = fd;
    } else {
        value = param_value(site, param);
    }
    out[0].imm = (int32_t)value;
    out[1].imm = (int32_t)(value >> 32);
    return 2;
}

/* Returns how many instructions stand for this one. */
static int write_step(const struct step *step, const struct specialization *site,
                      struct bpf_insn *out)
{
    const struct bpf_insn *insn = &step->insn;

    if (insn->code == INSN_LOAD_WIDE)
        return write_param(step, site, out);
    if (insn->code == INSN_JUMP && insn->off == 0)
        return 0;
    if (insn->code == INSN_CALL && insn->imm == OPERAND_CALL_BASE + OPERAND_FAULTS)
        return (int)operand_faults_code(out);
    if (insn->code == INSN_CALL && insn->imm >= OPERAND_CALL_BASE)
        return (int)operand_code(&site->operands[insn->imm - OPERAND_CALL_BASE], out);
    *out = *insn;
    return 1;
}

static int write_steps(struct step *steps, size_t count, const struct specialization *site,
                       struct code *result)
{
    size_t capacity = count + OPERAND_MAX_INSTRUCTIONS;

    for (size_t i = 0; i < count; i++)
        capacity += steps[i].insn.code == INSN_CALL && steps[i].insn.imm >= OPERAND_CALL_BASE
                        ? OPERAND_MAX_INSTRUCTIONS
                        : 0;
    result->insns = malloc(capacity * sizeof(*result->insns));
    if (!result->insns)
        return error_no_memory();

    result->count = operand_prologue(result->insns);
    for (size_t i = 0; i < count; i += width(&steps[i].insn)) {
        steps[i].new_index = result->count;
        if (!steps[i].reached)
            continue;
        int written = write_step(&steps[i], site, &result->insns[result->count]);
        if (written < 0)
            return written;
        result->count += written;
    }
    return 0;
}

static void retarget(const struct step *steps, size_t count, const struct specialization *site,
                     struct code *result)
{
    for (size_t i = 0; i < count; i += width(&steps[i].insn)) {
        const struct step *step = &steps[i];

        if (step->reached && is_jump(&step->insn) && step->insn.off != 0)
            result->insns[step->new_index].off =
                (int16_t)(steps[i + 1 + step->insn.off].new_index - step->new_index - 1);
    }
    for (size_t i = 0; site->read_user && i < result->count; i++) {
        struct bpf_insn *insn = &result->insns[i];

        if (insn->code == INSN_CALL && insn->imm == BPF_FUNC_probe_read)
            insn->imm = BPF_FUNC_probe_read_user;
    }
}

int specialize(const struct bpf_insn *insns, size_t count, const struct specialization *site,
               struct code *result)
{
    /* One more, for what follows the last instruction. */
    struct step *steps = calloc(count + 1, sizeof(*steps));

    *result = (struct code){0};
    if (!steps)
        return error_no_memory();
    for (size_t i = 0; i < count; i++) {
        steps[i].insn = insns[i];
        if (is_jump(&insns[i]))
            steps[i + 1 + insns[i].off].is_target = true;
    }
    fold_branches(steps, count, site);
    mark_reached(steps, count);

    int err = write_steps(steps, count, site, result);
    if (err) {
        free(result->insns);
        *result = (struct code){0};
    } else {
        retarget(steps, count, site, result);
    }
    free(steps);
    return err;
}
