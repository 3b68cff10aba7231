#include "core/report/html.h"

#include <stdlib.h>

#include "core/report/json.h"
#include "core/report/paths.h"

#define EMBED_TEXT(name, path)                                                                     \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection");        \
    extern const char name[] /* NOLINT(bugprone-macro-parentheses): a declarator */

EMBED_TEXT(html_head, "core/report/html/head.html");
EMBED_TEXT(html_common_script, "core/report/html/common.js");
EMBED_TEXT(html_flames_body, "core/report/html/flames.html");
EMBED_TEXT(html_flames_script, "core/report/html/flames.js");
EMBED_TEXT(html_timeline_body, "core/report/html/timeline.html");
EMBED_TEXT(html_timeline_script, "core/report/html/timeline.js");

void html_begin_data(struct buffer *data, const struct page_header *header)
{
    const char *notes = header->notes;

    json_open_object(data, NULL);
    json_text(data, "title", header->title);
    json_text(data, "program", header->program);
    json_text(data, "command_line", header->command_line);
    json_text(data, "host", header->host);
    json_text(data, "own_command", header->own_command);
    json_text(data, "quality", header->quality);
    json_uint(data, "wall_ns", header->start_wall_ns);
    json_uint(data, "elapsed_ns", header->elapsed_ns);
    json_open_array(data, "notes");
    while (*notes) {
        char *line = strndup(notes, strcspn(notes, "\n"));

        data->failed |= !line;
        json_text(data, NULL, line);
        free(line);
        notes += strcspn(notes, "\n");
        notes += *notes == '\n';
    }
    json_close_array(data);
}

/* These occur only inside JSON strings, where an escape means the same and cannot be markup. */
static void add_escaped(const char *json, struct buffer *out)
{
    while (*json) {
        size_t plain = strcspn(json, "<>&");

        buffer_add(out, json, plain);
        json += plain;
        if (*json)
            buffer_printf(out, "\\u%04x", *json++);
    }
}

int html_write_page(enum html_page page, struct buffer *data, struct buffer *out)
{
    bool flames = page == HTML_FLAMES;

    json_close_object(data);
    buffer_printf(out, "%s%s<script id=\"data\" type=\"application/json\">", html_head,
                  flames ? html_flames_body : html_timeline_body);
    add_escaped(buffer_text(data), out);
    buffer_printf(out, "</script>\n<script>\n%s\n%s</script>\n</body>\n</html>\n",
                  html_common_script, flames ? html_flames_script : html_timeline_script);
    return data->failed || out->failed ? error_no_memory() : 0;
}

static size_t name_number(struct table *names, const char *name, struct buffer *data)
{
    size_t count = table_count(names);
    size_t *number = table_put(names, &name, sizeof(name), sizeof(*number));

    data->failed |= !number;
    if (table_count(names) > count && number)
        *number = count;
    return number ? *number : 0;
}

/*
 * The stacks are sorted by path, so each is written as: how many levels it shares with the one
 * before, how many it adds, their names' numbers, its two values, and their two errors.
 */
static void add_stacks(const struct profile_row **rows, size_t count, struct buffer *data)
{
    struct table names = {0};

    json_open_array(data, "stacks");
    for (size_t i = 0; i < count; i++) {
        size_t level = i ? path_shared_levels(rows[i - 1], rows[i]) : 0;

        json_uint(data, NULL, level);
        json_uint(data, NULL, path_last_level(rows[i]) + 1 - level);
        for (; level <= path_last_level(rows[i]); level++)
            json_uint(data, NULL, name_number(&names, path_name(rows[i], level), data));
        for (int value = 0; value < PROFILE_VALUES; value++)
            json_uint(data, NULL, profile_row_value(rows[i], value));
        for (int value = 0; value < PROFILE_VALUES; value++)
            json_uint(data, NULL, profile_row_error(rows[i], value));
    }
    json_close_array(data);
    json_open_array(data, "names");
    for (const void *name = table_first(&names); name; name = table_next(name))
        json_text(data, NULL, *(const char *const *)table_key(name, NULL));
    json_close_array(data);
    table_clear(&names);
}

int html_write_flames(const struct profile_view *view, const struct profile_legend *legend,
                      struct buffer *out)
{
    const struct profile_row **rows = paths_sort(view);
    struct buffer data = {0};

    if (!rows)
        return error_no_memory();
    html_begin_data(&data, &legend->header);
    json_texts(&data, "types", legend->types, PROFILE_VALUES);
    json_texts(&data, "units", legend->units, PROFILE_VALUES);
    json_text(&data, "plumbing", legend->plumbing);
    json_uint(&data, "shown", legend->shown);
    add_stacks(rows, view->count, &data);

    int err = html_write_page(HTML_FLAMES, &data, out);
    buffer_free(&data);
    free(rows);
    return err;
}
