#include "probes/plan/x86_usdt_args.h"

#include <ctype.h>
#include <errno.h>

#include "compat/util/array.h"

enum {
    SYMBOL_SIZE = 1024
};

/* One argument's text. */
struct cursor {
    const char *at, *end;
};

struct named_register {
    enum cpu_register number;
    uint8_t size, shift;
};

/* A sum of numbers and at most one symbol. It wraps around as the assembler's does. */
struct expression {
    uint64_t value;
    bool symbolic;
};

static char peek(const struct cursor *cursor)
{
    return cursor->at < cursor->end ? *cursor->at : '\0';
}

static bool accept(struct cursor *cursor, char wanted)
{
    if (peek(cursor) != wanted)
        return false;
    do
        cursor->at++;
    while (peek(cursor) == ' ');
    return true;
}

static bool is_symbol_character(unsigned char character)
{
    return isalnum(character) || character == '_' || character == '.' || character == '$' ||
           character >= 0x80;
}

static bool parse_word(struct cursor *cursor, char *word, size_t size)
{
    size_t length = 0;

    for (; is_symbol_character(peek(cursor)); cursor->at++) {
        if (length + 1 == size)
            return false;
        word[length++] = *cursor->at;
    }
    word[length] = '\0';
    return length > 0;
}

static bool parse_register(struct cursor *cursor, struct named_register *found)
{
    static const uint8_t sizes[] = {8, 4, 2, 1, 1}, shifts[] = {0, 0, 0, 0, 8};
    static const char names[CPU_REGISTER_COUNT][ARRAY_SIZE(sizes)][5] = {
        [CPU_AX] = {"rax", "eax", "ax", "al", "ah"},
        [CPU_BX] = {"rbx", "ebx", "bx", "bl", "bh"},
        [CPU_CX] = {"rcx", "ecx", "cx", "cl", "ch"},
        [CPU_DX] = {"rdx", "edx", "dx", "dl", "dh"},
        [CPU_SI] = {"rsi", "esi", "si", "sil"},
        [CPU_DI] = {"rdi", "edi", "di", "dil"},
        [CPU_BP] = {"rbp", "ebp", "bp", "bpl"},
        [CPU_SP] = {"rsp", "esp", "sp", "spl"},
        [CPU_R8] = {"r8", "r8d", "r8w", "r8b"},
        [CPU_R9] = {"r9", "r9d", "r9w", "r9b"},
        [CPU_R10] = {"r10", "r10d", "r10w", "r10b"},
        [CPU_R11] = {"r11", "r11d", "r11w", "r11b"},
        [CPU_R12] = {"r12", "r12d", "r12w", "r12b"},
        [CPU_R13] = {"r13", "r13d", "r13w", "r13b"},
        [CPU_R14] = {"r14", "r14d", "r14w", "r14b"},
        [CPU_R15] = {"r15", "r15d", "r15w", "r15b"},
        [CPU_IP] = {"rip"},
    };
    char word[sizeof(names[0][0])];

    if (!accept(cursor, '%') || !parse_word(cursor, word, sizeof(word)))
        return false;
    for (enum cpu_register number = 0; number < CPU_REGISTER_COUNT; number++) {
        for (size_t form = 0; form < ARRAY_SIZE(sizes); form++) {
            if (strcmp(names[number][form], word) != 0)
                continue;
            *found = (struct named_register){number, sizes[form], shifts[form]};
            return true;
        }
    }
    return false;
}

static bool parse_address_register(struct cursor *cursor, enum cpu_register *number)
{
    struct named_register found;

    if (!parse_register(cursor, &found) || found.size != 8)
        return false;
    *number = found.number;
    return true;
}

static bool parse_term(struct cursor *cursor, const struct usdt_scope *scope,
                       struct expression *term)
{
    char word[SYMBOL_SIZE], *end;

    if (!parse_word(cursor, word, sizeof(word)))
        return false;
    term->symbolic = !isdigit((unsigned char)word[0]);
    if (term->symbolic)
        return scope->find_symbol(scope->context, word, &term->value);
    errno = 0;
    term->value = strtoull(word, &end, 0);
    return !errno && !*end;
}

