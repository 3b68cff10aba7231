/* Pages that need nothing but a browser. Their scripts and style are in core/report/html/. */
#pragma once

#include "core/report/profile.h"

enum html_page {
    HTML_FLAMES,
    HTML_TIMELINE,
};

/* Opens the JSON object that a page's script reads, with the fields that every page has. */
void html_begin_data(struct buffer *data, const struct page_header *header);
/* Closes that object and writes the page around it. */
int html_write_page(enum html_page page, struct buffer *data, struct buffer *out);

int html_write_flames(const struct profile_view *view, const struct profile_legend *legend,
                      struct buffer *out);
