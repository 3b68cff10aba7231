/* What the tracing subcommands share: targets, the output, and the order of the messages. */
#pragma once

#include "core/report/output.h"
#include "core/report/profile.h"
#include "core/run/run.h"
#include "tools/cli/format.h"
#include "tools/cli/summary.h"

/* Each callback gets the subcommand's state, which begins with its struct tracing. */
struct tracing_tool {
    bool lists_events;      /* as they come; otherwise it reports totals, under a status line */
    bool samples;           /* it sees moments, and no events */
    bool announces_in_text; /* the text format has the Tracing line on stdout */
    int (*trace)(void *state, const struct run_config *config, const struct run_observer *observer);
    /* The Tracing line. Interned. */
    const char *(*announcement)(void *state, const struct run_status *status);
    /* Optional: the first line of the text format. */
    void (*heading)(void *state, struct buffer *out);
    /* Sends the rows or the document of a report to tracing_emit(). */
    int (*report)(void *state, const struct run_status *status, enum report_kind kind);
    /* Optional: lines for stderr after each report but an interval's. */
    void (*remarks)(void *state, const struct run_status *status, struct buffer *out);
    /* Optional: more fields for the JSON summary. */
    void (*summarize)(void *state, const struct run_status *status, struct buffer *out);
};

struct tracing {
    const struct tracing_tool *tool;
    const struct invocation *invocation;
    enum format format;
    struct frame_style style;
    struct run_config config;
    pid_t *pids;
    struct output *output;
    struct buffer row; /* what tracing_emit() sends */
    uint64_t start_ns, wall_offset_ns;
    const char *subject;       /* "process 185", once tracing is live */
    struct page_header header; /* the part that stays the same */
    bool filtered;             /* options hide a part of the results */
    size_t columns; /* of the terminal that the text format goes to; 0 if it goes elsewhere */
    struct summary summary;
    bool reported, concluded;
};

/* The options of the subcommands that show stacks. */
struct stack_options {
    struct frame_style style;
    struct number size;
};

/* clang-format off */
#define FRAME_STYLE_OPTIONS(offset)                                                                \
    {0, "lines", OPTION_FLAG, (offset) + offsetof(struct frame_style, lines),                      \
     .help = "show each frame's source line, where the runtime knows it"},                         \
    {0, "native", OPTION_FLAG, (offset) + offsetof(struct frame_style, native),                    \
     .help = "show the interpreter's own frames too"}

#define STACK_OPTIONS(offset)                                                                      \
    FRAME_STYLE_OPTIONS((offset) + offsetof(struct stack_options, style)),                         \
    {0, "stack-size", OPTION_WHOLE, (offset) + offsetof(struct stack_options, size),               \
     .value = "BYTES", .help = "copy this much of each stack; raise it if stacks are truncated",   \
     .min = 256, .max = 65528}
/* clang-format on */

/* Checks the shared options. folded is -f. Returns 0 or EXIT_USAGE. */
int tracing_init(struct tracing *tracing, const struct tracing_tool *tool,
                 const struct invocation *invocation, bool folded);
/* Call it after tracing_init(), which chooses the format. */
void tracing_use_stacks(struct tracing *tracing, const struct stack_options *options);
/* Whether -p or a COMMAND was given. */
bool tracing_has_target(const struct invocation *invocation);
/* True for PROVIDER:BEGIN,END. */
bool tracing_is_span(const char *probes);
/*
 * For a subcommand whose only operand is the target, and which has --exe. Leaves that operand, if
 * there is one, in *pid_operand. Returns 0 or EXIT_USAGE.
 */
int tracing_choose_target(struct tracing *tracing, const char *exe, char **pid_operand);
/* Whether events can come from more than one process. */
bool tracing_has_several(const struct tracing *tracing);
/* pid_operand names the target if -p and COMMAND do not; or NULL. Returns as a command's main. */
int tracing_run(struct tracing *tracing, char *pid_operand);

/* Queues tracing->row, which stands for so many events, and empties it. */
int tracing_emit(struct tracing *tracing, uint64_t events);
/* The same for one event: -ENOBUFS if the reader is too far behind. */
int tracing_emit_event(struct tracing *tracing);

uint64_t tracing_since_start(const struct tracing *tracing, uint64_t time_ns);
uint64_t tracing_wall_ns(const struct tracing *tracing, uint64_t time_ns);
/* Adds HH:MM:SS in local time to the row. */
void tracing_add_clock(struct tracing *tracing, uint64_t time_ns);
/* Adds the JSON fields that say when an event began and how long it took. */
void tracing_add_times(const struct tracing *tracing, uint64_t start_ns, uint64_t duration_ns,
                       struct buffer *out);
/* Adds the JSON fields that say which report a row belongs to. */
void tracing_add_report(struct tracing *tracing, const struct run_status *status,
                        enum report_kind kind);
/* The header of a page that is written now. The caveats are added to notes, which must outlive it.
 */
struct page_header tracing_page_header(const struct tracing *tracing,
                                       const struct run_status *status, const char *title,
                                       struct buffer *notes);
/* Emits a profile as a document. legend needs its types, units and title. */
int tracing_emit_profile(struct tracing *tracing, const struct run_status *status,
                         const struct profile_view *view, struct profile_legend *legend);
