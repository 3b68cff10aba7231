/* A read-only view of a file that its owner may truncate or rewrite at any time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/*
 * Pages that the file loses read as zeros instead of raising SIGBUS. A page of zeros follows the
 * last one, so any string in the view ends. NULL, with errno set, on failure.
 */
const uint8_t *mapped_file_open(int fd, size_t size);
void mapped_file_close(const uint8_t *bytes);
