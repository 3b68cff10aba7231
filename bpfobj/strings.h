/*
 * Strings from the target, stored once under their hash.
 *
 * They are read in aligned words. Such a read never crosses a page, so a string at the very end of
 * a mapping needs no special case, and no helper newer than 4.5 is needed.
 */
#pragma once

#include "bpfobj/hit.h"

#define EACH_BYTE(value) (0x0101010101010101ULL * (value))

/* The header of a boxed string, as CPython lays it out. */
#define BOX_LENGTH 16
#define BOX_STATE 32
#define BOX_WIDTH_SHIFT 2
#define BOX_IS_ASCII 0x40

enum string_end {
    STRING_ENDED,
    STRING_TOO_LONG,
    STRING_FAULTED,
};

/* The top bit of the lowest zero byte is set, and no bit below it. */
INLINE uint64_t string_zero_bytes(uint64_t word)
{
    return (word - EACH_BYTE(1)) & ~word & EACH_BYTE(0x80);
}

INLINE uint64_t string_lead_mask(const struct string *string)
{
    return (1ULL << (string->skip * 8)) - 1;
}

INLINE enum string_end string_read_terminated(struct string *string, uint64_t address,
                                              uint64_t *hash)
{
    uint64_t word = 0, zeros;

    UNROLL
    for (int i = 0; i < STRING_WORDS; i++) {
        if (helper_read(&word, sizeof(word), address + i * sizeof(word)))
            return STRING_FAULTED;
        if (i == 0)
            word |= string_lead_mask(string);
        string->words[i] = word;
        zeros = string_zero_bytes(word);
        if (zeros)
            goto ended;
        *hash = hash_add(*hash, word);
    }
    return STRING_TOO_LONG;
ended:
    *hash = hash_add(*hash, word & (zeros ^ (zeros - 1)));
    return STRING_ENDED;
}

INLINE enum string_end string_read_counted(struct string *string, uint64_t address, uint64_t *hash)
{
    uint64_t word = 0, end = (uint64_t)string->skip + string->length;

    UNROLL
    for (int i = 0; i < STRING_WORDS; i++) {
        if (helper_read(&word, sizeof(word), address + i * sizeof(word)))
            return STRING_FAULTED;
        if (i == 0)
            word |= string_lead_mask(string);
        string->words[i] = word;
        if (end <= (i + 1) * sizeof(word))
            goto ended;
        *hash = hash_add(*hash, word);
    }
    return STRING_TOO_LONG;
ended:
    *hash = hash_add(*hash, word << (-end % sizeof(word) * 8)) + end;
    return STRING_ENDED;
}

INLINE uint64_t string_store(const struct hit_context *hit, const struct string *string,
                             uint64_t hash)
{
    /* The top bit keeps a hash apart from STRING_ABSENT and the like. */
    uint64_t key = hash | STRING_HASH_BIT;

    if (hit_store(hit, MAP_STRINGS, COUNTER_STRINGS_STORED, &key, string))
        return key;
    hit_count(hit, COUNTER_UNNAMED);
    return STRING_NO_ROOM;
}

/* Finds the characters of a struct boxed_strings object, and says how many bytes they take. */
INLINE uint64_t string_unbox(uint64_t object, struct string *string)
{
    uint64_t state = read_word(object + BOX_STATE), starts = param(PARAM_BOXED_STRINGS);
    uint64_t length = read_word(object + BOX_LENGTH);

    string->width = state >> BOX_WIDTH_SHIFT & 7;
    length *= string->width;
    string->length = length > sizeof(string->words) ? sizeof(string->words) + 1 : length;
    return object + (state & BOX_IS_ASCII ? (uint32_t)starts : starts >> 32);
}

/* The hash of the site's string with this index. */
INLINE uint64_t string_intern(const struct hit_context *hit, const int index)
{
    if (!has_operand(OPERAND_STRING + index))
        return STRING_ABSENT;
    uint64_t pointer = operand(hit->context, OPERAND_STRING + index);
    if (!pointer)
        return operand(hit->context, OPERAND_FAULTS) ? STRING_UNREADABLE : STRING_ABSENT;

    struct string string = {.length = sizeof(string.words)};
    enum string_end end;

    if (param(PARAM_BOXED_STRINGS))
        pointer = string_unbox(pointer, &string);
    else if (has_operand(OPERAND_STRING_LENGTH + index))
        string.length = operand(hit->context, OPERAND_STRING_LENGTH + index);
    if (!string.length)
        return STRING_ABSENT;
    string.skip = pointer % sizeof(uint64_t);

    uint64_t aligned = pointer - string.skip, hash = 1 + string.width;
    if (param(PARAM_BOXED_STRINGS) || has_operand(OPERAND_STRING_LENGTH + index))
        end = string_read_counted(&string, aligned, &hash);
    else
        end = string_read_terminated(&string, aligned, &hash);
    if (end == STRING_FAULTED) {
        hit_count(hit, COUNTER_UNREADABLE);
        return STRING_UNREADABLE;
    }
    if (end == STRING_TOO_LONG)
        hit_count(hit, COUNTER_STRING_TRUNCATED);
    return string_store(hit, &string, hash);
}

/* One of the two words that name a method: a string's hash, or a value that user space will name.
 */
INLINE uint64_t method_name_part(const struct hit_context *hit, const int index)
{
    return param(PARAM_NAMES_LATER) ? operand(hit->context, OPERAND_ARG + index)
                                    : string_intern(hit, index);
}
