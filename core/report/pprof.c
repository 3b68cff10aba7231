#include "core/report/pprof.h"

#include <limits.h>

#define ZLIB_CONST
#include <zlib.h>

#include "compat/util/text.h"

/* Field numbers of pprof's profile.proto. */
enum {
    FILE_SAMPLE_TYPE = 1,
    FILE_SAMPLE = 2,
    FILE_MAPPING = 3,
    FILE_LOCATION = 4,
    FILE_FUNCTION = 5,
    FILE_STRING = 6,
    FILE_DROP_FRAMES = 7,
    FILE_TIME = 9,
    FILE_DURATION = 10,
    FILE_PERIOD_TYPE = 11,
    FILE_COMMENT = 13,
    FILE_DEFAULT_TYPE = 14,

    TYPE_NAME = 1,
    TYPE_UNIT = 2,
    SAMPLE_LOCATIONS = 1,
    SAMPLE_VALUE = 2,
    SAMPLE_LABEL = 3,
    LABEL_KEY = 1,
    LABEL_TEXT = 2,
    MAPPING_ID = 1,
    MAPPING_HAS_FUNCTIONS = 7,
    LOCATION_ID = 1,
    LOCATION_MAPPING = 2,
    LOCATION_LINE = 4,
    LINE_FUNCTION = 1,
    LINE_NUMBER = 2,
    FUNCTION_ID = 1,
    FUNCTION_NAME = 2,
    FUNCTION_FILE = 4,
};

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_BYTES = 2,
};

#define ONLY_MAPPING 1

/* Fields may come in any order, so each string, function and location is written at first use. */
struct encoder {
    struct buffer file, sample, outer, inner;
    struct table strings, functions, locations; /* each gives the ids, from 1 */
};

static void add_varint(struct buffer *out, uint64_t value)
{
    uint8_t bytes[10];
    size_t size = 0;

    for (; value >= 0x80; value >>= 7)
        bytes[size++] = value | 0x80;
    bytes[size++] = value;
    buffer_add(out, bytes, size);
}

static void add_number(struct buffer *out, unsigned field, uint64_t value)
{
    add_varint(out, field << 3 | WIRE_VARINT);
    add_varint(out, value);
}

static void add_bytes(struct buffer *out, unsigned field, const void *bytes, size_t size)
{
    add_varint(out, field << 3 | WIRE_BYTES);
    add_varint(out, size);
    buffer_add(out, bytes, size);
}

/* Leaves message empty for its next use. */
static void add_message(struct buffer *out, unsigned field, struct buffer *message)
{
    add_bytes(out, field, message->bytes, message->size);
    out->failed |= message->failed;
    buffer_reset(message);
}

/* True if the key is new. */
static bool find_id(struct encoder *encoder, struct table *ids, const void *key, size_t key_size,
                    uint64_t *id)
{
    uint64_t *known = table_put(ids, key, key_size, sizeof(*known));
    bool is_new = known && !*known;

    if (is_new)
        *known = table_count(ids);
    encoder->file.failed |= !known;
    *id = known ? *known : 0;
    return is_new;
}

static uint64_t string_index(struct encoder *encoder, const char *text)
{
    uint64_t index;

    if (find_id(encoder, &encoder->strings, &text, sizeof(text), &index))
        add_bytes(&encoder->file, FILE_STRING, text, strlen(text));
    return index;
}

static uint64_t function_id(struct encoder *encoder, const struct label *label)
{
    const char *key[] = {label->name, label->file};
    uint64_t id;

    if (!find_id(encoder, &encoder->functions, key, sizeof(key), &id))
        return id;
    /* With no system name, pprof leaves the name as it is instead of simplifying it. */
    add_number(&encoder->outer, FUNCTION_ID, id);
    add_number(&encoder->outer, FUNCTION_NAME, string_index(encoder, label->name));
    if (label->file)
        add_number(&encoder->outer, FUNCTION_FILE, string_index(encoder, label->file));
    add_message(&encoder->file, FILE_FUNCTION, &encoder->outer);
    return id;
}

static uint64_t location_id(struct encoder *encoder, const struct label *label)
{
    uint64_t id;

    if (!find_id(encoder, &encoder->locations, &label->text, sizeof(label->text), &id))
        return id;
    add_number(&encoder->inner, LINE_FUNCTION, function_id(encoder, label));
    if (label->line)
        add_number(&encoder->inner, LINE_NUMBER, label->line);
    add_number(&encoder->outer, LOCATION_ID, id);
    add_number(&encoder->outer, LOCATION_MAPPING, ONLY_MAPPING);
    add_message(&encoder->outer, LOCATION_LINE, &encoder->inner);
    add_message(&encoder->file, FILE_LOCATION, &encoder->outer);
    return id;
}

