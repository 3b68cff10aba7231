#include "symbolize/ruby/frames.h"

#include "compat/util/text.h"
#include "symbolize/ruby/lines.h"
#include "symbolize/unwind/name_cache.h"

/* Offsets and constants that all releases share, by the names in vm_core.h and method.h. */
enum {
    VM_RACTOR_SET = 8,
    THREAD_RACTOR = 24,
    EC_VM_STACK = 0,
    EC_VM_STACK_SIZE = 8,
    EC_CFP = 16,
    CFP_PC = 0,
    CFP_ISEQ = 16,
    CFP_EP = 32,

    VM_FRAME_MAGIC_MASK = 0x7fff0001,
    VM_FRAME_MAGIC_CFUNC = 0x55550001,
    VM_FRAME_MAGIC_DUMMY = 0x79990001,
    VM_FRAME_FLAG_FINISH = 0x20,
    VM_FRAME_FLAG_CFRAME = 0x80,
    VM_ENV_FLAG_LOCAL = 0x2,

    IMEMO_SVAR = 2,
    IMEMO_MENT = 6,
    IMEMO_ISEQ = 7,
    DEFINITION_ORIGINAL_ID = 32,
};

/* Indexes into the fields of internal objects. */
enum {
    SVAR_CREF_OR_ME = 0,
    ISEQ_BODY = 1,
    MENT_DEFINITION = 1,
    MENT_OWNER = 3
};
/* The words of a frame, and those that end its environment, in the order of their addresses. */
enum {
    EP,
    PC,
    ISEQ
};
enum {
    ENV_METHOD,
    ENV_PREVIOUS,
    ENV_FLAGS
};

enum {
    MAX_THREADS = 65536,
    MAX_BLOCK_LEVELS = 64,
    MAX_STRUCTURE_BYTES = 4096
};

/*
 * The offsets of the list heads in a ractor change even between patch releases, so they are taken
 * from the main ractor: the head is the one node of the circular list that is no thread.
 */
static uint64_t find_thread_list(const struct ruby_vm *vm, uint64_t thread)
{
    for (int i = 0; i < MAX_THREADS && thread; i++) {
        if (ruby_word(vm, thread + vm->release->thread_vm) != vm->address)
            return i ? thread : 0;
        thread = ruby_word(vm, thread);
    }
    return 0;
}

bool ruby_find_layout(struct ruby_vm *vm, uint64_t vm_pointer, struct script_layout *layout)
{
    const struct ruby_release *release = vm->release;
    bool has_ractors = release->version >= 300;

    vm->address = ruby_word(vm, vm_pointer);
    if (!vm->address)
        return false;

    uint64_t thread = ruby_word(vm, vm->address + release->vm_main_thread);
    uint64_t owner = has_ractors ? ruby_word(vm, thread + THREAD_RACTOR) : vm->address;
    uint64_t groups = has_ractors ? vm->address + VM_RACTOR_SET : vm_pointer;
    uint64_t group = ruby_word(vm, groups), list = find_thread_list(vm, thread);
    if (!list || list - owner >= MAX_STRUCTURE_BYTES || group - owner >= MAX_STRUCTURE_BYTES)
        return false;
    *layout = (struct script_layout){
        .threads = {.groups = groups,
                    .next_group = has_ractors ? 0 : SCRIPT_NONE,
                    .first_thread = (int)(list - group),
                    .next_thread = 0,
                    .state = release->thread_ec,
                    .key = release->ec_stack_start},
        .top = EC_CFP,
        .top_inner = SCRIPT_NONE,
        .previous = SCRIPT_NONE,
        .stride = release->control_frame_bytes,
        .array_base = EC_VM_STACK,
        .array_size = EC_VM_STACK_SIZE,
        .direct = {[EP] = CFP_EP, [PC] = CFP_PC, [ISEQ] = CFP_ISEQ, SCRIPT_NONE},
        .indirect = {[ENV_METHOD] = -16, [ENV_PREVIOUS] = -8, [ENV_FLAGS] = 0},
    };
    return true;
}

/* The kind of an internal object, or -1. */
static int read_imemo(const struct ruby_vm *vm, uint64_t value, struct ruby_object *object)
{
    if (ruby_object(vm, value, object) != RUBY_T_IMEMO)
        return -1;
    return (int)(object->flags >> RUBY_FL_USHIFT & 0xf);
}

/* A method that has set $~ or $_ keeps its entry in the object that holds those. */
static bool read_method_entry(const struct ruby_vm *vm, uint64_t value, struct ruby_object *entry)
{
    int kind = read_imemo(vm, value, entry);

    if (kind == IMEMO_SVAR)
        kind = read_imemo(vm, entry->fields[SVAR_CREF_OR_ME], entry);
    return kind == IMEMO_MENT;
}

static const char *method_name(const struct ruby_vm *vm, const struct ruby_object *entry)
{
    return ruby_id_name(vm, ruby_word(vm, entry->fields[MENT_DEFINITION] + DEFINITION_ORIGINAL_ID));
}

/*
 * The method entry of the environment that a block was written in. Unless a Proc has moved that to
 * the heap, it belongs to one of the callers, and may be gone from the stack by now.
 */
