/*
 * Reaches one function by 4,096 different paths, with no frame pointers. Each call takes one page
 * fault, so that perf can sample the very stacks that a probe on the function sees.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/fixtures/protocol.h"

#define DEPTH 12
#define PAGE 4096

static volatile char *page;

static long descend(long path, int depth);

__attribute__((noinline)) long touch(long path)
{
    *page = 1;
    return path;
}

__attribute__((noinline)) long go_left(long path, int depth)
{
    return descend(path, depth) + 1;
}

__attribute__((noinline)) long go_right(long path, int depth)
{
    return descend(path, depth) - 1;
}

__attribute__((noinline)) static long descend(long path, int depth)
{
    if (depth == DEPTH)
        return touch(path);
    return (path >> depth & 1 ? go_left : go_right)(path, depth + 1);
}

int main(void)
{
    char line[32];

    page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return EXIT_FAILURE;
    fixture_say("ready");
    while (fgets(line, sizeof(line), stdin)) {
        for (long path = strtol(line, NULL, 10); path > 0; path--) {
            descend(path, 0);
            madvise((void *)page, PAGE, MADV_DONTNEED);
            /* The readers' CPU time is what is measured, so they get time to keep up. */
            usleep(50);
        }
        fixture_say("done 0");
    }
    return EXIT_SUCCESS;
}
