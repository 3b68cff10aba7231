/*
 * Strings from the target, stored once under their hash.
 *
 * They are read in aligned words. Such a read never crosses a page, so a string at the very end of
 * a mapping needs no special case, and no helper newer than 4.5 is needed.
 */
#pragma once

#include "bpfobj/hit.h"

#define EACH_BYTE(value) (0x0101010101010101ULL * (value))

enum text_end {
    TEXT_ENDED,
    TEXT_TOO_LONG,
    TEXT_FAULTED,
};

/* The top bit of the lowest zero byte is set, and no bit below it. */
INLINE uint64_t text_zero_bytes(uint64_t word)
{
    return (word - EACH_BYTE(1)) & ~word & EACH_BYTE(0x80);
}

INLINE uint64_t text_lead_mask(const struct text *text)
{
    return (1ULL << (text->skip * 8)) - 1;
}

INLINE enum text_end text_read_terminated(struct text *text, uint64_t address, uint64_t *hash)
{
    uint64_t word = 0, zeros;

    UNROLL
    for (int i = 0; i < TEXT_WORDS; i++) {
        if (helper_read(&word, sizeof(word), address + i * sizeof(word)))
            return TEXT_FAULTED;
        if (i == 0)
            word |= text_lead_mask(text);
        text->words[i] = word;
        zeros = text_zero_bytes(word);
        if (zeros)
            goto ended;
        *hash = hash_add(*hash, word);
    }
    return TEXT_TOO_LONG;
ended:
    *hash = hash_add(*hash, word & (zeros ^ (zeros - 1)));
    return TEXT_ENDED;
}

INLINE enum text_end text_read_counted(struct text *text, uint64_t address, uint64_t *hash)
{
    uint64_t word = 0, end = (uint64_t)text->skip + text->length;

    UNROLL
    for (int i = 0; i < TEXT_WORDS; i++) {
        if (helper_read(&word, sizeof(word), address + i * sizeof(word)))
            return TEXT_FAULTED;
        if (i == 0)
            word |= text_lead_mask(text);
        text->words[i] = word;
        if (end <= (i + 1) * sizeof(word))
            goto ended;
        *hash = hash_add(*hash, word);
    }
    return TEXT_TOO_LONG;
ended:
    *hash = hash_add(*hash, word << (-end % sizeof(word) * 8)) + end;
    return TEXT_ENDED;
}

INLINE uint64_t text_store(const struct hit *hit, const struct text *text, uint64_t hash)
{
    /* The top bit keeps a hash apart from TEXT_ABSENT and the like. */
    uint64_t key = hash | 1ULL << 63;

    if (map_lookup(MAP_TEXTS, &key))
        return key;
    map_insert(MAP_TEXTS, &key, text);
    if (map_lookup(MAP_TEXTS, &key))
        return key;
    hit_count(hit, COUNTER_UNNAMED);
    return TEXT_NO_ROOM;
}

/* The hash of the site's text with this index. */
INLINE uint64_t text_intern(const struct hit *hit, const int index)
{
    if (!has_operand(OPERAND_TEXT + index))
        return TEXT_ABSENT;
    uint64_t pointer = operand(hit->context, OPERAND_TEXT + index);
    if (!pointer)
        return operand(hit->context, OPERAND_FAULTS) ? TEXT_UNREADABLE : TEXT_ABSENT;

    struct text text = {.skip = pointer % sizeof(uint64_t), .length = sizeof(text.words)};
    uint64_t aligned = pointer - text.skip, hash = 1;
    enum text_end end;

    if (has_operand(OPERAND_TEXT_LENGTH + index)) {
        text.length = operand(hit->context, OPERAND_TEXT_LENGTH + index);
        if (!text.length)
            return TEXT_ABSENT;
        end = text_read_counted(&text, aligned, &hash);
    } else {
        end = text_read_terminated(&text, aligned, &hash);
    }
    if (end == TEXT_FAULTED) {
        hit_count(hit, COUNTER_UNREADABLE);
        return TEXT_UNREADABLE;
    }
    if (end == TEXT_TOO_LONG)
        hit_count(hit, COUNTER_TEXT_CUT);
    return text_store(hit, &text, hash);
}
