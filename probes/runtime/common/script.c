#include "probes/runtime/common/script.h"

#include <stdlib.h>
#include <string.h>

#include "compat/util/error.h"
#include "compat/util/table.h"
#include "probes/plan/usdt.h"

struct stage_key {
    pid_t tid;
    unsigned kind;
};

int script_require_probe(const struct tracee *tracee, const char *provider, const char *name,
                         const char *option)
{
    if (usdt_present(&tracee->module, provider, name))
        return 0;
    return error_set(ENOENT,
                     "%s was built without USDT probes (it has no %s:%s); use a build that was "
                     "configured with %s, or `oldtrace profile`",
                     tracee->module.path, provider, name, option);
}

static int plan_method_probe(const struct tracee *tracee, const struct method_probes *probes,
                             const char *name, enum site_action action, struct plan *plan)
{
    bool has_class = probes->class_argument != SCRIPT_NO_CLASS;
    unsigned needed = 1U << probes->method_argument;
    size_t first = plan->count;

    if (has_class)
        needed |= 1U << probes->class_argument;
    int count = usdt_plan(plan, &tracee->module, probes->provider, name, needed);
    if (count < 0)
        return count;
    for (size_t i = first; i < plan->count; i++) {
        struct site *site = &plan->sites[i];

        site->action = action;
        if (has_class)
            site->strings[0].pointer = site->args[probes->class_argument];
        site->strings[1].pointer = site->args[probes->method_argument];
        memset(site->args, 0, sizeof(site->args));
    }
    return 0;
}

int script_plan_methods(const struct tracee *tracee, const struct method_probes *probes, bool timed,
                        struct plan *plan)
{
    if (!timed)
        return plan_method_probe(tracee, probes, probes->enter, SITE_COUNT, plan);
    /* Leaves first: a method that is seen to begin is then always seen to end. */
    int err = plan_method_probe(tracee, probes, probes->leave, SITE_METHOD_LEAVE, plan);
    return err ? err : plan_method_probe(tracee, probes, probes->enter, SITE_METHOD_ENTER, plan);
}

int script_plan_tagged(const struct tracee *tracee, const char *provider, const char *name,
                       unsigned needed, int tag, struct plan *plan)
{
    size_t first = plan->count;
    int count = usdt_plan(plan, &tracee->module, provider, name, needed);

    for (size_t i = first; i < plan->count; i++)
        plan->sites[i].tag = tag;
    return count < 0 ? count : 0;
}

static const struct symbol *find_variable(const struct tracee *tracee, const char *name)
{
    const struct symbol *symbol = elf_file_export(tracee->module.file, name);

    return symbol ? symbol : elf_file_symbol(tracee->module.file, name);
}

bool script_read_constant(const struct tracee *tracee, const char *name, void *value, size_t size)
{
    const struct symbol *symbol = find_variable(tracee, name);
    size_t available = 0;
    const uint8_t *bytes =
        symbol ? elf_file_bytes(tracee->module.file, symbol->address, &available) : NULL;

    if (!bytes || available < size)
        return false;
    memcpy(value, bytes, size);
    return true;
}

bool script_read_variable(const struct tracee *tracee, const char *name, void *value, size_t size)
{
    const struct symbol *symbol = find_variable(tracee, name);

    return symbol && tracee->process &&
           process_read(tracee->process, tracee->module.bias + symbol->address, value, size) == 0;
}

void script_warn_once(const char *text)
{
    static struct table said;

    if (table_get(&said, &text, sizeof(text)))
        return;
    table_put(&said, &text, sizeof(text), 0);
    log_warning("%s", text);
}

void stage_begin(struct tracee *tracee, const struct hit *hit, unsigned kind, uint64_t value)
{
    struct stage_key key = {hit->tid, kind};

    if (!tracee->state)
        tracee->state = calloc(1, sizeof(struct table));
    struct stage *stage =
        tracee->state ? table_put(tracee->state, &key, sizeof(key), sizeof(*stage)) : NULL;
    if (stage)
        *stage = (struct stage){hit->time_ns, value};
    else
        script_warn_once("out of memory: some collections are not shown");
}

struct stage *stage_find(struct tracee *tracee, const struct hit *hit, unsigned kind)
{
    struct stage_key key = {hit->tid, kind};

    return tracee->state ? table_get(tracee->state, &key, sizeof(key)) : NULL;
}

bool stage_end(struct tracee *tracee, const struct hit *hit, unsigned kind, struct stage *stage)
{
    struct stage *found = stage_find(tracee, hit, kind);

    if (!found)
        return false;
    *stage = *found;
    table_remove(tracee->state, found);
    return true;
}

void stages_release(struct tracee *tracee)
{
    if (tracee->state)
        table_clear(tracee->state);
    free(tracee->state);
    tracee->state = NULL;
}