static bool parse_expression(struct cursor *cursor, const struct usdt_scope *scope,
                             struct expression *sum)
{
    do {
        struct expression term;

        accept(cursor, '+');
        bool negative = accept(cursor, '-');
        if (!parse_term(cursor, scope, &term) || (term.symbolic && (negative || sum->symbolic)))
            return false;
        sum->value += negative ? -term.value : term.value;
        sum->symbolic |= term.symbolic;
    } while (peek(cursor) == '+' || peek(cursor) == '-');
    return true;
}

/* What follows the opening parenthesis: "%base,%index,scale)", where each part is optional. */
static bool parse_base_and_index(struct cursor *cursor, struct operand *address)
{
    address->has_base = peek(cursor) != ',';
    if (address->has_base && !parse_address_register(cursor, &address->base))
        return false;
    if (!accept(cursor, ','))
        return accept(cursor, ')');

    if (!parse_address_register(cursor, &address->index) || address->index == CPU_IP)
        return false;
    address->scale = 1;
    if (!accept(cursor, ','))
        return accept(cursor, ')');

    for (; address->scale <= 8; address->scale *= 2) {
        if (accept(cursor, '0' + address->scale))
            return accept(cursor, ')');
    }
    return false;
}

static bool parse_memory(struct cursor *cursor, const struct usdt_scope *scope, uint8_t size,
                         struct operand *operand)
{
    struct operand address = operand_constant(0);
    struct expression displacement = {0};

    if (peek(cursor) != '(' && !parse_expression(cursor, scope, &displacement))
        return false;
    if (accept(cursor, '(') && !parse_base_and_index(cursor, &address))
        return false;
    if (address.has_base && address.base == CPU_IP) {
        *operand = operand_global(scope->site, displacement.value, size);
        return displacement.symbolic && !address.scale;
    }
    /* Only code that is linked at a fixed address can name a symbol without %rip. */
    address.constant = (int64_t)displacement.value;
    *operand = operand_load(address, 0, size);
    return true;
}

/* "-4@", or "8f@" for floating point. The oldest notes have no size at all. */
static bool parse_size(struct cursor *cursor, uint8_t *size, bool *is_signed)
{
    *size = 8;
    *is_signed = false;
    if (!memchr(cursor->at, '@', cursor->end - cursor->at))
        return true;
    *is_signed = accept(cursor, '-');
    for (; *size; *size /= 2) {
        if (accept(cursor, '0' + *size)) {
            accept(cursor, 'f');
            return accept(cursor, '@');
        }
    }
    return false;
}

static bool parse_argument(struct cursor *cursor, const struct usdt_scope *scope,
                           struct operand *operand)
{
    struct expression constant = {0};
    struct named_register found;
    bool is_signed;
    uint8_t size;

    if (!parse_size(cursor, &size, &is_signed))
        return false;
    if (accept(cursor, '$')) {
        if (!parse_expression(cursor, scope, &constant))
            return false;
        *operand = operand_constant((int64_t)constant.value);
    } else if (peek(cursor) == '%') {
        if (!parse_register(cursor, &found))
            return false;
        *operand = operand_register(found.number);
        operand->shift = found.shift;
        size = found.size < size ? found.size : size;
    } else if (!parse_memory(cursor, scope, size, operand)) {
        return false;
    }
    operand->size = size;
    operand->is_signed = is_signed;
    return cursor->at == cursor->end;
}

/* A blank ends an argument, unless it follows a comma. */
static const char *argument_end(const char *text)
{
    char last = '\0';

    for (; *text && (*text != ' ' || last == ','); text++) {
        if (*text != ' ')
            last = *text;
    }
    return text;
}

size_t usdt_args_parse(const char *text, const struct usdt_scope *scope, struct operand *args,
                       size_t capacity)
{
    size_t count = 0;

    memset(args, 0, capacity * sizeof(*args));
    for (text += strspn(text, " "); *text; text += strspn(text, " "), count++) {
        struct cursor cursor = {text, argument_end(text)};
        struct operand operand;

        text = cursor.end;
        if (count < capacity && parse_argument(&cursor, scope, &operand))
            args[count] = operand;
    }
    return count;
}
