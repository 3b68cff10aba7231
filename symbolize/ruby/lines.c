#include "symbolize/ruby/lines.h"

/*
 * Lines are an array with an entry for each position in the code at which the line changes. A
 * succinct bit vector gives a position's rank: how many entries begin at or before it. The first 54
 * ranks are stored as 7-bit numbers. Later positions are a bit each, in blocks that have the rank
 * at their start and, as 9-bit numbers, at the start of each further word.
 */
enum {
    IMMEDIATE_POSITIONS = 54,
    RANKS_IN_WORD = 9,
    BLOCK_POSITIONS = 512
};

struct rank_block {
    uint32_t rank;
    uint64_t word_ranks;
    uint64_t bits[BLOCK_POSITIONS / 64];
};

/* 0 if it cannot be read. */
static uint32_t rank_of(const struct ruby_vm *vm, uint64_t table, uint64_t position)
{
    struct rank_block block;

    if (position < IMMEDIATE_POSITIONS) {
        uint64_t ranks = ruby_word(vm, table + position / RANKS_IN_WORD * sizeof(ranks));

        return ranks >> position % RANKS_IN_WORD * 7 & 0x7f;
    }
    position -= IMMEDIATE_POSITIONS;
    table += IMMEDIATE_POSITIONS / RANKS_IN_WORD * sizeof(uint64_t);
    if (process_read(vm->process, table + position / BLOCK_POSITIONS * sizeof(block), &block,
                     sizeof(block)))
        return 0;

    uint64_t word = position % BLOCK_POSITIONS / 64;
    return block.rank + (word ? block.word_ranks >> (word - 1) * 9 & 0x1ff : 0) +
           __builtin_popcountll(block.bits[word] << (63 - position % 64));
}

uint32_t ruby_line(const struct ruby_vm *vm, uint64_t address, const struct ruby_body *body,
                   uint64_t pc)
{
    const struct ruby_release *release = vm->release;
    /* pc is past the instruction that runs. */
    uint64_t position = (pc - body->iseq_encoded) / sizeof(uint64_t) - 1;
    struct {
        uint64_t entries, positions;
        uint32_t size;
        uint64_t succ_index_table;
    } info;
    int32_t line;

    /* The frame has not begun, or the JIT has had no need to store pc yet. */
    if (position >= body->iseq_size)
        return release->version < 302 ? body->first_lineno >> 1 : body->first_lineno;
    if (process_read(vm->process, address + release->body_insns_info, &info, sizeof(info)))
        return 0;

    uint64_t rank = info.size > 1 ? rank_of(vm, info.succ_index_table, position) : info.size;
    if (!rank || rank > info.size ||
        process_read(vm->process, info.entries + (rank - 1) * release->insn_info_bytes, &line,
                     sizeof(line)))
        return 0;
    return line > 0 ? line : 0;
}
