/*
 * Times native, Go and kernel functions. An entry and its return pair by where the return address
 * is, which survives recursion, exceptions and swapped stacks. Go moves its stacks, so there the
 * place is a goroutine and a distance from the top of its stack.
 */
#include "bpfobj/tally.h"

#define GOROUTINE_STACK_TOP 8
#define PAGE_OFFSET_MASK 0xfff

INLINE struct place thread_place(const struct hit_context *hit, uint32_t label)
{
    return (struct place){.tgid = hit->tgid, .label = label, .owner = hit->tid};
}

INLINE struct place coroutine_place(const struct hit_context *hit, uint64_t coroutine)
{
    return (struct place){.tgid = hit->tgid, .label = LABEL_THREAD, .owner = coroutine};
}

INLINE void partner_note(const struct place *place, uint64_t id, const int create)
{
    struct partner *known = map_lookup(MAP_SCOPES, place);

    if (!known && create) {
        struct partner first = {.id = id};

        map_insert(MAP_SCOPES, place, &first);
    } else if (known && known->id != id) {
        known->id = id;
        known->since_ns = helper_time_ns();
    }
}

INLINE uint64_t partner_since(const struct place *place)
{
    struct partner *known = map_lookup(MAP_SCOPES, place);

    return known ? known->since_ns : ~0ULL;
}

/*
 * Go before 1.17 keeps the goroutine in thread-local storage, which BPF cannot find. And a thread's
 * time on a CPU is a goroutine's only while the two have no other partner.
 */
INLINE void coroutine_note(const struct hit_context *hit, uint64_t coroutine)
{
    struct place place = thread_place(hit, LABEL_COROUTINE);

    partner_note(&place, coroutine, 1);
}

INLINE void thread_note(const struct hit_context *hit, uint64_t coroutine, const int create)
{
    struct place place = coroutine_place(hit, coroutine);

    partner_note(&place, hit->tid, create);
}

INLINE uint64_t coroutine_shared_ns(const struct hit_context *hit, uint64_t coroutine)
{
    struct place place = thread_place(hit, LABEL_COROUTINE);
    uint64_t thread_ns = partner_since(&place);

    place = coroutine_place(hit, coroutine);
    uint64_t coroutine_ns = partner_since(&place);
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
    struct place place = thread_place(hit, LABEL_COROUTINE);
    struct partner *noted = map_lookup(MAP_SCOPES, &place);
    return noted ? noted->id : 0;
}

/* False if the call's goroutine is unknown. */
INLINE int call_place(const struct hit_context *hit, struct place *place)
{
    *place = (struct place){.tgid = hit->tgid, .label = hit->label};
    place->position = operand(hit->context, OPERAND_POSITION);
    if (!param(PARAM_IN_COROUTINE))
        return 1;
    place->owner = coroutine_find(hit);
    if (!place->owner)
        return 0;
    place->position = read_word(place->owner + GOROUTINE_STACK_TOP) - place->position;
    return 1;
}

/*
 * False if the entry at this place was left by a call that never returned. A uretprobe's
 * trampoline, which starts a page, may stand in for either address; so may the 0 of a site that
 * cannot see it.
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
    struct place place;

    if (!hit_begin(&hit, context))
        return 0;
    if (!call_place(&hit, &place)) {
        tally_call(&hit, hit.label, STRING_ABSENT, STRING_ABSENT);
        hit_count(&hit, COUNTER_ENTERED);
        return 0;
    }
    if (param(PARAM_REENTERS)) {
        struct open_call *open = map_lookup(MAP_OPEN_CALLS, &place);

        if (open && call_matches(&hit, open->check))
            return 0;
    }
    if (param(PARAM_CONTINUES)) {
        struct open_call *open = map_lookup(MAP_OPEN_CALLS, &place);

        if (open && open->continues) {
            open->continues = 0;
            tally_call(&hit, hit.label, STRING_ABSENT, STRING_ABSENT);
            return 0;
        }
    }
    struct open_call frame = {.owner = param(PARAM_IN_COROUTINE) ? place.owner : hit.tid,
                              .check = operand(context, OPERAND_RETURN_ADDRESS)};
    if (frame_open(&hit, &frame))
        frame_start(&hit, &place, &frame);
    return 0;
}

PROGRAM("kprobe", function_leave)
{
    struct hit_context hit;
    struct place place;

    if (!hit_begin(&hit, context) || !call_place(&hit, &place))
        return 0;
    struct open_call *frame = map_lookup(MAP_OPEN_CALLS, &place);
    if (!frame)
        return 0;
    if (param(PARAM_CONTINUES)) {
        frame->continues = call_matches(&hit, frame->check);
        return 0;
    }
    if (call_matches(&hit, frame->check))
        frame_close(&hit, frame, 0);
    map_delete(MAP_OPEN_CALLS, &place);
    return 0;
}

/* Inside a pid namespace, user space needs a record from a thread to learn its id. */
INLINE void thread_greet(const struct hit_context *hit)
{
    struct place place = thread_place(hit, LABEL_ID_MAPPED);
    struct scope greeted = {0};

    if (!map_lookup(MAP_SCOPES, &place) && map_insert(MAP_SCOPES, &place, &greeted) == 0)
        hit_send_id_mapping(hit);
}

