#include "compat/util/text.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compat/util/table.h"

/* Each name is charged its length plus ENTRY_BYTES, for its entry in the table. */
#define MAX_NAME_BYTES (32 << 20)
#define ENTRY_BYTES 128

static const char NO_MEMORY[] = "[no memory]";

static struct table texts;
static uint64_t refused_names;

size_t text_printable_length(const char *bytes, size_t available)
{
    const unsigned char *text = (const unsigned char *)bytes;
    /* Below these a sequence is overlong or, for two bytes, a C1 control. */
    static const uint32_t least[] = {0, 0, 0xa0, 0x800, 0x10000};

    if (text[0] < 0x80)
        return text[0] >= 0x20 && text[0] != 0x7f;
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    if (text[0] < 0xc0 || text[0] > 0xf4 || length > available)
        return 0;

    uint32_t point = text[0] & (0x7f >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (text[i] & 0x3f);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < least[length] || point > 0x10ffff || surrogate ? 0 : length;
}

void text_clean(char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        size_t step = text_printable_length(text + at, length - at);

        if (step)
            at += step;
        else
            text[at++] = '?';
    }
}

/* NULL if the text is new and may not be added. */
static const char *intern(const char *text, size_t length, bool may_add)
{
    char *copy = malloc(length + 1);

    if (!copy)
        return NO_MEMORY;
    memcpy(copy, text, length);
    copy[length] = '\0';
    text_clean(copy, length);
    void *entry =
        may_add ? table_put(&texts, copy, length + 1, 0) : table_get(&texts, copy, length + 1);
    free(copy);
    return entry ? table_key(entry, NULL) : NULL;
}

const char *text_intern(const char *text, size_t length)
{
    return intern(text, length, true) ?: NO_MEMORY;
}

const char *text_intern_name(const char *text, size_t length)
{
    static size_t bytes;
    size_t count = table_count(&texts);
    const char *name = intern(text, length, bytes < MAX_NAME_BYTES);

    if (table_count(&texts) > count)
        bytes += length + ENTRY_BYTES;
    refused_names += !name;
    return name ?: text_format("[too many names]");
}

uint64_t text_refused_names(void)
{
    return refused_names;
}

const char *text_format(const char *format, ...)
{
    va_list args;
    char *text;

    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0)
        return NO_MEMORY;
    const char *interned = text_intern(text, length);
    free(text);
    return interned;
}

#define MAX_WIDE_CHARACTERS 1024

static size_t encode(uint32_t character, char *out)
{
    size_t length = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;

    for (size_t i = length - 1; i > 0; i--, character >>= 6)
        out[i] = (char)(0x80 | (character & 0x3f));
    out[0] = (char)(length == 1 ? character : 0xff00 >> length | (character & 0x1f));
    return length;
}

const char *text_intern_wide(const void *characters, size_t count, size_t width)
{
    char text[MAX_WIDE_CHARACTERS * sizeof(uint32_t)];
    uint32_t high_surrogate = 0;
    size_t size = 0;

    for (size_t i = 0; i < count && i < MAX_WIDE_CHARACTERS && width <= sizeof(uint32_t); i++) {
        uint32_t point = 0;

        memcpy(&point, (const char *)characters + i * width, width);
        if (high_surrogate && point >> 10 == 0xdc00 >> 10)
            point = 0x10000 + ((high_surrogate & 0x3ff) << 10 | (point & 0x3ff));
        high_surrogate = point >> 10 == 0xd800 >> 10 ? point : 0;
        size += high_surrogate ? 0 : encode(point, text + size);
    }
    return text_intern_name(text, size);
}
