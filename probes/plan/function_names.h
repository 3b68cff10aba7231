/* From what the user typed to the functions that are meant. */
#pragma once

#include "compat/util/table.h"
#include "probes/plan/linkage.h"

/* Each function takes a few descriptors and BPF programs, and tens of milliseconds to detach. */
#define FUNCTION_MAX_MATCHES 2000

struct function {
    struct code_address at;  /* unused for a kernel function */
    const char *kernel_name; /* or NULL */
    const char *label;       /* interned */
    const char *spec;        /* what the user typed */
    bool by_glob;            /* it may be left out if it cannot be traced */
};

/* Each function once, in the order found. A zeroed list is empty. */
struct function_list {
    struct function *items;
    size_t count;
    struct table seen;
};

int function_list_add(struct function_list *list, const struct function *function);
void function_list_clear(struct function_list *list);

/*
 * The colon that ends LIB in "LIB:NAME", or NULL for a bare NAME. Both parts may hold colons, so it
 * is the first that follows the name of a file, in the space (which may be NULL) or on the host.
 */
const char *function_spec_colon(struct space *space, const char *spec);
bool function_name_is_glob(const char *name);

/* With a NULL space, LIB is sought on the host, and its file stays open for good. */
int function_find_user(struct function_list *list, struct space *space, const char *spec);
int function_find_kernel(struct function_list *list, const char *spec);
