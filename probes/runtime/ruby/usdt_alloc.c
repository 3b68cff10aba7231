/*
 * The objects of a Ruby whose structures are not known, by its USDT probes. These give a class and
 * a line, but no size: before 3.2, every object takes a slot of 40 bytes.
 */
#include "compat/util/array.h"
#include "compat/util/text.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/ruby/ruby.h"

static const char BUILD_OPTION[] = "--enable-dtrace, such as Debian's or Fedora's";
/* The first passes its class's name; each of the others makes one built-in class. */
static const struct {
    const char *probe, *class_name;
} CREATORS[] = {
    {"object__create", NULL}, {"string__create", "String"}, {"array__create", "Array"},
    {"hash__create", "Hash"}, {"symbol__create", "Symbol"},
};

/*
 * The allocator behind String.new, Array.new or Hash.new runs after object__create has fired for
 * the same object. Its site is the one that passes a literal int 0 as the length.
 */
static bool repeats_object_create(const struct site *site)
{
    const struct operand *length = &site->args[0];

    return length->present && !length->has_base && !length->loads && length->constant == 0 &&
           length->size == 4;
}

static int plan_creator(const struct tracee *tracee, int creator, struct plan *plan)
{
    bool passes_class = !CREATORS[creator].class_name;
    size_t first = plan->count, kept = first;
    int err = script_plan_tagged(tracee, RUBY_PROVIDER, CREATORS[creator].probe, passes_class,
                                 creator, plan);

    for (size_t i = first; i < plan->count; i++) {
        struct site site = plan->sites[i];

        if (repeats_object_create(&site))
            continue;
        struct operand line = site.args[2];
        site.action = SITE_ALLOC;
        if (passes_class)
            site.strings[0].pointer = site.args[0];
        site.strings[1].pointer = site.args[1];
        memset(site.args, 0, sizeof(site.args));
        site.args[ALLOC_KIND] = line;
        site.args[ALLOC_SIZE] = operand_constant(RUBY_SLOT_BYTES);
        plan->sites[kept++] = site;
    }
    plan->count = kept;
    return err;
}

int ruby_plan_usdt_alloc(struct tracee *tracee, struct alloc_method *method, struct plan *plan)
{
    int err = script_require_probe(tracee, RUBY_PROVIDER, CREATORS[0].probe, BUILD_OPTION);

    for (size_t i = 0; !err && i < ARRAY_SIZE(CREATORS); i++) {
        if (usdt_present(&tracee->module, RUBY_PROVIDER, CREATORS[i].probe))
            err = plan_creator(tracee, i, plan);
    }
    /* The interpreter's own stack says nothing about the program, so next to none is copied. */
    *method = (struct alloc_method){.sample_bytes = true,
                                    .needs_hits = true,
                                    .stack_bytes = sizeof(uint64_t),
                                    .how = "at Ruby's creation probes, as 40 bytes an object"};
    return err;
}

int ruby_name_usdt_allocation(struct estimator *estimator, struct allocation *allocation,
                              const struct allocation_sink *sink)
{
    const char *class_name = CREATORS[allocation->site->tag].class_name;
    const char *file = allocation->hit->strings[1];

    (void)estimator;
    if (class_name)
        allocation->class_name = text_intern(class_name, strlen(class_name));
    stack_clear(allocation->stack);
    stack_push_name(allocation->stack, FRAME_SCRIPT,
                    text_format("%s:%d", *file ? file : "[ruby]", (int)allocation->kind));
    return sink->take(sink->context, allocation);
}
