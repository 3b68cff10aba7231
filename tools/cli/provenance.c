#include "tools/cli/provenance.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "compat/proc/process.h"
#include "compat/util/buffer.h"
#include "compat/util/text.h"

#define MAX_COMMAND_BYTES 4096

static void add_word(struct buffer *line, const char *word)
{
    const char *quote =
        word[strcspn(word, " *?[|;&<>()$\\\"")] && !strchr(word, '\'') && line->size ? "'" : "";

    if (*word && line->size < MAX_COMMAND_BYTES)
        buffer_printf(line, "%s%s%.*s%s", line->size ? " " : "", quote, MAX_COMMAND_BYTES, word,
                      quote);
}

static const char *finish_line(struct buffer *line)
{
    const char *text =
        text_format("%s%s", buffer_text(line), line->size < MAX_COMMAND_BYTES ? "" : " ...");

    buffer_free(line);
    return text;
}

static const char *command_line_of(pid_t pid, const char **name)
{
    struct process *process = NULL;
    struct buffer line = {0};
    char *words = NULL;
    size_t size = 0;

    if (process_open(pid, &process) == 0 &&
        process_read_file(process, "cmdline", &words, &size) == 0) {
        *name = process_name(process);
        for (const char *word = words; word < words + size; word += strlen(word) + 1)
            add_word(&line, word);
        free(words);
    }
    process_close(process);
    return finish_line(&line);
}

void provenance_note(const struct run_config *config, const struct run_status *status,
                     struct page_header *header)
{
    struct utsname host = {0};
    const char *own_name;

    uname(&host);
    header->host = text_format("%s (Linux %s)", host.nodename, host.release);
    header->own_command = command_line_of(getpid(), &own_name);
    if (status->pid)
        header->command_line = command_line_of(status->pid, &header->program);
    header->program = header->program ?: config->exe;
    header->command_line = header->command_line ?: config->exe;
}

const char *provenance_quality(const struct run_config *config, const struct run_status *status,
                               const char *kind, bool filtered)
{
    bool is_cut_short =
        config->duration_ns && status->end != RUN_GOING && status->end != RUN_DURATION;
    bool is_incomplete = false;

    for (size_t i = 0; i < status->loss_count; i++)
        is_incomplete |= status->losses[i].count > 0;
    if (is_incomplete && strcmp(kind, "exact") == 0)
        kind = "counted";
    return text_format("%s%s%s%s", status->estimate ? "estimated" : kind,
                       filtered ? ", filtered" : "", is_incomplete ? ", incomplete" : "",
                       is_cut_short || status->end == RUN_OVERHEAD || status->end == RUN_FAILED
                           ? ", stopped early"
                           : "");
}
