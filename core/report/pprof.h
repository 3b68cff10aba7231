/* A profile as `go tool pprof` reads it: a gzipped protocol buffer. */
#pragma once

#include "core/report/profile.h"

/* It holds names and no addresses, so profiles of different hosts and builds merge. */
int pprof_write(const struct profile_view *view, const struct profile_legend *legend,
                struct buffer *out);
