/* The kernel's own version, which is often not the one in its name. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* As the kernel packs it since 4.9.256 and 4.14.222: a sublevel stops at 255. */
static inline uint32_t kernel_code(uint32_t major, uint32_t minor, uint32_t sublevel)
{
    return (major << 16) + (minor << 8) + (sublevel > 255 ? 255 : sublevel);
}

/* The code in the note of a vDSO image, or 0. */
uint32_t kernel_code_from_vdso(const void *image, size_t size);

/*
 * The code that uname's release and version imply, or 0. signature is the text of Ubuntu's
 * /proc/version_signature, or NULL.
 */
uint32_t kernel_code_from_names(const char *release, const char *version, const char *signature);
