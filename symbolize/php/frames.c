#include "symbolize/php/frames.h"

#include "compat/util/text.h"
#include "symbolize/unwind/name_cache.h"

/* Offsets and constants that all releases share, by the names in Zend/. */
enum {
    EX_OPLINE = 0,
    EX_FUNC = 24,
    EX_CALL_INFO = 40,
    EX_PREVIOUS = 48,
    ZEND_CALL_TOP = 1 << 17,
    IS_STRING = 6,
    IS_OBJECT = 8,

    FUNCTION_NAME = 8,
    FUNCTION_SCOPE = 16,
    FUNCTION_BYTES = 184,
    ZEND_INTERNAL_FUNCTION = 1,
    ZEND_EVAL_CODE = 4,
    CLASS_NAME = 8,
    OP_LINENO = 24,
    OP_BYTES = 32,

    GC_TYPE_MASK = 0xf,
    IS_STR_INTERNED = 1 << 6,
    IS_STR_PERMANENT = 1 << 8,
};

/* The words of a frame. */
enum {
    FUNC,
    OPLINE,
    CALL_INFO
};
enum {
    NAME,
    SCOPE,
    FILENAME
};

enum {
    MAX_TEXT_BYTES = 1024
};

struct zend_string {
    uint32_t references, type_info;
    uint64_t hash, length;
};

/* The state of naming one frame. */
struct naming {
    struct php_frames *php;
    bool can_change; /* something was read that may soon be freed, and its address reused */
};

struct script_layout php_layout(const struct php_release *release, uint64_t executor_globals)
{
    return (struct script_layout){
        .state = executor_globals,
        .top = release->current_execute_data,
        .top_inner = SCRIPT_NONE,
        .previous = EX_PREVIOUS,
        .array_base = SCRIPT_NONE,
        .array_size = SCRIPT_NONE,
        .direct = {[FUNC] = EX_FUNC, [OPLINE] = EX_OPLINE, [CALL_INFO] = EX_CALL_INFO, SCRIPT_NONE},
        .indirect = {[NAME] = FUNCTION_NAME,
                     [SCOPE] = FUNCTION_SCOPE,
                     [FILENAME] = release->op_array.filename},
    };
}

static uint64_t read_word(const struct php_frames *php, uint64_t address)
{
    uint64_t word;

    return process_read(php->process, address, &word, sizeof(word)) ? 0 : word;
}

static uint64_t word_at(const uint8_t *bytes, int offset)
{
    uint64_t word;

    memcpy(&word, bytes + offset, sizeof(word));
    return word;
}

/* NULL if it is no string. The name of an anonymous class goes on after a NUL, and is cut there. */
static const char *read_string(struct naming *naming, uint64_t address)
{
    struct php_frames *php = naming->php;
    struct zend_string string;
    char text[MAX_TEXT_BYTES];

    if (process_read(php->process, address, &string, sizeof(string)) ||
        (string.type_info & GC_TYPE_MASK) != IS_STRING || !string.length ||
        string.length > INT16_MAX)
        return NULL;
    size_t length = string.length < sizeof(text) ? string.length : sizeof(text);
    if (process_read(php->process, address + sizeof(string), text, length))
        return NULL;
    naming->can_change |= !(string.type_info & IS_STR_PERMANENT) && !php->has_one_request;
    return text_intern_name(text, strnlen(text, length));
}

static const char *qualified_name(struct naming *naming, const struct script_words *words)
{
    uint64_t scope = words->indirect[SCOPE];

    if (!words->indirect[NAME])
        return text_format("{main}");

    const char *name = read_string(naming, words->indirect[NAME]);
    if (!name || !scope)
        return name;
    /* The name of a call that __call() serves can be any string. */
    naming->can_change |= !(read_word(naming->php, words->indirect[NAME]) >> 32 & IS_STR_INTERNED);

    const char *class = read_string(naming, read_word(naming->php, scope + CLASS_NAME));
    return class ? text_format("%s.%s", class, name) : NULL;
}

/* A function that has not yet called or thrown anything may have an earlier frame's opline. */
static uint32_t line_of(const struct php_frames *php, const uint8_t *function, uint64_t opline)
{
    const struct php_release *release = php->release;
    uint64_t offset = opline - word_at(function, release->op_array.opcodes);
    uint32_t count = word_at(function, release->op_array.last);

    if (offset % OP_BYTES == 0 && offset / OP_BYTES < count)
        return read_word(php, opline + OP_LINENO);
    return word_at(function, release->op_array.filename + (int)sizeof(uint64_t)); /* line_start */
}

