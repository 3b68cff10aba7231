/*
 * Times native, Go and kernel functions. An entry and its return are paired by the position of the
 * return address on the stack, which survives recursion, exceptions and swapped stacks. Go moves
 * its stacks, so there the key is the goroutine and a distance from the top of its stack.
 *
 * An interpreter's calls are paired by the address of a frame, and a pair of USDT probes by thread.
 */
#include "bpfobj/arguments.h"
#include "bpfobj/script_start.h"
#include "bpfobj/strings.h"
#include "bpfobj/timing.h"

#define GOROUTINE_STACK_TOP 8
#define PAGE_OFFSET_MASK 0xfff

INLINE struct state_key coroutine_key(const struct hit_context *hit, uint64_t coroutine)
{
    return (struct state_key){.tgid = hit->tgid, .label = LABEL_THREAD, .owner = coroutine};
}

INLINE void binding_note(const struct state_key *key, uint64_t id, const int create)
{
    struct binding *known = map_lookup(MAP_SCOPES, key);

    if (!known && create) {
        struct binding first = {.id = id};

        map_insert(MAP_SCOPES, key, &first);
    } else if (known && known->id != id) {
        known->id = id;
        known->since_ns = helper_time_ns();
    }
}

INLINE uint64_t binding_since(const struct state_key *key)
{
    struct binding *known = map_lookup(MAP_SCOPES, key);

    return known ? known->since_ns : ~0ULL;
}

/*
 * Each thread's goroutine is noted for two reasons. Go before 1.17 keeps it in thread-local
 * storage, which BPF cannot find. And a thread's CPU time counts for a goroutine only if the
 * goroutine stayed on that thread and no other goroutine ran there.
 */
INLINE void coroutine_note(const struct hit_context *hit, uint64_t coroutine)
{
    struct state_key key = thread_key(hit, LABEL_COROUTINE);

    binding_note(&key, coroutine, 1);
}

INLINE void thread_note(const struct hit_context *hit, uint64_t coroutine, const int create)
{
    struct state_key key = coroutine_key(hit, coroutine);

    binding_note(&key, hit->tid, create);
}

INLINE uint64_t coroutine_shared_ns(const struct hit_context *hit, uint64_t coroutine)
{
    struct state_key key = thread_key(hit, LABEL_COROUTINE);
    uint64_t thread_ns = binding_since(&key);

    key = coroutine_key(hit, coroutine);
    uint64_t coroutine_ns = binding_since(&key);
    return thread_ns > coroutine_ns ? thread_ns : coroutine_ns;
}

INLINE uint64_t coroutine_find(const struct hit_context *hit)
{
    if (has_operand(OPERAND_COROUTINE)) {
        uint64_t coroutine = operand(hit->context, OPERAND_COROUTINE);

        if (param(PARAM_NOTE_COROUTINE))
            coroutine_note(hit, coroutine);
        return coroutine;
    }
    struct state_key key = thread_key(hit, LABEL_COROUTINE);
    struct binding *noted = map_lookup(MAP_SCOPES, &key);
    return noted ? noted->id : 0;
}

/* The fiber that an interpreter is running, or else the thread. */
INLINE uint64_t frame_owner(const struct hit_context *hit)
{
    if (!has_operand(OPERAND_FRAME) ||
        !(has_operand(OPERAND_COROUTINE) || param(PARAM_NOTE_COROUTINE)))
        return hit->tid;
    return coroutine_find(hit) ?: hit->tid;
}

/* False if the call's goroutine is unknown. */
INLINE int call_key(const struct hit_context *hit, struct state_key *key)
{
    *key = (struct state_key){.tgid = hit->tgid, .label = hit->label};
    key->position = operand(hit->context, OPERAND_POSITION);
    if (has_operand(OPERAND_FRAME) && !key->position)
        key->position = hit->tid;
    if (!param(PARAM_IN_COROUTINE))
        return 1;
    key->owner = coroutine_find(hit);
    if (!key->owner)
        return 0;
    key->position = read_word(key->owner + GOROUTINE_STACK_TOP) - key->position;
    return 1;
}

/*
 * False if the entry under this key was left behind by a call that never returned. An address at
 * the start of a page matches any other: it is the trampoline of another tracer's uretprobe, or the
 * 0 of a site that cannot see the return address.
 */
