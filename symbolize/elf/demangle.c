#include "symbolize/elf/demangle.h"

#include <setjmp.h>
#include <stdbool.h>
#include <string.h>

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

enum {
    MAX_READABLE_NAME = 16384
};

struct output {
    char text[MAX_READABLE_NAME];
    size_t length;
    jmp_buf too_long;
};

/* Back references let a short name expand without bound, and a callback cannot return an error. */
static void append(const char *piece, size_t length, void *context)
{
    struct output *output = context;

    if (length >= sizeof(output->text) - output->length)
        longjmp(output->too_long, 1);
    if (length)
        memcpy(output->text + output->length, piece, length);
    output->length += length;
}

/* Nobody types "[abi:cxx11]", and its colon would be taken for the end of LIB. */
static char *drop_abi_tags(char *name)
{
    char *tag, *end;

    while (name && (tag = strstr(name, "[abi:")) && (end = strchr(tag, ']')))
        memmove(tag, end + 1, strlen(end + 1) + 1);
    return name;
}

static bool expand(const char *name, struct output *output)
{
    /* Rust goes first: its older names are valid C++ names too. */
    output->length = 0;
    if (rust_demangle_callback(name, DMGL_NO_OPTS, append, output))
        return true;
    output->length = 0;
    if (!cplus_demangle_v3_callback(name, DMGL_NO_OPTS, append, output))
        return false;
    const char *suffix = strchrnul(name, '.');
    append(suffix, strlen(suffix), output);
    return true;
}

char *demangle(const char *name)
{
    struct output output;

    if (name[0] != '_' || (name[1] != 'Z' && name[1] != 'R'))
        return NULL;
    if (setjmp(output.too_long))
        return NULL;
    return expand(name, &output) ? drop_abi_tags(strndup(output.text, output.length)) : NULL;
}
