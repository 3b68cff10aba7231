/*
 * Ruby's memory. An object takes a slot in the collector's heap, and what does not fit there comes
 * from malloc. Both are probed. Slots are seen in the few functions through which the rest of the
 * interpreter asks the collector for one.
 *
 * Slots are freed by sweeps that no probe can afford to see, so --live follows the heap's pages.
 */
#include <stdlib.h>

#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/native/allocator.h"
#include "probes/runtime/native/native.h"
#include "probes/runtime/ruby/ruby.h"

enum tag {
    TAG_MALLOC,
    TAG_SLOT,
    TAG_INSTANCE, /* its size follows from its class */
};

enum {
    MAX_SLOT_BYTES = 640,
    SIZED_SLOTS_SINCE = 302,
    /* Until then the collector's own file makes instances, and inlines its allocator there. */
    INSTANCES_IN_GC_BEFORE = 304,
    CLASS_EXTENSION = 24, /* a pointer to the rest of a class, while slots are too small for it */
    CLASS_WORDS = 20,
    OBJECT_HEADER_BYTES = 16,
    MAX_CLASSES_KNOWN = 65536,
};

/* Which arguments are the class and the size, in the releases from since up to before. */
static const struct {
    const char *name;
    int since, before, class, size;
} FUNCTIONS[] = {
    {"rb_wb_protected_newobj_of", 0, 302, 0, NO_ARGUMENT},
    {"rb_wb_protected_newobj_of", 302, 303, 0, 2},
    {"rb_wb_protected_newobj_of", 303, 400, 1, 3},
    {"rb_wb_protected_newobj_of", 400, INT32_MAX, 1, 4},
    {"rb_wb_unprotected_newobj_of", 0, 302, 0, NO_ARGUMENT},
    {"rb_wb_unprotected_newobj_of", 302, 400, 0, 2},
    {"rb_wb_unprotected_newobj_of", 400, INT32_MAX, 0, 3},
    {"rb_ec_wb_protected_newobj_of", 300, 302, 1, NO_ARGUMENT},
    {"rb_ec_wb_protected_newobj_of", 302, 303, 1, 3},
    {"rb_newobj_of", 0, 304, 0, NO_ARGUMENT},
    {"rb_imemo_new", 0, 304, NO_ARGUMENT, NO_ARGUMENT},
    {"rb_data_object_wrap", 0, INT32_MAX, 0, NO_ARGUMENT},
    {"rb_data_object_zalloc", 0, INT32_MAX, 0, NO_ARGUMENT},
    {"rb_data_typed_object_wrap", 0, INT32_MAX, 0, NO_ARGUMENT},
    {"rb_data_typed_object_zalloc", 0, INT32_MAX, 0, NO_ARGUMENT},
};

struct slots {
    struct estimator estimator;
    struct tracee *tracee;
    struct table names; /* by class */
};

static struct signature signature_of(int class, int size)
{
    return (struct signature){size, NO_ARGUMENT, .bytes = RUBY_SLOT_BYTES, .kind = class + 1};
}

/* Not every build exports it, but it is the only code that BasicObject's class points to. */
static int find_instance_allocator(const struct tracee *tracee, const struct ruby_vm *vm,
                                   struct symbol *function)
{
    const struct module *module = &tracee->module;
    const struct symbol *exported = elf_file_export(module->file, function->name);
    uint64_t class = 0;

    function->address = exported ? exported->address : 0;
    if (!exported)
        script_read_variable(tracee, "rb_cBasicObject", &class, sizeof(class));
    if (class && vm->release->version < SIZED_SLOTS_SINCE)
        class = ruby_word(vm, class + CLASS_EXTENSION);
    for (int i = 0; class && !function->address && i < CLASS_WORDS; i++) {
        uint64_t address = ruby_word(vm, class + i * sizeof(class)) - module->bias;

        function->address = elf_file_is_code(module->file, address) ? address : 0;
    }
    return function->address ? 0 : error_set(EAGAIN, "Ruby has not made its classes yet");
}