INLINE int call_matches(const struct hit_context *hit, uint64_t at_entry)
{
    uint64_t now = operand(hit->context, OPERAND_RETURN_ADDRESS);

    return now == at_entry || !(now & PAGE_OFFSET_MASK) || !(at_entry & PAGE_OFFSET_MASK);
}

PROGRAM("kprobe", coroutine_switch)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    uint64_t coroutine = operand(context, OPERAND_ARG);
    coroutine_note(&hit, coroutine);
    if (param(PARAM_NOTE_THREAD))
        thread_note(&hit, coroutine, 0);
    return 0;
}

PROGRAM("kprobe", function_enter)
{
    struct hit_context hit;
    struct state_key key;

    if (!hit_begin(&hit, context))
        return 0;
    if (!call_key(&hit, &key)) {
        count_call(&hit, hit.label, STRING_ABSENT, STRING_ABSENT);
        hit_count(&hit, COUNTER_ENTERED);
        return 0;
    }
    if (param(PARAM_REENTERS)) {
        struct open_call *open = map_lookup(MAP_OPEN_CALLS, &key);

        if (open && call_matches(&hit, open->check))
            return 0;
    }
    if (param(PARAM_CONTINUES)) {
        struct open_call *open = map_lookup(MAP_OPEN_CALLS, &key);

        if (open && open->continues) {
            open->continues = 0;
            count_call(&hit, hit.label, STRING_ABSENT, STRING_ABSENT);
            return 0;
        }
    }
    uint64_t first = method_name_part(&hit, 0), second = method_name_part(&hit, 1);
    uint64_t owner = param(PARAM_IN_COROUTINE) ? key.owner : frame_owner(&hit);
    struct open_call call = {.strings = {first, second},
                             .owner = owner,
                             .check = operand(context, OPERAND_RETURN_ADDRESS)};
    if (call_open(&hit, &call))
        call_start(&hit, &key, &call, has_operand(OPERAND_FRAME));
    return 0;
}

PROGRAM("kprobe", function_leave)
{
    struct hit_context hit;
    struct state_key key;

    if (!hit_begin(&hit, context) || !call_key(&hit, &key))
        return 0;
    struct open_call *call = map_lookup(MAP_OPEN_CALLS, &key);
    if (!call || !call->start_ns)
        return 0;
    if (param(PARAM_CONTINUES)) {
        call->continues = call_matches(&hit, call->check);
        return 0;
    }
    if (call_matches(&hit, call->check))
        call_close(&hit, call, 0);
    if (call->kept)
        call->start_ns = 0;
    else
        map_delete(MAP_OPEN_CALLS, &key);
    return 0;
}

/* Inside a pid namespace, user space needs a record from a thread to learn its id. */
INLINE void thread_send_id_mapping(const struct hit_context *hit)
{
    struct state_key key = thread_key(hit, LABEL_ID_MAPPED);
    struct scope sent = {0};

    if (!map_lookup(MAP_SCOPES, &key) && map_insert(MAP_SCOPES, &key, &sent) == 0)
        hit_send_id_mapping(hit);
}

INLINE int method_is_unwanted(const struct hit_context *hit, uint64_t first, uint64_t second)
{
    struct state_key key = {hit->tgid, LABEL_UNWANTED, first, second};

    return map_lookup(MAP_SCOPES, &key) != 0;
}

