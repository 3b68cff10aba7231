/* The account that --user names. A static program has no NSS, so only the local files count. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

struct launch_user {
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    size_t group_count;
    const char *name, *home; /* interned; NULL for ids that have no account */
};

/* spec is a name, a uid that has an account, or UID:GID. */
int launch_user_find(const char *spec, struct launch_user *user);
/* Changes this process for good. It records no error text. */
int launch_user_become(const struct launch_user *user);
void launch_user_clear(struct launch_user *user);
