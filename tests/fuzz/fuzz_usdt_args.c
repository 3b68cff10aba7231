/* Any argument text gives operands that the loader can turn into instructions. */
#include "compat/util/array.h"
#include "probes/plan/x86_usdt_args.h"

static bool find_symbol(void *context, const char *name, uint64_t *address)
{
    (void)context;
    *address = 0x4000 + strlen(name);
    return name[0] != 'x';
}

static bool is_one_of_1_2_4_8(unsigned value)
{
    return value && value <= 8 && !(value & (value - 1));
}

static bool is_sound(const struct operand *operand)
{
    return is_one_of_1_2_4_8(operand->size) && operand->loads <= 1 &&
           (!operand->scale || is_one_of_1_2_4_8(operand->scale)) &&
           operand->base < CPU_REGISTER_COUNT && operand->index < CPU_REGISTER_COUNT &&
           operand->shift + 8 * operand->size <= 64;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct usdt_scope scope = {0x1000, find_symbol, NULL};
    char *text = strndup((const char *)data, size);
    struct operand args[4];

    if (!text)
        return 0;
    size_t count = usdt_args_parse(text, &scope, args, ARRAY_SIZE(args));
    for (size_t i = 0; i < ARRAY_SIZE(args); i++) {
        if (args[i].present && (i >= count || !is_sound(&args[i])))
            abort();
    }
    free(text);
    return 0;
}