static void add_label(struct encoder *encoder, const char *key, const char *text)
{
    add_number(&encoder->outer, LABEL_KEY, string_index(encoder, key));
    add_number(&encoder->outer, LABEL_TEXT, string_index(encoder, text));
    add_message(&encoder->sample, SAMPLE_LABEL, &encoder->outer);
}

static void add_sample(struct encoder *encoder, const struct profile_row *row)
{
    for (size_t i = 0; i < row->depth; i++)
        add_number(&encoder->sample, SAMPLE_LOCATIONS, location_id(encoder, row->frames[i]));
    if (!row->depth)
        add_number(&encoder->sample, SAMPLE_LOCATIONS,
                   location_id(encoder, &(struct label){.text = row->root, .name = row->root}));
    for (int i = 0; i < PROFILE_VALUES; i++)
        add_number(&encoder->sample, SAMPLE_VALUE, profile_row_value(row, i));
    if (row->comm)
        add_label(encoder, "comm", row->comm);
    if (row->thread)
        add_label(encoder, "thread", row->thread);
    if (row->root != row->comm)
        add_label(encoder, "class", row->root);
    add_message(&encoder->file, FILE_SAMPLE, &encoder->sample);
}

static void add_type(struct encoder *encoder, unsigned field, const char *type, const char *unit)
{
    add_number(&encoder->outer, TYPE_NAME, string_index(encoder, type));
    add_number(&encoder->outer, TYPE_UNIT, string_index(encoder, unit));
    add_message(&encoder->file, field, &encoder->outer);
}

static void add_legend(struct encoder *encoder, const struct profile_legend *legend)
{
    struct buffer *file = &encoder->file;

    for (int i = 0; i < PROFILE_VALUES; i++)
        add_type(encoder, FILE_SAMPLE_TYPE, legend->types[i], legend->units[i]);
    /* Merging compares period types, and some versions of pprof crash without one. */
    add_type(encoder, FILE_PERIOD_TYPE, legend->types[PROFILE_WEIGHT],
             legend->units[PROFILE_WEIGHT]);
    add_number(file, FILE_DEFAULT_TYPE, string_index(encoder, legend->types[legend->shown]));
    if (legend->plumbing)
        add_number(file, FILE_DROP_FRAMES, string_index(encoder, legend->plumbing));
    add_number(file, FILE_TIME, legend->header.start_wall_ns);
    add_number(file, FILE_DURATION, legend->header.elapsed_ns);
    for (const char *line = legend->header.notes; *line;) {
        size_t length = strcspn(line, "\n");

        add_number(file, FILE_COMMENT, string_index(encoder, text_intern(line, length)));
        line += length + (line[length] == '\n');
    }
    /* This keeps pprof from looking for a binary to take names from. */
    add_number(&encoder->outer, MAPPING_ID, ONLY_MAPPING);
    add_number(&encoder->outer, MAPPING_HAS_FUNCTIONS, true);
    add_message(file, FILE_MAPPING, &encoder->outer);
}

static int add_gzipped(struct buffer *out, const struct buffer *plain)
{
    const int with_gzip_header = 16, memory_level = 8;
    z_stream stream = {.next_in = (const Bytef *)plain->bytes, .avail_in = plain->size};
    int result;

    if (plain->failed || plain->size > UINT_MAX ||
        deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + with_gzip_header, memory_level,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        return error_no_memory();
    do {
        Bytef chunk[16384];

        stream.next_out = chunk;
        stream.avail_out = sizeof(chunk);
        result = deflate(&stream, Z_FINISH);
        buffer_add(out, chunk, sizeof(chunk) - stream.avail_out);
    } while (result == Z_OK);
    deflateEnd(&stream);
    return result == Z_STREAM_END && !out->failed ? 0 : error_no_memory();
}

int pprof_write(const struct profile_view *view, const struct profile_legend *legend,
                struct buffer *out)
{
    struct encoder encoder = {0};

    add_bytes(&encoder.file, FILE_STRING, "", 0);
    add_legend(&encoder, legend);
    for (size_t i = 0; i < view->count; i++)
        add_sample(&encoder, view->rows[i]);

    int err = add_gzipped(out, &encoder.file);
    buffer_free(&encoder.file);
    buffer_free(&encoder.sample);
    buffer_free(&encoder.outer);
    buffer_free(&encoder.inner);
    table_clear(&encoder.strings);
    table_clear(&encoder.functions);
    table_clear(&encoder.locations);
    return err;
}
