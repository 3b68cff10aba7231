/* Go's pclntab as a source of names and unwinding rules. */
#pragma once

#include "symbolize/elf/code_tables.h"

extern const struct code_tables go_code_tables;
