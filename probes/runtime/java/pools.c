/* The usage of each memory pool, which a collector's manager surveys before and after it works. */
#include <inttypes.h>
#include <stdio.h>

#include "compat/util/error.h"
#include "compat/util/text.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/java/java.h"
#include "symbolize/java/hotspot.h"
#include "symbolize/x86/decode.h"

/* The probes' arguments, after the two names and their lengths. */
enum {
    ARG_USED = 5,
    ARG_MAX = 7,
};

/* VMStructs lists none of these. They have not moved since Java 10. */
enum {
    MANAGER_NAME = 0x60,
    USAGE_USED = 8,
    USAGE_MAX = 24,
};

static const char SURVEY_BEFORE[] = "_ZN15GCMemoryManager8gc_beginEbbb";
static const char SURVEY_AFTER[] = "_ZN15GCMemoryManager6gc_endE";
static const char NO_POOLS[] = "the rows for memory pools are left out: this JVM has no USDT "
                               "probes for them, and its memory managers are not known";

struct usage_key {
    const char *manager, *pool;
};

struct usage {
    uint64_t time_ns;
    int64_t used, max; /* a max of -1 is Java's "undefined" */
};

/* A thread that is asking the pools in turn. */
struct survey {
    const char *manager;
    bool after;
    size_t answers;
};

static int plan_probe(struct tracee *tracee, const char *name, enum java_tag tag, struct plan *plan)
{
    size_t first = plan->count;
    int err =
        script_plan_tagged(tracee, "hotspot", name, 0xf | 1 << ARG_USED | 1 << ARG_MAX, tag, plan);

    for (size_t i = first; i < plan->count; i++) {
        struct site *site = &plan->sites[i];

        site->strings[0] = (struct site_string){site->args[0], site->args[1]};
        site->strings[1] = (struct site_string){site->args[2], site->args[3]};
    }
    return err;
}

static bool is_virtual_call(const struct x86_instruction *instruction)
{
    return instruction->flow == X86_CALL && instruction->indirect && instruction->memory.present &&
           instruction->memory.base != CPU_IP;
}

/*
 * The only virtual function that a survey calls is MemoryPool::get_memory_usage(), which returns
 * the address of its result. So the instruction after each such call sees one pool's answer.
 */
static int plan_answers(const struct module *libjvm, const struct symbol *function,
                        struct plan *plan)
{
    size_t available = 0, first = plan->count;
    const uint8_t *code = elf_file_bytes(libjvm->file, function->address, &available);
    struct x86_instruction instruction;
    bool answered = false;

    if (!code || available < function->size)
        return -ENOENT;
    for (size_t at = 0; at < function->size; at += instruction.length) {
        if (!x86_decode(code + at, function->size - at, function->address + at, &instruction) ||
            (answered && instruction.probing == X86_UNPROBEABLE))
            return -ENOENT;
        if (answered) {
            struct site *site = plan_add(plan);

            if (!site)
                return error_no_memory();
            *site = (struct site){
                .at.kind = PROBE_USER,
                .at.module = *libjvm,
                .at.address = instruction.address,
                .label = text_format("%s+0x%zx", function->name, at),
                .tag = JAVA_SURVEY_ANSWER,
                .at.single_steps = instruction.probing != X86_EMULATED,
                .args = {[ARG_USED] = operand_load(operand_register(CPU_AX), USAGE_USED, 8),
                         [ARG_MAX] = operand_load(operand_register(CPU_AX), USAGE_MAX, 8)}};
        }
        answered = is_virtual_call(&instruction);
    }
    return plan->count > first ? 0 : -ENOENT;
}

static int plan_survey(const struct module *libjvm, const char *name, enum java_tag tag,
                       struct plan *plan)
{
    struct site *entry;
    int err = java_plan_entry(plan, libjvm, name, 1, tag, &entry);

    if (err)
        return err;
    entry->strings[0].pointer = operand_load(entry->args[0], MANAGER_NAME, 8);
    return plan_answers(libjvm, java_find_function(libjvm, name), plan);
}