static uint64_t method_of(const struct ruby_vm *vm, const struct script_capture *capture,
                          size_t index)
{
    uint64_t env[SCRIPT_INDIRECT_WORDS];

    memcpy(env, capture->frames[index].indirect, sizeof(env));
    for (int level = 0; !(env[ENV_FLAGS] & VM_ENV_FLAG_LOCAL); level++) {
        uint64_t previous = env[ENV_PREVIOUS] & ~3ULL;
        size_t caller = index + 1;

        if (level == MAX_BLOCK_LEVELS)
            return 0;
        while (caller < capture->depth && capture->frames[caller].direct[EP] != previous)
            caller++;
        if (caller < capture->depth)
            memcpy(env, capture->frames[caller].indirect, sizeof(env));
        else if (process_read(vm->process, previous - ENV_FLAGS * sizeof(*env), env,
                              (ENV_FLAGS + 1) * sizeof(*env)))
            return 0;
    }
    return env[ENV_METHOD];
}

static void name_c_method(const struct ruby_vm *vm, uint64_t method, struct named_frame *named)
{
    struct ruby_object entry;

    if (!read_method_entry(vm, method, &entry))
        return;

    uint64_t fingerprint = entry.fields[MENT_DEFINITION] * 31 + entry.fields[MENT_OWNER];
    if (fingerprint != named->fingerprint) {
        const char *name = method_name(vm, &entry);
        const char *class = ruby_class_name(vm, entry.fields[MENT_OWNER]);

        if (!name)
            return;
        named->frame.name = class ? text_format("%s.%s", class, name) : name;
        named->fingerprint = fingerprint;
    }
    name_cache_trust(named);
}

/*
 * "block in total" becomes "block in Cart.total". A running thread may have replaced the method
 * entry between two reads; then the name that this code had the last time serves.
 */
static const char *qualify(const struct ruby_vm *vm, struct table *names, const char *label,
                           const struct ruby_body *body, uint64_t method)
{
    const uint64_t key[] = {body->iseq_encoded, body->label};
    struct named_frame *last = table_put(names, key, sizeof(key), sizeof(*last));
    const char *base = ruby_string(vm, body->base_label);
    struct ruby_object entry;

    if (!last || !base || strlen(base) > strlen(label))
        return label;
    if (read_method_entry(vm, method, &entry) && method_name(vm, &entry) == base) {
        const char *class = ruby_class_name(vm, entry.fields[MENT_OWNER]);
        int prefix = (int)(strlen(label) - strlen(base));

        last->frame.name = class ? text_format("%.*s%s.%s", prefix, label, class, base) : label;
        last->fingerprint = (uintptr_t)label;
    }
    return last->fingerprint == (uintptr_t)label ? last->frame.name : label;
}

static void name_code(const struct ruby_vm *vm, struct table *names,
                      const struct script_words *words, uint64_t method, struct named_frame *named)
{
    struct ruby_object iseq;
    struct ruby_body body;

    if (read_imemo(vm, words->direct[ISEQ], &iseq) != IMEMO_ISEQ ||
        process_read(vm->process, iseq.fields[ISEQ_BODY], &body, sizeof(body)))
        return;

    uint64_t fingerprint = (body.iseq_encoded * 31 + body.label) * 31 + body.pathobj;
    if (fingerprint != named->fingerprint) {
        const char *label = ruby_string(vm, body.label);
        /* A path that differs from the real path is the first of a pair. */
        const char *file = ruby_string(vm, ruby_array_element(vm, body.pathobj, 0) ?: body.pathobj);

        if (!label || !file)
            return;
        named->frame = (struct script_frame){
            .name = qualify(vm, names, label, &body, method),
            .file = file,
            .line = ruby_line(vm, iseq.fields[ISEQ_BODY], &body, words->direct[PC])};
        /* Code from eval is soon freed, and the next one takes all of its addresses. */
        if (!strncmp(file, "(eval", strlen("(eval")))
            return;
        named->fingerprint = fingerprint;
    }
    name_cache_trust(named);
}

static struct script_frame name_frame(const struct ruby_vm *vm, struct table *names,
                                      const struct script_capture *capture, size_t index)
{
    const struct script_words *words = &capture->frames[index];
    uint64_t iseq = words->direct[ISEQ], method = method_of(vm, capture, index);
    const uint64_t key[] = {iseq, iseq ? words->direct[PC] : 0, method};
    struct named_frame *named = name_cache_entry(names, key, sizeof(key));

    if (!named)
        return (struct script_frame){0};
    if (!name_cache_is_fresh(named)) {
        if (iseq)
            name_code(vm, names, words, method, named);
        else
            name_c_method(vm, method, named);
    }
    return named->frame;
}

void ruby_name_frames(const struct ruby_vm *vm, struct table *names,
                      const struct script_capture *capture, struct script_stack *script)
{
    script->depth = 0;
    script->truncated = capture->truncated;
    for (size_t i = 0; i < capture->depth; i++) {
        const struct script_words *words = &capture->frames[i];
        uint64_t flags = words->indirect[ENV_FLAGS], magic = flags & VM_FRAME_MAGIC_MASK;
        bool is_c = flags & VM_FRAME_FLAG_CFRAME;

        /* Left out: blocks that are written in C, and the frame that begins every stack. */
        if (words->direct[ISEQ] ? magic == VM_FRAME_MAGIC_DUMMY || (is_c && !words->direct[PC])
                                : magic != VM_FRAME_MAGIC_CFUNC)
            continue;

        struct script_frame frame = name_frame(vm, names, capture, i);
        if (!frame.name)
            frame.name = text_format("[unknown]");
        frame.is_entry = !is_c && (flags & VM_FRAME_FLAG_FINISH);
        script_stack_push(script, &frame);
    }
}
