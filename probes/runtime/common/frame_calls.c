#include "probes/runtime/common/frame_calls.h"

#include <stdlib.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/text.h"

struct file_sites {
    bool is_searched;
    const char *missing;
    struct plan plan;
};

static void *open_sites(struct elf_file *file)
{
    (void)file;
    return calloc(1, sizeof(struct file_sites));
}

static void close_sites(void *sites)
{
    plan_clear(&((struct file_sites *)sites)->plan);
    free(sites);
}

static const char *profile_command(const struct tracee *tracee)
{
    return tracee->process ? text_format("oldtrace profile %d", process_pid(tracee->process))
                           : "oldtrace profile";
}

int frame_calls_plan(const struct tracee *tracee, frame_site_finder find, bool timed,
                     struct plan *plan)
{
    static const struct elf_data_type type = {open_sites, close_sites};
    struct file_sites *known = elf_file_data(tracee->module.file, &type);

    if (!known)
        return error_no_memory();
    if (!known->is_searched)
        known->missing = find(&tracee->module, &known->plan);
    known->is_searched = true;
    if (known->missing)
        return error_set(ENOTSUP, "cannot trace the calls of %s: %s; `%s` needs no probes",
                         tracee->module.path, known->missing, profile_command(tracee));
    for (const struct site *each = known->plan.sites;
         each < array_end(known->plan.sites, known->plan.count); each++) {
        struct site *site = plan_add(plan);
        if (!site)
            return error_no_memory();
        *site = *each;
        site->at.module = tracee->module;
    }
    if (!timed)
        plan_count_only(plan, plan->count - known->plan.count);
    return 0;
}

bool frame_calls_has_jit_code(const struct tracee *tracee, const char *path)
{
    struct mapping *mappings;
    bool found = false;
    size_t count;

    if (!tracee->process || process_mappings(tracee->process, &mappings, &count))
        return false;
    for (const struct mapping *each = mappings; each < array_end(mappings, count); each++) {
        /* libffi's closures are writable too. Code on huge pages is the interpreter's own. */
        bool is_anonymous = (!*each->path || strncmp(each->path, "[anon", strlen("[anon")) == 0) &&
                            !each->writable && !space_module_at(tracee->space, each->start);

        found |= each->executable && (path ? strcmp(each->path, path) == 0 : is_anonymous);
    }
    free(mappings);
    return found;
}

bool frame_calls_was_given(const struct tracee *tracee, const char *variable, const char *text)
{
    const char *value = tracee->process ? process_getenv(tracee->process, variable) : NULL;
    bool found = value && strstr(value, text);
    char *words;
    size_t size;

    if (!tracee->process || process_read_file(tracee->process, "cmdline", &words, &size))
        return found;
    for (const char *word = words + strlen(words) + 1; word < words + size && *word == '-';
         word += strlen(word) + 1)
        found |= strcmp(word, text) == 0;
    free(words);
    return found;
}

int frame_calls_refuse(const struct tracee *tracee, const char *cause)
{
    return error_set(ENOTSUP,
                     "process %d runs with %s, so some of its calls would be missed or "
                     "mistaken; `%s` shows where its time goes",
                     process_pid(tracee->process), cause, profile_command(tracee));
}