static void learn_pools(struct tracee *tracee, struct java_state *state)
{
    struct hotspot *jvm = java_hotspot(tracee);

    if (jvm && state && !state->pool_count)
        state->pool_count = hotspot_pool_names(jvm, state->pool_names, JAVA_MAX_POOLS);
}

int java_plan_pools(struct tracee *tracee, struct plan *plan)
{
    const struct module *libjvm = &tracee->module;
    size_t first = plan->count;
    int err;

    if (usdt_present(libjvm, "hotspot", "mem__pool__gc__begin")) {
        err = plan_probe(tracee, "mem__pool__gc__end", JAVA_POOL_AFTER, plan);
        return err ? err : plan_probe(tracee, "mem__pool__gc__begin", JAVA_POOL_BEFORE, plan);
    }
    /* Older managers are of a class each, and have no field for the name. */
    err = java_find_function(libjvm, "_ZN15GCMemoryManagerC1EPKc") ? 0 : -ENOENT;
    if (!err)
        err = plan_survey(libjvm, SURVEY_AFTER, JAVA_SURVEY_AFTER, plan);
    if (!err)
        err = plan_survey(libjvm, SURVEY_BEFORE, JAVA_SURVEY_BEFORE, plan);
    if (err && err != -ENOMEM) {
        plan->count = first;
        script_warn_once(NO_POOLS);
        return 0;
    }
    learn_pools(tracee, java_state_of(tracee));
    return err;
}

static bool note_usage(struct java_state *state, struct usage_key key, bool after,
                       const struct hit *hit, struct java_row *row)
{
    struct usage now = {hit->time_ns, hit->args[ARG_USED], hit->args[ARG_MAX]};
    struct usage *before = after ? table_get(&state->usages, &key, sizeof(key))
                                 : table_put(&state->usages, &key, sizeof(key), sizeof(now));

    if (!before)
        return false;
    if (!after) {
        *before = now;
        return false;
    }
    *row = (struct java_row){.start_ns = before->time_ns,
                             .end_ns = now.time_ns,
                             .changes_nothing = before->used == now.used && before->max == now.max};
    snprintf(row->description, sizeof(row->description),
             "%.32s %.32s used=%" PRId64 "->%" PRId64 " max=%" PRId64 "->%" PRId64, key.manager,
             key.pool, before->used, now.used, before->max, now.max);
    table_remove(&state->usages, before);
    return true;
}

static bool note_answer(struct tracee *tracee, const struct hit *hit, struct java_row *row)
{
    struct java_state *state = tracee->state;
    struct survey *survey = table_get(&state->surveys, &hit->tid, sizeof(hit->tid));

    learn_pools(tracee, state);
    if (!state->pool_count)
        script_warn_once("some rows for memory pools are left out: their names could not be read");
    /* Once every pool has answered, the manager asks its own pools again. */
    if (!survey || survey->answers >= state->pool_count)
        return false;
    struct usage_key key = {survey->manager, state->pool_names[survey->answers++]};
    return note_usage(state, key, survey->after, hit, row);
}

bool java_decode_pool(struct tracee *tracee, const struct hit *hit, struct java_row *row)
{
    struct java_state *state = tracee->state;
    enum java_tag tag = hit->site->tag;

    if (tag == JAVA_POOL_BEFORE || tag == JAVA_POOL_AFTER)
        return note_usage(state, (struct usage_key){hit->strings[0], hit->strings[1]},
                          tag == JAVA_POOL_AFTER, hit, row);
    if (tag == JAVA_SURVEY_ANSWER)
        return note_answer(tracee, hit, row);

    struct survey *survey =
        table_put(&state->surveys, &hit->tid, sizeof(hit->tid), sizeof(*survey));
    if (survey)
        *survey = (struct survey){.manager = hit->strings[0], .after = tag == JAVA_SURVEY_AFTER};
    return false;
}