PROGRAM("kprobe", slow_enter)
{
    const struct registers *registers = context;
    struct hit_context hit;
    struct place place;

    if (!hit_begin(&hit, context))
        return 0;
    if (param(PARAM_MAP_THREAD_IDS))
        thread_greet(&hit);
    if (!call_place(&hit, &place)) {
        hit_count(&hit, COUNTER_ENTERED);
        return 0;
    }
    if (param(PARAM_REENTERS)) {
        struct call *open = map_lookup(MAP_SLOW_CALLS, &place);

        if (open && call_matches(&hit, open->return_address))
            return 0;
    }
    if (param(PARAM_CONTINUES)) {
        struct call *open = map_lookup(MAP_SLOW_CALLS, &place);

        if (open && open->continues) {
            open->continues = 0;
            return 0;
        }
    }

    if (param(PARAM_NOTE_THREAD))
        thread_note(&hit, place.owner, 1);

    struct call call = {.site = hit.site, .tid = hit.tid};
    call.return_address = operand(context, OPERAND_RETURN_ADDRESS);
    UNROLL
    for (int i = 0; i < CALL_ARGUMENTS; i++)
        call.arguments[i] = operand(context, OPERAND_ARG + i);
    if (param(PARAM_COROUTINE_ID_OFFSET))
        call.coroutine_id = read_word(place.owner + param(PARAM_COROUTINE_ID_OFFSET));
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
    if (map_replace(MAP_SLOW_CALLS, &place, &call))
        hit_count(&hit, COUNTER_MAP_FULL);
    else
        hit_count(&hit, COUNTER_ENTERED);
    return 0;
}

INLINE void slow_send(const struct hit_context *hit, const struct call *call, uint64_t coroutine,
                      uint64_t duration_ns)
{
    struct slow_record record = {.header = hit_header(hit, hit->site),
                                 .start_ns = call->start_ns,
                                 .duration_ns = duration_ns,
                                 .coroutine_id = call->coroutine_id,
                                 .entry_tid = call->tid};

    UNROLL
    for (int i = 0; i < CALL_ARGUMENTS; i++)
        record.arguments[i] = call->arguments[i];
    record.result = operand(hit->context, OPERAND_ARG);
    record.return_address = call->return_address;
    record.entry_stack = call->entry_stack;
    if (param(PARAM_NOTE_THREAD))
        record.shared_ns = coroutine_shared_ns(hit, coroutine);

    char comm[COMM_SIZE] __attribute__((aligned(8))) = {0};
    helper_comm(comm, sizeof(comm));
    __builtin_memcpy(record.comm, comm, sizeof(comm));
    if (param(PARAM_STACKS))
        hit_send(hit, MAP_STACK_OUTPUT, &record);
    else
        hit_send(hit, MAP_OUTPUT, &record);
}

PROGRAM("kprobe", slow_leave)
{
    struct hit_context hit;
    struct place place;

    if (!hit_begin(&hit, context) || !call_place(&hit, &place))
        return 0;
    struct call *call = map_lookup(MAP_SLOW_CALLS, &place);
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
        if (duration_ns >= param(PARAM_THRESHOLD))
            slow_send(&hit, call, place.owner, duration_ns);
    }
    map_delete(MAP_SLOW_CALLS, &place);
    return 0;
}
