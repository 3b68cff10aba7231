/* The argument text of a USDT note, such as "-4@%edi 8@16(%rsp,%rax,8) 8@total+8(%rip)". */
#pragma once

#include <stddef.h>

#include "probes/plan/operand.h"

/* Where the note's site is, and how to find the symbols that its arguments name. */
struct usdt_scope {
    uint64_t site;
    bool (*find_symbol)(void *context, const char *name, uint64_t *address);
    void *context;
};

/*
 * Sets all capacity operands, and returns how many arguments the text has. An argument that a probe
 * cannot read (a vector register, thread-local storage, a stripped symbol, nonsense) is left absent
 * and does not disturb its neighbours.
 */
size_t usdt_args_parse(const char *text, const struct usdt_scope *scope, struct operand *args,
                       size_t capacity);