/* False if the frame's strings are gone. A closure may be gone, and only its line is lost. */
static bool read_frame(struct naming *naming, const struct script_words *words,
                       struct script_frame *frame)
{
    const struct php_frames *php = naming->php;
    uint8_t function[FUNCTION_BYTES];

    /* A built-in function is shorter, and may end its mapping. */
    if (process_read(php->process, words->direct[FUNC], function, FUNCTION_SCOPE))
        return false;
    bool is_same = word_at(function, FUNCTION_NAME) == words->indirect[NAME];
    if (is_same && function[0] == ZEND_INTERNAL_FUNCTION) {
        /* The first frame of a fiber has a built-in function with no name. */
        if (!words->indirect[NAME]) {
            frame->is_on_other_stack = true;
            return true;
        }
        frame->name = qualified_name(naming, words);
        return frame->name;
    }
    frame->name = qualified_name(naming, words);
    frame->file = read_string(naming, words->indirect[FILENAME]);
    if (!frame->name || !frame->file)
        return false;
    if (is_same && !process_read(php->process, words->direct[FUNC], function, sizeof(function)) &&
        word_at(function, php->release->op_array.filename) == words->indirect[FILENAME])
        frame->line = line_of(php, function, words->direct[OPLINE]);
    naming->can_change |= !frame->line || function[0] == ZEND_EVAL_CODE;
    return true;
}

static struct script_frame name_frame(struct php_frames *php, const struct script_words *words)
{
    const uint64_t key[] = {words->direct[FUNC], words->direct[OPLINE], words->indirect[NAME],
                            words->indirect[SCOPE], words->indirect[FILENAME]};
    struct named_frame *entry = name_cache_entry(&php->names, key, sizeof(key));
    struct naming naming = {.php = php};
    struct script_frame frame = {0};

    if (!entry)
        return frame;
    if (name_cache_is_fresh(entry))
        return entry->frame;
    if (read_frame(&naming, words, &frame)) {
        entry->frame = frame;
        if (!naming.can_change)
            name_cache_trust(entry);
    } else if (!entry->frame.name && !entry->frame.is_on_other_stack) {
        entry->frame.name = text_format("[unknown]");
    }
    return entry->frame;
}

/*
 * When generators delegate with "yield from", only the one that runs is in the list of frames. Its
 * caller there is a placeholder inside the outermost generator, whose parents lead back to it.
 */
static void push_delegating_generators(struct php_frames *php, uint64_t placeholder,
                                       uint64_t running, struct script_stack *script)
{
    const struct php_release *release = php->release;
    uint64_t generator = placeholder - release->generator.execute_fake, frames[STACK_MAX_FRAMES];
    size_t count = 0;

    while ((frames[count] = read_word(php, generator + release->generator.execute_data)) !=
           running) {
        generator = read_word(php, generator + release->generator.parent);
        if (!generator || ++count == STACK_MAX_FRAMES)
            return;
    }
    while (count--) {
        uint64_t function = read_word(php, frames[count] + EX_FUNC);
        struct script_words words = {
            .direct = {[FUNC] = function, [OPLINE] = read_word(php, frames[count] + EX_OPLINE)},
            .indirect = {[NAME] = read_word(php, function + FUNCTION_NAME),
                         [SCOPE] = read_word(php, function + FUNCTION_SCOPE),
                         [FILENAME] = read_word(php, function + release->op_array.filename)},
        };
        struct script_frame frame = name_frame(php, &words);

        script_stack_push(script, &frame);
    }
}

void php_name_frames(struct php_frames *php, const struct script_capture *capture,
                     const struct registers *registers, struct script_stack *script)
{
    bool is_on_other_stack = false;

    script->depth = 0;
    script->truncated = capture->truncated;
    for (size_t i = 0; i < capture->depth; i++) {
        struct script_words words = capture->frames[i];

        if (!words.direct[FUNC]) {
            if (i && (uint8_t)words.direct[CALL_INFO] == IS_OBJECT)
                push_delegating_generators(php, words.address, capture->frames[i - 1].address,
                                           script);
            continue;
        }
        /* The VM keeps its frame in r14 and its opline in r15, and stores that only to call out. */
        if (i == 0 && registers && registers->value[CPU_R14] == words.address)
            words.direct[OPLINE] = registers->value[CPU_R15];

        struct script_frame frame = name_frame(php, &words);
        is_on_other_stack |= frame.is_on_other_stack;
        frame.is_on_other_stack = is_on_other_stack;
        frame.is_entry = frame.file && (words.direct[CALL_INFO] & ZEND_CALL_TOP);
        if (frame.name && !script_stack_push(script, &frame))
            return;
    }
}
