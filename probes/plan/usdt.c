#include "probes/plan/usdt.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "probes/plan/x86_usdt_args.h"

static bool note_is(const struct usdt_note *note, const char *provider, const char *name)
{
    return strcmp(note->name, name) == 0 && strcmp(note->provider, provider) == 0;
}

static const char *note_label(const struct usdt_note *note)
{
    return text_format("%s:%s", note->provider, note->name);
}

/*
 * A site is a nop. A note that points elsewhere outlived code that the linker dropped, or is
 * damaged; a breakpoint there could land inside an instruction.
 */
static bool note_has_site(const struct module *module, const struct usdt_note *note)
{
    size_t available;
    const uint8_t *code = elf_file_bytes(module->file, note->address, &available);

    if (!code || !available)
        return false;
    return code[0] == 0x90 || (available >= 3 && code[0] == 0x0f && code[1] == 0x1f);
}

/* Folded functions leave several notes for one site, and two patterns can match one probe. */
static bool already_planned(const struct plan *plan, size_t first, const struct site *site)
{
    for (size_t i = first; i < plan->count; i++) {
        const struct site *other = &plan->sites[i];

        if (other->at.address == site->at.address &&
            other->at.module.file == site->at.module.file && other->label == site->label &&
            other->action == site->action)
            return true;
    }
    return false;
}

static struct site site_of(const struct module *module, const struct usdt_note *note,
                           enum site_action action)
{
    return (struct site){.action = action,
                         .at.kind = PROBE_USER,
                         .at.module = *module,
                         .at.address = note->address,
                         .at.semaphore = note->semaphore,
                         .label = note_label(note)};
}

static int add_once(struct plan *plan, size_t first, const struct site *site)
{
    if (already_planned(plan, first, site))
        return 0;
    struct site *added = plan_add(plan);
    if (!added)
        return error_no_memory();
    *added = *site;
    return 0;
}

static bool find_symbol(void *file, const char *name, uint64_t *address)
{
    const struct symbol *symbol = elf_file_symbol(file, name);

    if (symbol)
        *address = symbol->address;
    return symbol != NULL;
}

static int read_arguments(struct site *site, const struct usdt_note *note, unsigned needed)
{
    struct usdt_scope scope = {note->address, find_symbol, site->at.module.file};

    usdt_args_parse(note->arguments, &scope, site->args, SITE_ARGS);
    for (unsigned i = 0; i < SITE_ARGS; i++) {
        if ((needed & 1U << i) && !site->args[i].present)
            return error_set(ENOTSUP,
                             "argument %u of %s at 0x%" PRIx64 " in %s cannot be read (\"%s\"); "
                             "install the file's debug symbols, or use another build",
                             i + 1, site->label, note->address, site->at.module.path,
                             note->arguments);
    }
    return 0;
}

bool usdt_present(const struct module *module, const char *provider, const char *name)
{
    size_t count;
    const struct usdt_note *notes = elf_file_usdt_notes(module->file, &count);

    for (size_t i = 0; i < count; i++) {
        if (note_is(&notes[i], provider, name) && note_has_site(module, &notes[i]))
            return true;
    }
    return false;
}

int usdt_plan(struct plan *plan, const struct module *module, const char *provider,
              const char *name, unsigned needed)
{
    size_t count, first = plan->count;
    const struct usdt_note *notes = elf_file_usdt_notes(module->file, &count);

    for (size_t i = 0; i < count; i++) {
        if (!note_is(&notes[i], provider, name) || !note_has_site(module, &notes[i]))
            continue;
        struct site site = site_of(module, &notes[i], SITE_EMIT);
        int err = read_arguments(&site, &notes[i], needed);

        if (!err)
            err = add_once(plan, first, &site);
        if (err) {
            plan->count = first;
            return err;
        }
    }
    if (plan->count == first)
        return error_set(ENOENT, "%s has no USDT probe %s:%s; use a build that has it",
                         module->path, provider, name);
    return plan->count - first;
}

/* Returns how many notes matched. */
static int plan_count_in(struct plan *plan, const struct module *module, const char *spec)
{
    size_t count;
    const struct usdt_note *notes = elf_file_usdt_notes(module->file, &count);
    int matched = 0;

    for (size_t i = 0; i < count; i++) {
        struct site site = site_of(module, &notes[i], SITE_COUNT);

        if (fnmatch(spec, site.label, 0) != 0 || !note_has_site(module, &notes[i]))
            continue;
        int err = add_once(plan, 0, &site);
        if (err)
            return err;
        matched++;
    }
    return matched;
}

int usdt_plan_count(struct plan *plan, struct space *space, const char *spec)
{
    const struct module *module;
    bool found = false;

    if (!strchr(spec, ':'))
        return error_set(EINVAL, "\"%s\" is not a USDT probe's name; write PROVIDER:NAME", spec);
    for (size_t i = 0; (module = space_module(space, i)); i++) {
        int matched = plan_count_in(plan, module, spec);

        if (matched < 0)
            return matched;
        found |= matched > 0;
    }
    if (found)
        return 0;
    struct process *process = space_process(space);
    return error_set(ENOENT, "no USDT probe %s in the process; see `oldtrace list %d`", spec,
                     process ? process_pid(process) : 0);
}

static int plan_span_end(struct plan *plan, struct space *space, const char *provider,
                         const char *name, unsigned needed, const struct site *like)
{
    const struct module *module;
    size_t first = plan->count;

    for (size_t i = 0; (module = space_module(space, i)); i++) {
        int count = usdt_present(module, provider, name)
                        ? usdt_plan(plan, module, provider, name, needed)
                        : 0;

        if (count < 0)
            return count;
    }
    if (first == plan->count)
        return error_set(ENOENT, "no USDT probe %s:%s in the process; see `oldtrace list %d`",
                         provider, name, process_pid(space_process(space)));
    for (struct site *site = plan->sites + first; site < array_end(plan->sites, plan->count);
         site++) {
        site->action = like->action;
        site->label = like->label;
        site->frame = like->frame;
        if (like->action == SITE_CALL_LEAVE)
            memset(site->args, 0, sizeof(site->args));
    }
    return 0;
}

int usdt_plan_span(struct plan *plan, struct space *space, const char *spec, unsigned arguments)
{
    const char *colon = strchr(spec, ':'), *comma = strchr(colon, ',');
    const char *provider = text_intern(spec, colon - spec),
               *begin = text_intern(colon + 1, comma - colon - 1);
    const char *end = comma + 1 + strspn(comma + 1, " "), *own_colon = strchr(end, ':');
    struct site like = {.label = text_format("%s", spec),
                        .action = SITE_CALL_ENTER,
                        .frame = {operand_constant(0), .key = operand_constant(0)}};
    int err = plan_span_end(plan, space, provider, begin, (1U << arguments) - 1, &like);

    like.action = SITE_CALL_LEAVE;
    /* END may repeat the provider, as `oldtrace list` prints it. */
    return err
               ?: plan_span_end(plan, space,
                                own_colon ? text_intern(end, own_colon - end) : provider,
                                own_colon ? own_colon + 1 : end, 0, &like);
}
