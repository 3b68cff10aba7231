#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/util/text.h"
#include "core/report/output.h"
#include "tests/unit/suite.h"

enum {
    ROW_SIZE = 100,
};

static struct output *output;

static void add_row(int number)
{
    struct buffer row = {0};

    buffer_printf(&row, "%*d\n", ROW_SIZE - 1, number);
    ck_assert_int_eq(output_add(output, &row, 2), 0);
    buffer_free(&row);
}

static int open_pipe(void)
{
    int ends[2];

    signal(SIGPIPE, SIG_IGN);
    ck_assert_int_eq(pipe2(ends, O_NONBLOCK), 0);
    ck_assert_int_eq(output_open(text_format("/proc/self/fd/%d", ends[1]), true, &output), 0);
    output_start(output);
    close(ends[1]);
    return ends[0];
}

static const char *new_folder(void)
{
    char path[] = "/tmp/oldtrace-output-XXXXXX";

    ck_assert_ptr_nonnull(mkdtemp(path));
    return text_format("%s", path);
}

static off_t size_of(const char *path)
{
    struct stat file;

    return stat(path, &file) ? -1 : file.st_size;
}

/* The limit holds for Check's own files too, so it must be lifted before any assertion. */
static int publish_within(rlim_t bytes)
{
    struct rlimit old;

    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &old);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, old.rlim_max});
    output_publish(output, true, 0);
    setrlimit(RLIMIT_FSIZE, &old);
    return output_drain(output, -1);
}

START_TEST(a_stalled_pipe_fills_the_queue_and_later_gets_every_row_in_order)
{
    int reader = open_pipe(), added = 0;
    char row[ROW_SIZE + 1] = {0};

    while (!output_is_full(output))
        add_row(added++);
    ck_assert_uint_lt(added * ROW_SIZE, OUTPUT_QUEUE_LIMIT + (1 << 20));
    for (int number = 0; number < added; number++) {
        if (number % 100 == 0)
            output_flush(output, 0);
        ck_assert(read(reader, row, ROW_SIZE) == ROW_SIZE && strtol(row, NULL, 10) == number);
    }
    ck_assert(output_is_drained(output) && !output_losses(output).rows);
    output_close(output);
}

START_TEST(rows_for_a_reader_that_left_are_counted)
{
    close(open_pipe());
    add_row(1);
    add_row(2);
    ck_assert_int_eq(output_flush(output, 0), -EPIPE);
    ck_assert(output_losses(output).rows == 2 && output_losses(output).events == 4);
    ck_assert_int_eq(output_drain(output, -1), 0);
    output_close(output);
}

START_TEST(a_reader_that_takes_nothing_is_given_up_on)
{
    static char taken[1 << 20];
    int reader = open_pipe();

    for (int number = 0; number < 20000; number++)
        add_row(number);
    ck_assert_int_eq(output_drain(output, 10), -ETIMEDOUT);
    ssize_t size = read(reader, taken, sizeof(taken));
    ck_assert_uint_eq(size + output_losses(output).rows * ROW_SIZE, 20000 * ROW_SIZE);
    output_close(output);
}

START_TEST(a_full_disk_leaves_whole_rows_and_counts_the_rest)
{
    const char *folder = new_folder(), *path = text_format("%s/rows", folder);

    ck_assert_int_eq(output_open(path, false, &output), 0);
    output_start(output);
    for (int number = 0; number < 1000; number++)
        add_row(number);
    ck_assert_int_eq(publish_within(900 * ROW_SIZE + 50), -EFBIG);
    ck_assert_int_eq(size_of(path), 900 * ROW_SIZE);
    ck_assert_uint_eq(output_losses(output).rows, 100);
    output_close(output);
    ck_assert(!unlink(path) && !rmdir(folder));
}

START_TEST(a_report_replaces_its_file_whole_or_not_at_all)
{
    const char *folder = new_folder(), *path = text_format("%s/report", folder);
    struct stat file;

    ck_assert_int_eq(output_open(path, true, &output), 0);
    output_start(output);
    add_row(1);
    ck_assert_int_eq(size_of(path), -1);
    output_publish(output, false, 0);
    chmod(path, 0600);
    add_row(1);
    add_row(2);
    output_publish(output, false, 0);
    ck_assert(!stat(path, &file) && file.st_size == 2 * ROW_SIZE && (file.st_mode & 0777) == 0600);

    for (int number = 0; number < 3; number++)
        add_row(number);
    ck_assert_int_eq(publish_within(ROW_SIZE), -EFBIG);
    ck_assert_int_eq(size_of(path), 2 * ROW_SIZE);
    ck_assert_uint_eq(output_losses(output).rows, 3);
    output_close(output);
    ck_assert_msg(!unlink(path) && !rmdir(folder), "a draft was left behind");
}

START_TEST(a_run_that_never_starts_leaves_no_file)
{
    const char *folder = new_folder();

    ck_assert_int_eq(output_open(text_format("%s/no/rows", folder), true, &output), -ENOENT);
    ck_assert_int_eq(output_open(folder, true, &output), -EISDIR);
    ck_assert_int_eq(output_open(text_format("%s/rows", folder), false, &output), 0);
    output_close(output);
    ck_assert_int_eq(rmdir(folder), 0);
}

SUITE_MAIN("output", a_stalled_pipe_fills_the_queue_and_later_gets_every_row_in_order,
           rows_for_a_reader_that_left_are_counted, a_reader_that_takes_nothing_is_given_up_on,
           a_full_disk_leaves_whole_rows_and_counts_the_rest,
           a_report_replaces_its_file_whole_or_not_at_all, a_run_that_never_starts_leaves_no_file)
