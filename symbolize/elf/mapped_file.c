#include "symbolize/elf/mapped_file.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/user.h>
#include <unistd.h>

#include "compat/util/array.h"

struct view {
    uint8_t *bytes;
    size_t length;
};

static struct view *views;
static size_t view_count;
static struct sigaction previous_action;

static bool replace_with_zeros(uintptr_t address)
{
    for (size_t i = 0; i < view_count; i++) {
        size_t offset = (address - (uintptr_t)views[i].bytes) & PAGE_MASK;

        /* What lies past a lost page is lost as well. */
        if (offset < views[i].length)
            return mmap(views[i].bytes + offset, views[i].length - offset, PROT_READ,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
    }
    return false;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    static const char warning[] =
        "warning: a file of the target shrank while it was read; some names may be missing\n";
    static bool warned;
    int saved_errno = errno;

    (void)context;
    if (info->si_code <= 0 || !replace_with_zeros((uintptr_t)info->si_addr)) {
        sigaction(number, &previous_action, NULL);
        raise(number);
    } else if (!warned) {
        warned = write(STDERR_FILENO, warning, sizeof(warning) - 1) > 0;
    }
    errno = saved_errno;
}

static void catch_bus_errors(void)
{
    static bool installed;
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};

    if (!installed)
        installed = sigaction(SIGBUS, &action, &previous_action) == 0;
}

static bool map_over(uint8_t *bytes, int fd, size_t size)
{
    /*
     * The kernel writes the breakpoints of system-wide uprobes into every private, read-only
     * mapping of a file, and this view has to show the original code.
     */
    return mmap(bytes, size, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED ||
           mmap(bytes, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, fd, 0) != MAP_FAILED;
}

const uint8_t *mapped_file_open(int fd, size_t size)
{
    size_t length = ((size + PAGE_SIZE - 1) & PAGE_MASK) + PAGE_SIZE;
    uint8_t *bytes = mmap(NULL, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (bytes == MAP_FAILED)
        return NULL;
    struct view *view = map_over(bytes, fd, size) ? array_push(views, view_count) : NULL;
    if (!view) {
        munmap(bytes, length);
        return NULL;
    }
    *view = (struct view){bytes, length};
    catch_bus_errors();
    return bytes;
}

void mapped_file_close(const uint8_t *bytes)
{
    for (size_t i = 0; i < view_count; i++) {
        if (views[i].bytes == bytes) {
            munmap(views[i].bytes, views[i].length);
            views[i] = views[--view_count];
            return;
        }
    }
}
