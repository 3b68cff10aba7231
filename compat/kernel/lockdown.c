#include "compat/kernel/lockdown.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "compat/kernel/host.h"
#include "compat/kernel/kernel_version.h"
#include "compat/kernel/mount.h"
#include "compat/util/array.h"
#include "compat/util/file.h"

static int read_lockdown(char **text)
{
    if (file_read(AT_FDCWD, "/sys/kernel/security/lockdown", text, NULL) == 0)
        return 0;
    int directory = mount_privately("securityfs");
    int err = file_read(directory, "lockdown", text, NULL);
    file_close(&directory);
    return err;
}

static bool booted_with(const char *argument)
{
    char *text;
    bool found = !file_read(AT_FDCWD, "/proc/cmdline", &text, NULL) && strstr(text, argument);

    free(text);
    return found;
}

const char *host_lockdown(void)
{
    static const char *const MODES[] = {"integrity", "confidentiality"};
    const char *mode = NULL;
    char *text;

    if (read_lockdown(&text))
        return host_kernel_code() >= kernel_code(5, 4, 0) && booted_with("lockdown=confidentiality")
                   ? "confidentiality"
                   : NULL;
    /* The file lists every mode, with the current one in brackets. */
    const char *current = strchr(text, '[');
    for (size_t i = 0; current && i < ARRAY_SIZE(MODES); i++) {
        if (strncmp(current + 1, MODES[i], strlen(MODES[i])) == 0)
            mode = MODES[i];
    }
    free(text);
    return mode;
}

bool host_is_confidential(void)
{
    const char *mode = host_lockdown();

    return mode && strcmp(mode, "confidentiality") == 0;
}
