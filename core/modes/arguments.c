#include "core/modes/arguments.h"
#include "compat/util/array.h"

#include <sys/param.h>

static unsigned words_of(enum argument_type type, bool in_go)
{
    return type == ARGUMENT_STRING && in_go ? 2 : 1;
}

unsigned arguments_words(const struct argument_types *types, bool in_go)
{
    unsigned words = 0;

    for (size_t i = 0; i < types->count; i++)
        words += words_of(types->types[i], in_go);
    return words;
}

void arguments_plan(const struct argument_types *types, struct plan *plan)
{
    for (struct site *site = plan->sites; site < array_end(plan->sites, plan->count); site++) {
        for (size_t i = 0, word = 0; i < types->count; i++) {
            site->string_arguments |= (types->types[i] == ARGUMENT_STRING) << word;
            word += words_of(types->types[i], site->in_coroutine);
        }
    }
}

/* Returns how many bytes of the string's blocks there are. */
static size_t read_blocks(const struct maps *maps, const struct stored_arguments *stored,
                          size_t word, char *bytes)
{
    struct state_key key = {stored->tgid, word * ARGUMENT_BLOCKS, stored->tid, stored->id};
    size_t count = 0;

    for (size_t part = 0; part < ARGUMENT_BLOCKS; part++, key.label++) {
        count += count == part &&
                 maps_lookup(maps, MAP_ARGUMENTS, &key, bytes + part * ARGUMENT_BLOCK_BYTES);
        if (stored->has_returned)
            maps_delete(maps, MAP_ARGUMENTS, &key);
    }
    return count * ARGUMENT_BLOCK_BYTES;
}

static void read_string(const struct maps *maps, const struct stored_arguments *stored, size_t word,
                        bool has_length, char *bytes, struct argument *argument)
{
    size_t start = argument->value % ARGUMENT_BLOCK_BYTES,
           end = read_blocks(maps, stored, word, bytes);

    if (has_length && !stored->words[word + 1])
        argument->text = "";
    if (end <= start)
        return;
    argument->text = bytes + start;
    argument->length = has_length ? MIN(stored->words[word + 1], end - start)
                                  : strnlen(argument->text, end - start);
    argument->is_cut =
        has_length ? argument->length < stored->words[word + 1] : argument->length == end - start;
}

void arguments_read(const struct maps *maps, const struct argument_types *types,
                    const struct site *site, const struct stored_arguments *stored,
                    struct argument_texts *texts, struct slow_call *call)
{
    for (size_t i = 0, word = 0; i < types->count && !site_names_methods(site); i++) {
        struct argument *argument = &call->arguments[call->argument_count];

        *argument = (struct argument){.type = types->types[i], .value = stored->words[word]};
        if (argument->type == ARGUMENT_STRING)
            read_string(maps, stored, word, site->in_coroutine, texts->texts[i], argument);
        /* C passes an int in the low half of a register, and usually clears the high half. */
        if (argument->type == ARGUMENT_INT && !site->in_coroutine && !site->frame.address.present &&
            argument->value <= UINT32_MAX)
            argument->value = (int64_t)(int32_t)argument->value;
        call->argument_count += argument->type != ARGUMENT_SKIPPED;
        word += words_of(argument->type, site->in_coroutine);
    }
}

int arguments_sweep(const struct maps *maps, uint64_t before_ns)
{
    struct table blocks = {0}, calls = {0}, open = {0};
    int err = maps_read(maps, MAP_ARGUMENTS, &blocks) ?: maps_read(maps, MAP_SLOW_CALLS, &calls);

    for (const struct slow_entry *call = table_first(&calls); call; call = table_next(call))
        table_put(&open, &call->arguments_id, sizeof(call->arguments_id), 0);
    for (void *block = table_first(&blocks); !err && block; block = table_next(block)) {
        const struct state_key *key = table_key(block, NULL);

        if (key->position < before_ns && !table_get(&open, &key->position, sizeof(key->position)))
            maps_delete(maps, MAP_ARGUMENTS, key);
    }
    table_clear(&blocks);
    table_clear(&calls);
    table_clear(&open);
    return err;
}
