#include "symbolize/space/kallsyms.h"

#include <stdio.h>

#include "compat/util/array.h"
#include "compat/util/text.h"

/* The file gives no sizes. An address further than this from a symbol is in unlisted code. */
enum {
    MAX_FUNCTION_SIZE = 256 << 10
};

static bool parse_line(char *line, struct symbol *symbol)
{
    char *rest;
    uint64_t address = strtoull(line, &rest, 16);

    if (rest == line || rest[0] != ' ' || !rest[1] || !strchr("tTwW", rest[1]) || rest[2] != ' ')
        return false;
    char *name = rest + 3;
    name[strcspn(name, " \t\r")] = '\0';
    *symbol = (struct symbol){
        .name = name, .address = address, .function = true, .local = rest[1] == 't'};
    return *name;
}

/* Among aliases, the kernel's own order stays: it prints the first. */
static int compare_functions(const void *left, const void *right)
{
    const struct symbol *a = left, *b = right;

    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    return (a->name > b->name) - (a->name < b->name);
}

static void set_sizes(struct symbol *functions, size_t count)
{
    uint64_t size = MAX_FUNCTION_SIZE;

    for (size_t i = count; i--;) {
        uint64_t gap = i + 1 < count ? functions[i + 1].address - functions[i].address : size;

        if (gap)
            size = gap < MAX_FUNCTION_SIZE ? gap : MAX_FUNCTION_SIZE;
        functions[i].size = functions[i].address ? size : 0;
    }
}

int kallsyms_parse(char *text, struct symbol **functions, size_t *count)
{
    struct symbol symbol;

    *functions = NULL;
    *count = 0;
    for (char *line; (line = strsep(&text, "\n"));) {
        if (!parse_line(line, &symbol))
            continue;
        struct symbol *added = array_push(*functions, *count);
        if (!added)
            return error_no_memory();
        *added = symbol;
    }
    if (*count)
        qsort(*functions, *count, sizeof(symbol), compare_functions);
    set_sizes(*functions, *count);
    return 0;
}

const struct symbol *kallsyms_functions(size_t *count)
{
    static struct symbol *functions;
    static size_t function_count;
    static char *text;
    static bool tried;

    if (!tried) {
        FILE *stream = fopen("/proc/kallsyms", "re");
        size_t room = 0;

        tried = true;
        if (!stream || getdelim(&text, &room, '\0', stream) < 0 ||
            kallsyms_parse(text, &functions, &function_count)) {
            log_warning("cannot read /proc/kallsyms, so kernel functions have no names; the kernel "
                        "needs CONFIG_KALLSYMS");
            function_count = 0;
        }
        if (stream)
            fclose(stream);
    }
    *count = function_count;
    return functions;
}

const char *kallsyms_name(uint64_t address)
{
    static bool warned;
    size_t low = 0, high;
    const struct symbol *all = kallsyms_functions(&high);

    if (high && !all[high - 1].address) {
        if (!warned)
            log_warning("the kernel hides its addresses, so its frames have no names; run with "
                        "CAP_SYSLOG and kernel.kptr_restrict at 1 or less");
        warned = true;
        high = 0;
    }
    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (all[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    while (low > 1 && all[low - 2].address == all[low - 1].address)
        low--;
    if (low && address - all[low - 1].address < all[low - 1].size)
        return text_intern(all[low - 1].name, strlen(all[low - 1].name));
    return text_format("%#llx", (unsigned long long)address);
}
