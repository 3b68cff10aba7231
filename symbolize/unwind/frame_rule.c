/*
 * libunwind sees one entry of one file at a time, at link-time addresses, and never the process.
 *
 * Interpreting an entry takes microseconds, so it is done once for each address, on made-up
 * registers whose high bits say which is which. Memory "holds" its own address, with a flag. What
 * comes out for each of the caller's registers then spells the rule that gave it.
 */
#include "symbolize/unwind/frame_rule.h"

#include <libunwind-x86_64.h>
#include <signal.h>

#include "compat/util/array.h"
#include "symbolize/elf/elf_internal.h"

#define MARK_SHIFT 48
#define MARK_MIDDLE (1ULL << (MARK_SHIFT - 1))
#define MARK_LOADED (1ULL << 62)
/* Where libunwind finds its search table, of one row. No file or stack is there. */
#define TABLE_ADDRESS (1ULL << 61)

/* libunwind exports this for remote unwinders, but declares it in no header. */
extern int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t space, unw_word_t address,
                                              unw_dyn_info_t *table, unw_proc_info_t *info,
                                              int need_unwind_info, void *context);

/* By DWARF's numbers, which are libunwind's too. */
static const enum cpu_register dwarf_registers[] = {
    CPU_AX, CPU_DX,  CPU_CX,  CPU_BX,  CPU_SI,  CPU_DI,  CPU_BP,  CPU_SP, CPU_R8,
    CPU_R9, CPU_R10, CPU_R11, CPU_R12, CPU_R13, CPU_R14, CPU_R15, CPU_IP,
};

enum {
    RULE_IP,
    RULE_SP,
    RULE_BP,
};

static const int followed[FRAME_REGISTERS] = {
    [RULE_IP] = UNW_X86_64_RIP,
    [RULE_SP] = UNW_X86_64_RSP,
    [RULE_BP] = UNW_X86_64_RBP,
    UNW_X86_64_RBX,
    UNW_X86_64_R12,
    UNW_X86_64_R13,
    UNW_X86_64_R14,
    UNW_X86_64_R15,
};

struct run {
    const struct frame_entry *entry;
    const struct stack_copy *copy; /* NULL for made-up registers */
    struct registers registers;
    bool searching;
};

static int find_entry(unw_addr_space_t space, unw_word_t address, unw_proc_info_t *info,
                      int need_unwind_info, void *context)
{
    struct run *run = context;
    unw_dyn_info_t table = {
        .start_ip = address,
        .end_ip = address + 1,
        .format = UNW_INFO_FORMAT_REMOTE_TABLE,
        .u.rti = {.segbase = run->entry->address, .table_len = 1, .table_data = TABLE_ADDRESS},
    };

    run->searching = true;
    int err =
        UNW_OBJ(dwarf_search_unwind_table)(space, address, &table, info, need_unwind_info, context);
    run->searching = false;
    /* Told that there is no entry, libunwind would guess. */
    return err ? -UNW_EINVAL : 0;
}

static void release_entry(unw_addr_space_t space, unw_proc_info_t *info, void *context)
{
    (void)space, (void)info, (void)context;
}

static int find_generated_code(unw_addr_space_t space, unw_word_t *list, void *context)
{
    (void)space, (void)list, (void)context;
    return -UNW_ENOINFO;
}

/* libunwind reads aligned words, which can reach past the end of a segment. */
static bool read_file_word(struct elf_file *file, uint64_t address, unw_word_t *word)
{
    uint8_t bytes[sizeof(*word)] = {0};
    bool any = false;

    if (elf_read(file, address, word, sizeof(*word)))
        return true;
    for (size_t i = 0; i < sizeof(bytes); i++)
        any |= elf_read(file, address + i, &bytes[i], 1);
    memcpy(word, bytes, sizeof(*word));
    return any;
}

static int read_memory(unw_addr_space_t space, unw_word_t address, unw_word_t *word, int write,
                       void *context)
{
    const struct run *run = context;

    (void)space;
    if (write)
        return -UNW_EINVAL;
    if (address == TABLE_ADDRESS) {
        /* The row's code starts as early as can be said, and its entry is at the base. */
        *word = (uint32_t)INT32_MIN;
        return 0;
    }
    if (!run->copy && address >> MARK_SHIFT) {
        *word = address | MARK_LOADED;
        return 0;
    }
    if (run->copy && !run->searching && stack_copy_word(run->copy, address, word))
        return 0;
    /* The search also follows the pointer to a personality routine, which may be anywhere. */
    return read_file_word(run->entry->file, address, word) || run->searching ? 0 : -UNW_EINVAL;
}

static int read_register(unw_addr_space_t space, unw_regnum_t number, unw_word_t *value, int write,
                         void *context)
{
    const struct run *run = context;

    (void)space;
    if (write || (size_t)number >= ARRAY_SIZE(dwarf_registers))
        return -UNW_EBADREG;
    *value = run->registers.value[dwarf_registers[number]];
    return 0;
}

static int read_float(unw_addr_space_t space, unw_regnum_t number, unw_fpreg_t *value, int write,
                      void *context)
{
    (void)space, (void)number, (void)value, (void)write, (void)context;
    return -UNW_EBADREG;
}

