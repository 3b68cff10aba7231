#include "symbolize/elf/demangle.h"

#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

enum {
    MAX_READABLE_NAME = 16384,
    MAX_CODE_POINT = 0x10ffff,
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

static void append_utf8(uint32_t code, struct output *output)
{
    static const uint8_t marks[] = {0x00, 0xc0, 0xe0, 0xf0};
    size_t last = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    char bytes[sizeof(marks)];

    for (size_t i = last; i > 0; i--, code >>= 6)
        bytes[i] = (char)(0x80 | (code & 0x3f));
    bytes[0] = (char)(marks[last] | code);
    append(bytes, last + 1, output);
}

/* The character for what stands between two dollar signs in a legacy Rust name, or 0. */
static uint32_t rust_escape(const char *text, size_t length)
{
    static const char *const named[] = {"@SP", "*BP", "&RF", "<LT", ">GT", "(LP", ")RP", ",C"};
    char *end;

    for (size_t i = 0; i < ARRAY_SIZE(named); i++) {
        if (strlen(named[i] + 1) == length && memcmp(named[i] + 1, text, length) == 0)
            return named[i][0];
    }

    unsigned long code = text[0] == 'u' ? strtoul(text + 1, &end, 16) : 0;
    return code && code <= MAX_CODE_POINT && end == text + length ? code : 0;
}

/* At the first escape that is not ASCII, libiberty passes on the rest of an identifier as it is. */
static void append_rust(const char *piece, size_t length, void *output)
{
    if (!length || piece[0] != '$') {
        append(piece, length, output);
        return;
    }
    for (const char *at = piece, *end = piece + length; at < end;) {
        const char *close = *at == '$' ? memchr(at + 1, '$', end - at - 1) : NULL;
        uint32_t code = close ? rust_escape(at + 1, close - at - 1) : 0;

        if (code) {
            append_utf8(code, output);
            at = close + 1;
        } else if (end - at >= 2 && memcmp(at, "..", 2) == 0) {
            append("::", 2, output);
            at += 2;
        } else {
            append(at++, 1, output);
        }
    }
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
    if (rust_demangle_callback(name, DMGL_NO_OPTS, append_rust, output))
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

/* Returns the position after the bracket that closes the one which is open at text. */
static const char *skip_to_close(const char *text)
{
    for (int depth = 1; *text && depth; text++)
        depth +=
            (*text == '<' || *text == '[') - (*text == ']' || (*text == '>' && text[-1] != '-'));
    return text;
}

/* The length of a C++ operator's name such as "operator<<", whose brackets enclose nothing. */
static size_t operator_length(const char *text)
{
    size_t word = strlen("operator");

    return strncmp(text, "operator", word) ? 0 : word + strspn(text + word, "<>=-[]");
}

char *demangle_source_name(const char *name)
{
    char *source = strpbrk(name, "<[") ? malloc(strlen(name) + 1) : NULL, *out = source;
    bool in_self_type = name[0] == '<'; /* Rust's <TYPE>::method or <TYPE as TRAIT>::method */

    if (!source)
        return NULL;
    for (const char *at = name + in_self_type; *at;) {
        size_t kept = operator_length(at);

        if (kept) {
            out = mempcpy(out, at, kept);
            at += kept + (at[kept] == ' ' && at[kept + 1] == '<');
        } else if (in_self_type && (*at == '>' || strncmp(at, " as ", strlen(" as ")) == 0)) {
            at = skip_to_close(at);
            in_self_type = false;
        } else if (*at == '<' || *at == '[') {
            at = skip_to_close(at + 1);
        } else if (strncmp(at, "::<", strlen("::<")) == 0) {
            at += strlen("::");
        } else {
            *out++ = *at++;
        }
    }
    *out = '\0';
    return source;
}