static int plan_slots(struct tracee *tracee, const struct ruby_vm *vm, struct plan *plan)
{
    struct symbol instances = {"rb_class_allocate_instance", .function = true};
    struct allocator allocator = {.module = &tracee->module};
    int version = vm->release->version, err = 0;
    size_t first = plan->count;

    /* Ruby 2.7 makes instances as it does other objects. */
    if (version >= 300 && version < INSTANCES_IN_GC_BEFORE)
        err = find_instance_allocator(tracee, vm, &instances)
                  ?: allocator_add(&allocator, &instances, signature_of(0, NO_ARGUMENT));
    for (size_t i = 0; !err && i < ARRAY_SIZE(FUNCTIONS); i++) {
        const struct symbol *function = elf_file_export(tracee->module.file, FUNCTIONS[i].name);

        if (version < FUNCTIONS[i].since || version >= FUNCTIONS[i].before)
            continue;
        err = function ? allocator_add(&allocator, function,
                                       signature_of(FUNCTIONS[i].class, FUNCTIONS[i].size))
                       : error_set(ENOTSUP,
                                   "%s does not export %s, so some of its objects would be missed; "
                                   "-l c traces its calls of malloc",
                                   tracee->module.path, FUNCTIONS[i].name);
    }
    if (!err)
        err = allocator_plan(&allocator, 0, plan);
    for (struct site *site = plan->sites + first; site < array_end(plan->sites, plan->count);
         site++)
        site->tag =
            site->label && strcmp(site->label, instances.name) == 0 ? TAG_INSTANCE : TAG_SLOT;
    allocator_close(&allocator);
    return err;
}

int ruby_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                    struct alloc_method *method, struct plan *plan)
{
    struct ruby_vm vm = ruby_vm_of(tracee);

    if (!vm.release && !request->live)
        return ruby_plan_usdt_alloc(tracee, method, plan);

    int err = native_plan_alloc(tracee, request, method, plan);
    method->needs_hits = true;
    if (request->live)
        method->counted =
            "the memory that Ruby takes from malloc and the kernel; small objects count "
            "only when they make its heap grow";
    return err || request->live ? err : plan_slots(tracee, &vm, plan);
}

static const char *class_name(struct slots *slots, const struct ruby_vm *vm, uint64_t class)
{
    if (table_count(&slots->names) >= MAX_CLASSES_KNOWN)
        table_clear(&slots->names);

    const char **name = table_put(&slots->names, &class, sizeof(class), sizeof(*name));
    if (name && !*name && class)
        *name = ruby_class_name(vm, class);
    if (name && *name)
        return *name;
    return text_format(!class                 ? "[internal]"
                       : ruby_word(vm, class) ? "[anonymous]"
                                              : "[unreadable]");
}

/* An instance gets room for as many variables as others of its class have had, if that fits. */
static uint64_t instance_bytes(const struct ruby_vm *vm, uint64_t class)
{
    uint32_t variables = ruby_word(vm, class + vm->release->max_iv_count);
    uint64_t bytes = OBJECT_HEADER_BYTES + (uint64_t)variables * sizeof(uint64_t);

    return bytes > MAX_SLOT_BYTES ? RUBY_SLOT_BYTES : bytes;
}

static int add(struct estimator *estimator, struct allocation *allocation,
               const struct allocation_sink *sink)
{
    struct slots *slots = (struct slots *)estimator;
    struct ruby_vm vm = ruby_vm_of(slots->tracee);
    uint64_t slot = RUBY_SLOT_BYTES,
             wanted = allocation->hit ? allocation->hit->args[ALLOC_SIZE]
                                      : (uint64_t)(allocation->bytes / allocation->objects);

    if (allocation->site->tag == TAG_MALLOC) {
        allocation->class_name = text_format("[malloc]");
        return sink->take(sink->context, allocation);
    }
    if (allocation->site->tag == TAG_INSTANCE && vm.release->version >= SIZED_SLOTS_SINCE)
        wanted = instance_bytes(&vm, allocation->kind);
    while (slot < wanted && slot < MAX_SLOT_BYTES)
        slot *= 2;
    allocation->class_name = class_name(slots, &vm, allocation->kind);
    allocation->bytes = allocation->objects * (double)slot;
    allocation->bytes_variance = allocation->objects_variance * (double)(slot * slot);
    return sink->take(sink->context, allocation);
}

static void free_slots(struct estimator *estimator)
{
    table_clear(&((struct slots *)estimator)->names);
    free(estimator);
}

struct estimator *ruby_new_estimator(struct tracee *tracee)
{
    if (!ruby_vm_of(tracee).release)
        return estimator_new(ruby_name_usdt_allocation);

    struct slots *slots = malloc(sizeof(*slots));
    if (slots)
        *slots =
            (struct slots){{.add = add, .free = free_slots, .takes_aggregates = true}, tracee, {0}};
    return slots ? &slots->estimator : NULL;
}
