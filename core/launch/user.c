#include "core/launch/user.h"

#include <ctype.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "compat/util/text.h"

/* What follows the id, or NULL. To setresuid(), the highest id means "do not change". */
static const char *parse_id(const char *text, uint32_t *id)
{
    char *end;
    unsigned long long value = strtoull(text, &end, 10);

    *id = (uint32_t)value;
    return isdigit((unsigned char)*text) && value < UINT32_MAX ? end : NULL;
}

static bool find_account(const char *spec, struct launch_user *user)
{
    FILE *file = fopen("/etc/passwd", "re");
    uint32_t uid;
    const char *rest = parse_id(spec, &uid);

    if (!file)
        return false;
    for (const struct passwd *entry; !user->name && (entry = fgetpwent(file));) {
        if (strcmp(entry->pw_name, spec) != 0 && !(rest && !*rest && entry->pw_uid == uid))
            continue;
        user->uid = entry->pw_uid;
        user->gid = entry->pw_gid;
        user->name = text_format("%s", entry->pw_name);
        user->home = text_format("%s", entry->pw_dir);
    }
    fclose(file);
    return user->name != NULL;
}

static int add_group(struct launch_user *user, gid_t gid)
{
    gid_t *slot = array_push(user->groups, user->group_count);

    if (!slot)
        return error_no_memory();
    *slot = gid;
    return 0;
}

static int add_memberships(struct launch_user *user)
{
    FILE *file = fopen("/etc/group", "re");
    int err = 0;

    if (!file)
        return 0;
    for (const struct group *entry; !err && (entry = fgetgrent(file));) {
        for (char **member = entry->gr_mem; !err && *member; member++) {
            if (strcmp(*member, user->name) == 0 && entry->gr_gid != user->gid)
                err = add_group(user, entry->gr_gid);
        }
    }
    fclose(file);
    return err;
}

static bool parse_ids(const char *spec, struct launch_user *user)
{
    const char *rest = parse_id(spec, &user->uid);

    rest = rest && *rest == ':' ? parse_id(rest + 1, &user->gid) : NULL;
    return rest && !*rest;
}

int launch_user_find(const char *spec, struct launch_user *user)
{
    *user = (struct launch_user){0};
    if (!parse_ids(spec, user) && !find_account(spec, user))
        return error_set(
            ENOENT, "/etc/passwd has no user \"%s\"; check the name, or give --user UID:GID", spec);
    int err = add_group(user, user->gid);
    return err || !user->name ? err : add_memberships(user);
}

/*
 * A change of user keeps the inheritable capabilities, and the ambient ones too unless it starts
 * from root. The kernel drops an ambient capability along with its inheritable one.
 */
static int drop_capabilities(uid_t uid)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    if (uid == 0 && syscall(SYS_capget, &header, sets))
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
        sets[i].inheritable = 0;
    return (int)syscall(SYS_capset, &header, sets);
}

int launch_user_become(const struct launch_user *user)
{
    if (setgroups(user->group_count, user->groups) || setresgid(user->gid, user->gid, user->gid) ||
        setresuid(user->uid, user->uid, user->uid) || drop_capabilities(user->uid))
        return -errno;
    if (user->name && (setenv("HOME", user->home, 1) || setenv("USER", user->name, 1) ||
                       setenv("LOGNAME", user->name, 1)))
        return -errno;
    return 0;
}

void launch_user_clear(struct launch_user *user)
{
    free(user->groups);
    *user = (struct launch_user){0};
}