PROGRAM("kprobe", slow_enter)
{
    const struct registers *registers = context;
    struct hit_context hit;
    struct state_key key;

    if (!hit_begin(&hit, context))
        return 0;
    if (param(PARAM_MAP_THREAD_IDS))
        thread_send_id_mapping(&hit);
    if (!call_key(&hit, &key)) {
        hit_count(&hit, COUNTER_ENTERED);
        return 0;
    }
    if (param(PARAM_REENTERS)) {
        struct slow_entry *open = map_lookup(MAP_SLOW_CALLS, &key);

        if (open && call_matches(&hit, open->return_address))
            return 0;
    }
    if (param(PARAM_CONTINUES)) {
        struct slow_entry *open = map_lookup(MAP_SLOW_CALLS, &key);

        if (open && open->continues) {
            open->continues = 0;
            return 0;
        }
    }

    if (param(PARAM_NOTE_THREAD))
        thread_note(&hit, key.owner, 1);

    uint64_t first = method_name_part(&hit, 0), second = method_name_part(&hit, 1);
    if (param(PARAM_FILTERS_METHODS) && method_is_unwanted(&hit, first, second))
        return 0;
    if (arguments_have_strings()) {
        struct slow_entry *abandoned = map_lookup(MAP_SLOW_CALLS, &key);

        if (abandoned)
            arguments_delete(&hit, abandoned->tid, abandoned->arguments_id);
    }

    uint64_t arguments_id = arguments_store(&hit);
    struct slow_entry call = {
        .site = hit.site, .tid = hit.tid, .name = {first, second}, .arguments_id = arguments_id};
    call.return_address = operand(context, OPERAND_RETURN_ADDRESS);
    UNROLL
    for (int i = 0; i < CALL_ARGUMENTS; i++)
        call.arguments[i] = operand(context, OPERAND_ARG + i);
    if (param(PARAM_COROUTINE_ID_OFFSET))
        call.coroutine_id = read_word(key.owner + param(PARAM_COROUTINE_ID_OFFSET));
    UNROLL
    for (int i = CPU_R15; i <= CPU_BX; i++)
        call.registers[i] = registers->value[i];
    call.registers[CALL_SAVED_IP] = registers->value[CPU_IP];
    call.registers[CALL_SAVED_SP] = registers->value[CPU_SP];
    if (param(PARAM_STACK_MAP)) {
        long id = helper_stack_id(context, param(MAP_KERNEL_STACKS), 0);

        call.entry_stack = id >= 0 ? id + 1 : 0;
    }

    call.start_ns = helper_time_ns();
    if (map_replace(MAP_SLOW_CALLS, &key, &call))
        hit_count(&hit, COUNTER_MAP_FULL);
    else
        hit_count(&hit, COUNTER_ENTERED);
    return 0;
}

/* Deletes the entry too, because the sending may not return. */
INLINE void slow_send(const struct hit_context *hit, const struct slow_entry *call,
                      const struct state_key *key, uint64_t duration_ns)
{
    struct slow_record record = {.header = hit_header(hit, hit->site),
                                 .start_ns = call->start_ns,
                                 .duration_ns = duration_ns,
                                 .coroutine_id = call->coroutine_id,
                                 .entry_tid = call->tid,
                                 .arguments_id = call->arguments_id,
                                 .name = {call->name[0], call->name[1]}};

    UNROLL
    for (int i = 0; i < CALL_ARGUMENTS; i++)
        record.arguments[i] = call->arguments[i];
    record.result = operand(hit->context, OPERAND_ARG);
    record.return_address = call->return_address;
    record.entry_stack = call->entry_stack;
    if (param(PARAM_NOTE_THREAD))
        record.shared_ns = coroutine_shared_ns(hit, key->owner);

    char comm[COMM_SIZE] __attribute__((aligned(8))) = {0};
    helper_comm(comm, sizeof(comm));
    __builtin_memcpy(record.comm, comm, sizeof(comm));
    map_delete(MAP_SLOW_CALLS, key);
    if (param(PARAM_STACKS))
        hit_send_with_stack(hit, &record);
    else
        hit_send(hit, MAP_OUTPUT, &record);
}

PROGRAM("kprobe", slow_leave)
{
    struct hit_context hit;
    struct state_key key;

    if (!hit_begin(&hit, context) || !call_key(&hit, &key))
        return 0;
    struct slow_entry *call = map_lookup(MAP_SLOW_CALLS, &key);
    if (!call)
        return 0;
    if (param(PARAM_CONTINUES)) {
        call->continues = call_matches(&hit, call->return_address);
        return 0;
    }
    uint64_t duration_ns = helper_time_ns() - call->start_ns;
    if (param(PARAM_ABANDONS)) {
        hit_count(&hit, COUNTER_ABANDONED);
    } else if (call_matches(&hit, call->return_address)) {
        hit_count(&hit, COUNTER_LEFT);
        if (duration_ns >= param(PARAM_THRESHOLD)) {
            slow_send(&hit, call, &key, duration_ns);
            return 0;
        }
    }
    arguments_delete(&hit, call->tid, call->arguments_id);
    map_delete(MAP_SLOW_CALLS, &key);
    return 0;
}
