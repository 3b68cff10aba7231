#include "core/targets/script_layouts.h"

#include "probes/bpf/scripts.h"
#include "symbolize/unwind/script_reader.h"

static int describe(struct targets *targets, struct target *target)
{
    const struct script_layout *layout = space_script_layout(target->space);

    if (!layout)
        return 0;
    struct script_description description = {*layout, script_layout_id(layout)};
    if (description.id == target->described.layout_id && target->tgid == target->described.tgid)
        return 0;
    target->described.layout_id = description.id;
    target->described.tgid = target->tgid;
    targets->captures_scripts = true;
    return scripts_describe(targets->registry.maps, target->tgid, &description);
}

int script_layouts_update(struct targets *targets)
{
    int err = 0;

    for (struct target *target = targets->processes.first; !err && target; target = target->next) {
        if (target->space && !target->died_ns)
            err = describe(targets, target);
    }
    return !err && targets->captures_scripts ? scripts_load(targets->registry.maps) : err;
}
