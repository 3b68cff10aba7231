/* Ruby's collector by its USDT probes, which tell marking from sweeping within one pause. */
#include "compat/util/array.h"
#include "probes/plan/usdt.h"
#include "probes/runtime/common/script.h"
#include "probes/runtime/ruby/ruby.h"

enum {
    MARK_BEGIN,
    MARK_END,
    SWEEP_BEGIN,
    SWEEP_END,
};

enum {
    STAGE_MARK,
    STAGE_SWEEP,
    STAGE_INNER_SWEEP, /* all the sweeping inside one mark stage; its value is when that ended */
};

static const char MARK_STAGE[] = "GC mark stage", SWEEP_STAGE[] = "GC sweep stage";

int ruby_plan_gc(struct tracee *tracee, struct plan *plan)
{
    static const char *const probes[] = {
        [MARK_BEGIN] = "gc__mark__begin",
        [MARK_END] = "gc__mark__end",
        [SWEEP_BEGIN] = "gc__sweep__begin",
        [SWEEP_END] = "gc__sweep__end",
    };
    int err = 0;

    if (!usdt_present(&tracee->module, RUBY_PROVIDER, probes[MARK_BEGIN]))
        return ruby_plan_gc_steps(tracee, plan);
    for (int tag = SWEEP_END; !err && tag >= MARK_BEGIN; tag--)
        err = script_plan_tagged(tracee, RUBY_PROVIDER, probes[tag], 0, tag, plan);
    return err;
}

/*
 * Some releases sweep before they fire the end of marking. The rows then show the two stages apart,
 * and the pause that holds both counts once.
 */
static void end_mark(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink)
{
    struct stage mark, sweep;

    if (!stage_end(tracee, hit, STAGE_MARK, &mark))
        return;
    struct pause whole = pause_between(mark.start_ns, hit->time_ns, MARK_STAGE);
    if (stage_end(tracee, hit, STAGE_INNER_SWEEP, &sweep) && sweep.start_ns >= mark.start_ns) {
        struct pause rows[] = {pause_between(mark.start_ns, sweep.start_ns, MARK_STAGE),
                               pause_between(sweep.start_ns, sweep.value, SWEEP_STAGE)};

        for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
            rows[i].counted = false;
            sink->pause(sink->context, &rows[i]);
        }
        whole.shown = false;
    }
    sink->pause(sink->context, &whole);
}

void ruby_decode_gc(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink)
{
    struct stage *inner = stage_find(tracee, hit, STAGE_INNER_SWEEP), sweep;

    if (!usdt_present(&tracee->module, RUBY_PROVIDER, "gc__mark__begin")) {
        ruby_decode_gc_step(tracee, hit, sink);
        return;
    }
    switch (hit->site->tag) {
    case MARK_BEGIN:
        stage_begin(tracee, hit, STAGE_MARK, 0);
        break;
    case MARK_END:
        end_mark(tracee, hit, sink);
        break;
    case SWEEP_BEGIN:
        if (!stage_find(tracee, hit, STAGE_MARK))
            stage_begin(tracee, hit, STAGE_SWEEP, 0);
        else if (!inner)
            stage_begin(tracee, hit, STAGE_INNER_SWEEP, hit->time_ns);
        break;
    default:
        if (inner) {
            inner->value = hit->time_ns;
        } else if (stage_end(tracee, hit, STAGE_SWEEP, &sweep)) {
            struct pause pause = pause_between(sweep.start_ns, hit->time_ns, SWEEP_STAGE);

            sink->pause(sink->context, &pause);
        }
    }
}
