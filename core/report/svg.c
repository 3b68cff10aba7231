#include "core/report/svg.h"

#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "core/report/paths.h"

/* In pixels. */
enum {
    WIDTH = 1200,
    MARGIN = 10,
    ROW = 17,
};

#define LETTER 7.25
#define NARROWEST 0.5

struct picture {
    const struct profile_legend *legend;
    struct buffer body;
    double total;
    int top, bottom;
};

/* As much as fits the width. XML has no way to write U+FFFE or U+FFFF. */
static void add_text(struct buffer *out, const char *text, double width)
{
    size_t room = (size_t)(width / LETTER), left = strlen(text);

    for (size_t count = 1, step; left; count++, text += step, left -= step) {
        step = text_printable_length(text, left) ?: 1;
        if (count == room && step < left) {
            buffer_add_text(out, "…");
            break;
        }
        if (strchr("<>&", *text))
            buffer_printf(out, "&#%d;", *text);
        else if (!text_printable_length(text, left) ||
                 (step == 3 && !memcmp(text, "\xef\xbf", 2) && (uint8_t)text[2] >= 0xbe))
            buffer_add_text(out, "?");
        else
            buffer_add(out, text, step);
    }
}

static void add_line(struct picture *picture, const char *style, const char *text)
{
    picture->top += ROW;
    buffer_printf(&picture->body, "<text x=\"%d\" y=\"%d\"%s>", MARGIN, picture->top, style);
    add_text(&picture->body, text, WIDTH - 2 * MARGIN);
    buffer_add_text(&picture->body, "</text>\n");
}

static void add_header(struct picture *picture, const struct page_header *header)
{
    time_t start = (time_t)(header->start_wall_ns / NS_PER_SECOND);
    char when[32];

    strftime(when, sizeof(when), "%F %T", gmtime(&start));
    add_line(picture, " font-weight=\"bold\"", header->title);
    if (header->program)
        add_line(picture, "", text_format("%s: %s", header->program, header->command_line));
    add_line(picture, "",
             text_format("On %s, for %.1f s from %s UTC: %s", header->host,
                         (double)header->elapsed_ns / NS_PER_SECOND, when, header->own_command));
    add_line(picture, "", text_format("The numbers are %s. Callers are on top.", header->quality));
    for (const char *line = header->notes; *line; line += *line == '\n') {
        add_line(picture, "", text_intern(line, strcspn(line, "\n")));
        line += strcspn(line, "\n");
    }
    picture->bottom = picture->top += MARGIN;
}

static void add_box(struct picture *picture, const char *name, double before, double value,
                    size_t level)
{
    const struct profile_legend *legend = picture->legend;
    struct buffer *out = &picture->body;
    double scale = (WIDTH - 2 * MARGIN) / picture->total, x = MARGIN + before * scale,
           width = value * scale;
    int y = picture->top + (int)level * ROW;
    uint32_t hash = 0;

    for (const char *at = name; *at; at++)
        hash = (hash + (uint8_t)*at) * 2654435761U;
    picture->bottom = MAX(picture->bottom, y + ROW);
    buffer_add_text(out, "<g><title>");
    add_text(out, name, 0);
    buffer_printf(out,
                  " (%.0f %s, %.2f%%)</title><rect x=\"%.1f\" y=\"%d\" width=\"%.1f\" "
                  "height=\"%d\" fill=\"#ff%02x%02x\"/>",
                  value,
                  legend->shown == PROFILE_COUNT ? legend->types[PROFILE_COUNT]
                                                 : legend->units[PROFILE_WEIGHT],
                  100 * value / picture->total, x, y, width - (width > 3), ROW - 1,
                  130 + (hash >> 8) % 90, 80 + (hash >> 20) % 30);
    if (width > 4 * LETTER) {
        buffer_printf(out, "<text x=\"%.1f\" y=\"%d\">", x + 3, y + ROW - 5);
        add_text(out, name, width - 6);
        buffer_add_text(out, "</text>");
    }
    buffer_add_text(out, "</g>\n");
}

/* The rows share their paths above this level. */
static void add_level(struct picture *picture, const struct profile_row **rows, size_t count,
                      size_t level, double before)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        const char *name =
            level <= path_last_level(rows[first]) ? path_name(rows[first], level) : NULL;
        double value = 0;

        do
            value += rows[end++]->values[picture->legend->shown];
        while (name && end < count && level <= path_last_level(rows[end]) &&
               path_name(rows[end], level) == name);
        if (name && value / picture->total * WIDTH >= NARROWEST) {
            add_box(picture, name, before, value, level);
            add_level(picture, rows + first, end - first, level + 1, before);
        }
        before += value;
    }
}

int svg_write_flames(const struct profile_view *view, const struct profile_legend *legend,
                     struct buffer *out)
{
    const struct profile_row **rows = paths_sort(view);
    struct picture picture = {.legend = legend};

    if (!rows)
        return error_no_memory();
    for (size_t i = 0; i < view->count; i++)
        picture.total += rows[i]->values[legend->shown];
    add_header(&picture, &legend->header);
    add_level(&picture, rows, view->count, 0, 0);
    buffer_printf(out,
                  "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" viewBox=\"0 0 %d %d\" "
                  "font-family=\"monospace\" font-size=\"12\">\n"
                  "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n%s</svg>\n",
                  WIDTH, WIDTH, picture.bottom + MARGIN, buffer_text(&picture.body));

    int err = picture.body.failed || out->failed ? error_no_memory() : 0;
    buffer_free(&picture.body);
    free(rows);
    return err;
}
