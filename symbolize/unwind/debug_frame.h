/*
 * Code built with -g -fno-asynchronous-unwind-tables has its call-frame information in .debug_frame
 * alone. That differs from .eh_frame only in its entries' headers, so it is converted.
 */
#pragma once

#include "symbolize/elf/elf_file.h"

/*
 * An image whose .eh_frame says what the .debug_frame of this file, or of its debug file, says.
 * NULL if there is none. It belongs to the file.
 */
struct elf_file *debug_frame_image(struct elf_file *file);