static enum frame_step step(struct run *run, uint64_t address, unw_cursor_t *cursor)
{
    static unw_accessors_t accessors = {
        .find_proc_info = find_entry,
        .put_unwind_info = release_entry,
        .get_dyn_info_list_addr = find_generated_code,
        .access_mem = read_memory,
        .access_reg = read_register,
        .access_fpreg = read_float,
    };
    static unw_addr_space_t space;

    if (!space) {
        space = unw_create_addr_space(&accessors, 0);
        if (!space)
            return STEP_FAILED;
        /* Its cache goes by address, and all files share the same ones here. */
        unw_set_caching_policy(space, UNW_CACHE_NONE);
    }
    run->registers.value[CPU_IP] = address;
    if (unw_init_remote(cursor, space, run))
        return STEP_FAILED;
    int result = unw_step(cursor);
    return result < 0 ? STEP_FAILED : result ? STEP_TO_CALLER : STEP_OUTERMOST;
}

static struct register_rule decode_mark(uint64_t value)
{
    uint64_t base = ((value & ~MARK_LOADED) >> MARK_SHIFT) - 1;
    int64_t offset = (int64_t)(value % (1ULL << MARK_SHIFT) - MARK_MIDDLE);

    if (base >= CPU_REGISTER_COUNT || offset != (int32_t)offset)
        return (struct register_rule){0};
    return (struct register_rule){(int32_t)offset, base, true, value & MARK_LOADED};
}

enum frame_step frame_rule_learn(const struct frame_entry *entry, uint64_t address,
                                 struct frame_rule *rule)
{
    struct run run = {.entry = entry};
    unw_cursor_t cursor;
    unw_word_t value;

    for (uint64_t i = 0; i < CPU_REGISTER_COUNT; i++)
        run.registers.value[i] = (i + 1) << MARK_SHIFT | MARK_MIDDLE;
    enum frame_step result = step(&run, address, &cursor);
    if (result != STEP_TO_CALLER)
        return result;
    for (size_t i = 0; i < FRAME_REGISTERS; i++)
        rule->registers[i] = decode_mark(unw_get_reg(&cursor, followed[i], &value) ? 0 : value);
    rule->may_jump_to_handler =
        !unw_get_reg(&cursor, UNW_X86_64_RAX, &value) && decode_mark(value).loaded;
    return rule->registers[RULE_IP].known && rule->registers[RULE_SP].known ? result : STEP_FAILED;
}

enum frame_step frame_step_slowly(const struct frame_entry *entry, uint64_t address,
                                  const struct stack_copy *copy, struct registers *frame)
{
    struct run run = {.entry = entry, .copy = copy, .registers = *frame};
    unw_cursor_t cursor;
    unw_word_t value;
    enum frame_step result = step(&run, address, &cursor);

    for (size_t i = 0; result == STEP_TO_CALLER && i < FRAME_REGISTERS; i++)
        if (!unw_get_reg(&cursor, followed[i], &value))
            frame->value[dwarf_registers[followed[i]]] = value;
    return result;
}

struct frame_rule frame_rule_of_size(uint32_t size, bool saves_frame_pointer)
{
    return (struct frame_rule){
        .registers[RULE_IP] = {(int32_t)size, CPU_SP, true, true},
        .registers[RULE_SP] = {(int32_t)(size + 8), CPU_SP, true, false},
        .registers[RULE_BP] = {(int32_t)(size - 8), CPU_SP, saves_frame_pointer, true},
    };
}

struct frame_rule frame_rule_of_frame_pointer(void)
{
    return (struct frame_rule){
        .registers[RULE_IP] = {8, CPU_BP, true, true},
        .registers[RULE_SP] = {16, CPU_BP, true, false},
        .registers[RULE_BP] = {0, CPU_BP, true, true},
    };
}

enum frame_step frame_rule_apply(const struct frame_rule *rule, const struct stack_copy *copy,
                                 struct registers *frame)
{
    uint64_t values[FRAME_REGISTERS];

    for (size_t i = 0; i < FRAME_REGISTERS; i++) {
        const struct register_rule *part = &rule->registers[i];
        uint64_t place = frame->value[part->base] + part->offset;

        values[i] = place;
        if (part->known && (!part->loaded || stack_copy_word(copy, place, &values[i])))
            continue;
        if (i == RULE_IP)
            return STEP_FAILED;
        /* In an epilogue, a slot below the stack pointer has been popped into its register. */
        values[i] = frame->value[dwarf_registers[followed[i]]];
    }
    for (size_t i = 0; i < FRAME_REGISTERS; i++)
        frame->value[dwarf_registers[followed[i]]] = values[i];
    return STEP_TO_CALLER;
}

enum frame_step frame_leave_signal(const struct stack_copy *copy, struct registers *frame)
{
    /* In the order of struct sigcontext. */
    static const enum cpu_register saved[] = {
        CPU_R8, CPU_R9, CPU_R10, CPU_R11, CPU_R12, CPU_R13, CPU_R14, CPU_R15, CPU_DI,
        CPU_SI, CPU_BP, CPU_BX,  CPU_DX,  CPU_AX,  CPU_CX,  CPU_SP,  CPU_IP,
    };
    uint64_t context = frame->value[CPU_SP] + offsetof(ucontext_t, uc_mcontext), word;

    for (size_t i = 0; i < ARRAY_SIZE(saved); i++) {
        if (!stack_copy_word(copy, context + i * sizeof(word), &word))
            return STEP_FAILED;
        frame->value[saved[i]] = word;
    }
    return STEP_TO_CALLER;
}
