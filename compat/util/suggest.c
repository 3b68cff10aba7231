#include "compat/util/suggest.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#define LONGEST_NAME 255
#define MAX_EDITS 3

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Insertions, deletions, substitutions and swaps of neighbours, over three rotating rows. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t rows[3][LONGEST_NAME + 1] = {{0}};

    for (size_t j = 0; j <= b_length; j++)
        rows[0][j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];

        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            row[j] = smaller(smaller(above[j], row[j - 1]) + 1,
                             above[j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                row[j] = smaller(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

const char *suggest_closest(const char *typed, const char *const *names, size_t count)
{
    size_t typed_length = strlen(typed);
    size_t too_far = smaller((typed_length + 2) / 3, MAX_EDITS) + 1;
    const char *best = NULL;

    if (typed_length > LONGEST_NAME)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        size_t length = strnlen(names[i], LONGEST_NAME + 1);

        if (length > LONGEST_NAME || length >= typed_length + too_far ||
            typed_length >= length + too_far)
            continue;

        size_t distance = edit_distance(typed, typed_length, names[i], length);
        if (distance < too_far) {
            too_far = distance;
            best = names[i];
        }
    }
    return best;
}
