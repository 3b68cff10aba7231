/* Scans just enough of JavaScript's grammar to pair its braces. */
#include "symbolize/node/source.h"

#include <ctype.h>

#include "compat/util/array.h"
#include "compat/util/text.h"

#define MAX_NESTING 512

struct nesting {
    const char *class_name;
    bool in_template; /* its closing brace goes back into a template literal */
    /* A class whose body is the next brace at this level, past any `extends f({...})`. */
    const char *awaited_class;
};

struct scanner {
    const uint16_t *text;
    size_t length, at;
    bool after_value; /* so a slash divides, and starts no regular expression */
    bool after_class_keyword;
    struct nesting nesting[MAX_NESTING];
    size_t depth;
};

static uint16_t peek(const struct scanner *scanner, size_t ahead)
{
    return scanner->at + ahead < scanner->length ? scanner->text[scanner->at + ahead] : 0;
}

static bool is_word(uint16_t character)
{
    return character > 127 || isalnum(character) || character == '_' || character == '$';
}

static bool spells(const uint16_t *word, size_t length, const char *keyword)
{
    size_t same = 0;

    while (same < length && keyword[same] == word[same])
        same++;
    return same == length && !keyword[same];
}

static void scan_word(struct scanner *scanner)
{
    static const char *const before_values[] = {"return", "typeof", "case",  "in",    "of",   "do",
                                                "else",   "void",   "throw", "yield", "await"};
    const uint16_t *word = scanner->text + scanner->at;
    bool is_property = scanner->at && word[-1] == '.';
    size_t length = 0;

    while (is_word(peek(scanner, length)))
        length++;
    scanner->at += length;
    if (scanner->after_class_keyword && !spells(word, length, "extends"))
        scanner->nesting[scanner->depth].awaited_class =
            text_intern_wide(word, length, sizeof(*word));
    scanner->after_class_keyword = !is_property && spells(word, length, "class");
    scanner->after_value = true;
    for (size_t i = 0; !is_property && i < ARRAY_SIZE(before_values); i++)
        scanner->after_value &= !spells(word, length, before_values[i]);
}

/* Goes past the end of a string or a regular expression. Neither can outlast its line. */
static void skip_literal(struct scanner *scanner, uint16_t end)
{
    bool in_set = false;

    while (scanner->at < scanner->length) {
        uint16_t character = scanner->text[scanner->at++];

        if (character == '\\')
            scanner->at += peek(scanner, 0) == '\r' ? 2 : 1;
        else if (character == '\n' || (character == end && !in_set))
            break;
        else if (end == '/' && (character == '[' || character == ']'))
            in_set = character == '[';
    }
    scanner->after_value = true;
}

static void open_nesting(struct scanner *scanner, struct nesting nesting)
{
    if (scanner->depth + 1 < MAX_NESTING)
        scanner->nesting[++scanner->depth] = nesting;
    else
        scanner->at = scanner->length;
    scanner->after_value = false;
}

static void skip_template(struct scanner *scanner)
{
    while (scanner->at < scanner->length) {
        uint16_t character = scanner->text[scanner->at++];

        if (character == '`')
            break;
        if (character == '$' && peek(scanner, 0) == '{') {
            scanner->at++;
            open_nesting(scanner, (struct nesting){.in_template = true});
            return;
        }
        scanner->at += character == '\\';
    }
    scanner->after_value = true;
}

static void skip_comment(struct scanner *scanner)
{
    bool is_block = peek(scanner, 1) == '*';

    for (scanner->at += 2; scanner->at < scanner->length; scanner->at++) {
        if (is_block ? peek(scanner, 0) == '*' && peek(scanner, 1) == '/'
                     : peek(scanner, 0) == '\n')
            break;
    }
    scanner->at += is_block ? 2 : 0;
}

static void scan_punctuation(struct scanner *scanner)
{
    struct nesting *level = &scanner->nesting[scanner->depth];
    uint16_t character = scanner->text[scanner->at++];

    scanner->after_class_keyword = false;
    if (character == '"' || character == '\'' || (character == '/' && !scanner->after_value)) {
        skip_literal(scanner, character);
    } else if (character == '`') {
        skip_template(scanner);
    } else if (character == '{') {
        open_nesting(scanner, (struct nesting){.class_name = level->awaited_class});
        level->awaited_class = NULL;
    } else if (character == '(') {
        open_nesting(scanner, (struct nesting){0});
    } else if ((character == '}' || character == ')') && scanner->depth) {
        scanner->depth--;
        scanner->after_value = character == ')';
        if (level->in_template)
            skip_template(scanner);
    } else if (character != peek(scanner, 0) || (character != '+' && character != '-')) {
        scanner->after_value = character == ']';
    } else {
        scanner->at++;
    }
}

static bool index_classes(struct source_index *index, const uint16_t *text, size_t length)
{
    struct scanner scanner = {.text = text, .length = length};
    const char *current = NULL;

    while (scanner.at < length) {
        uint16_t character = text[scanner.at];

        if (is_word(character))
            scan_word(&scanner);
        else if (isspace(character))
            scanner.at++;
        else if (character == '/' && (peek(&scanner, 1) == '/' || peek(&scanner, 1) == '*'))
            skip_comment(&scanner);
        else
            scan_punctuation(&scanner);
        if (scanner.nesting[scanner.depth].class_name == current)
            continue;

        struct source_range *range = array_push(index->ranges, index->range_count);
        if (!range)
            return false;
        current = scanner.nesting[scanner.depth].class_name;
        *range = (struct source_range){scanner.at, current};
    }
    /* Braces that do not pair up were misread, and then no name can be trusted. */
    if (scanner.depth)
        index->range_count = 0;
    return true;
}

bool source_index_build(struct source_index *index, const uint16_t *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        bool lone_return = text[i] == '\r' && (i + 1 == length || text[i + 1] != '\n');

        if (text[i] != '\n' && !lone_return && text[i] != 0x2028 && text[i] != 0x2029)
            continue;
        uint32_t *end = array_push(index->line_ends, index->line_count);
        if (!end)
            return false;
        *end = i;
    }
    return index_classes(index, text, length);
}

void source_index_clear(struct source_index *index)
{
    free(index->line_ends);
    free(index->ranges);
    *index = (struct source_index){0};
}

/* How many of the sorted items, each of which starts with its offset, lie before this one. */
static size_t count_before(const void *items, size_t count, size_t item_size, uint64_t offset)
{
    size_t low = 0;

    while (low < count) {
        size_t middle = low + (count - low) / 2;

        if (*(const uint32_t *)((const char *)items + middle * item_size) < offset)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

uint32_t source_line(const struct source_index *index, uint32_t offset)
{
    return 1 + count_before(index->line_ends, index->line_count, sizeof(uint32_t), offset);
}

const char *source_class(const struct source_index *index, uint32_t offset)
{
    size_t count =
        count_before(index->ranges, index->range_count, sizeof(*index->ranges), offset + 1ULL);

    return count ? index->ranges[count - 1].class_name : NULL;
}
