/* A flame graph with no script, which a ticket or a wiki can show as an image. */
#pragma once

#include "core/report/profile.h"

int svg_write_flames(const struct profile_view *view, const struct profile_legend *legend,
                     struct buffer *out);
