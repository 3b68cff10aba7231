/* Whether PHP may still move its code to huge pages, as opcache.huge_code_pages has it do. */
#pragma once

#include "probes/runtime/common/runtime.h"

enum code_motion php_code_motion(const struct tracee *tracee);
