/* Address spaces, mostly this program's own. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "compat/util/text.h"
#include "symbolize/space/space.h"
#include "tests/unit/suite.h"

#define PLUGIN "build/fixtures/stacks/first.so"

static const char *name_at(struct space *space, uint64_t address)
{
    static struct stack stack;

    stack_clear(&stack);
    ck_assert(space_push_frame(space, address, false, &stack));
    return stack.frames[stack.depth - 1].name;
}

static struct space *open_space(pid_t pid)
{
    struct process *process;
    struct space *space;

    ck_assert_int_eq(process_open(pid, &process), 0);
    ck_assert_int_eq(space_open(process, &space), 0);
    return space;
}

static void close_space(struct space *space)
{
    struct process *process = space_process(space);

    space_close(space);
    process_close(process);
}

static uint64_t address_of(void *library, const char *name)
{
    void *address = dlsym(library, name);

    ck_assert_ptr_nonnull(address);
    return (uintptr_t)address;
}

START_TEST(modules_are_found_by_every_spelling)
{
    static const char *const spellings[] = {"c", "libc", "libc.so.6",
                                            "/lib/x86_64-linux-gnu/libc.so.6",
                                            "/usr/lib/../lib/x86_64-linux-gnu/libc.so.6"};
    struct space *space = open_space(getpid());
    const struct module *libc = space_module_at(space, address_of(RTLD_DEFAULT, "getppid"));

    ck_assert_ptr_nonnull(libc);
    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
        ck_assert_ptr_eq(space_find_module(space, spellings[i]), libc);
    ck_assert_ptr_eq(space_module_at(space, (uintptr_t)stdout), libc);
    ck_assert_ptr_eq(space_find_module(space, "test_space"), space_module(space, 0));
    ck_assert_ptr_eq(space_find_module(space, "./test_space"), space_module(space, 0));
    ck_assert_ptr_null(space_find_module(space, "/no/such/libc.so.6"));
    ck_assert_ptr_null(space_find_module(space, "space"));
    ck_assert_ptr_null(space_find_module(space, ""));
    close_space(space);
}
END_TEST

START_TEST(a_library_is_named_though_loaded_later_and_unloaded_since)
{
    struct space *space = open_space(getpid());
    void *plugin = dlopen(PLUGIN, RTLD_NOW);

    ck_assert_ptr_nonnull(plugin);
    ck_assert_ptr_null(space_find_module(space, PLUGIN));
    uint64_t address = address_of(plugin, "plugin_run");
    ck_assert_str_eq(name_at(space, address), "plugin_run");
    ck_assert_ptr_nonnull(space_find_module(space, PLUGIN));
    dlclose(plugin);
    ck_assert_int_eq(space_refresh(space), 0);
    ck_assert_str_eq(name_at(space, address + 1), "plugin_run");
    close_space(space);
}
END_TEST

START_TEST(names_outlast_the_process_and_pass_to_its_children)
{
    uint64_t address = address_of(RTLD_DEFAULT, "getppid");
    struct space *forked;
    pid_t child = fork();

    if (!child)
        _exit(pause());
    struct space *space = open_space(child);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    ck_assert_int_eq(space_refresh(space), 0);
    ck_assert_int_eq(space_fork(space, NULL, &forked), 0);
    ck_assert_str_eq(name_at(space, (uintptr_t)open_space), "open_space");
    close_space(space);
    ck_assert_str_eq(name_at(forked, address), "getppid");
    ck_assert_str_eq(name_at(forked, 0x10), "[unknown]+0x10");
    space_close(forked);
}
END_TEST

static void add_pages(struct space *space, size_t first, size_t count, const char *path)
{
    struct mapping mapping = {.start = first * PAGE_SIZE,
                              .end = (first + count) * PAGE_SIZE,
                              .executable = true,
                              .path = path};

    ck_assert_int_eq(space_add_mapping(space, &mapping), 0);
}

START_TEST(a_mapping_replaces_just_what_it_covers)
{
    enum {
        PAGES = 64,
    };
    const char *owners[PAGES] = {0};
    struct space *space;
    unsigned seed = 1;

    ck_assert_int_eq(space_open(NULL, &space), 0);
    for (int round = 0; round < 400; round++) {
        size_t count = 1 + rand_r(&seed) % 12, first = 1 + rand_r(&seed) % (PAGES - count);
        const char *name = text_format("[%d]", round);

        add_pages(space, first, count, name);
        for (size_t page = first; page < first + count; page++)
            owners[page] = name;
        for (size_t page = 1; page < PAGES; page++) {
            uint64_t address = page * PAGE_SIZE + (round % 2 ? PAGE_SIZE - 1 : 0);
            const char *expected = text_format("%s+%#lx", owners[page] ?: "[unknown]", address);

            if (name_at(space, address) != expected)
                ck_abort_msg("%s is called %s", expected, name_at(space, address));
        }
    }
    space_close(space);
}
END_TEST

START_TEST(a_trampoline_or_a_wild_address_cuts_the_stack)
{
    static const uint64_t callers[] = {2 * PAGE_SIZE, 9 * PAGE_SIZE};
    struct space *space;

    ck_assert_int_eq(space_open(NULL, &space), 0);
    add_pages(space, 1, 1, "//anon");
    add_pages(space, 2, 1, "[uprobes]");
    for (size_t i = 0; i < ARRAY_SIZE(callers); i++) {
        uint64_t words[] = {0x7010, PAGE_SIZE + 9, 0x7020, callers[i], 0, PAGE_SIZE + 1};
        struct stack_copy copy = {
            .registers.value = {[CPU_IP] = PAGE_SIZE, [CPU_SP] = 0x7000, [CPU_BP] = 0x7000},
            .bytes = (const uint8_t *)words,
            .size = sizeof(words)};
        struct stack walked = {0}, pushed = {0};

        space_unwind(space, &copy, &walked);
        ck_assert(walked.truncated && walked.depth == 2);
        ck_assert_str_eq(walked.frames[1].name, "[anon]+0x1008");
        ck_assert(!space_push_frame(space, callers[i], true, &pushed));
        ck_assert(pushed.truncated && !pushed.depth);
    }
    space_close(space);
}
END_TEST

SUITE_MAIN("space", modules_are_found_by_every_spelling,
           a_library_is_named_though_loaded_later_and_unloaded_since,
           names_outlast_the_process_and_pass_to_its_children,
           a_mapping_replaces_just_what_it_covers, a_trampoline_or_a_wild_address_cuts_the_stack)
