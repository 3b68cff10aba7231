/*
 * An index of a script's source text. V8 knows a place only by its offset in that text: it counts
 * the lines when they are first asked for, and does not record which class a method belongs to.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts zeroed. */
struct source_index {
    uint32_t *line_ends;
    size_t line_count;
    /* From each start to the next, the innermost braces are the body of this class, or of none. */
    struct source_range {
        uint32_t start;
        const char *class_name;
    } * ranges;
    size_t range_count;
};

/* False without memory. */
bool source_index_build(struct source_index *index, const uint16_t *text, size_t length);
void source_index_clear(struct source_index *index);

/* Counts from 1. */
uint32_t source_line(const struct source_index *index, uint32_t offset);
/* The class whose member starts here: interned, or NULL. */
const char *source_class(const struct source_index *index, uint32_t offset);
