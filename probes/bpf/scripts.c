#include "probes/bpf/scripts.h"

#include <unistd.h>

#include "compat/util/array.h"
#include "probes/bpf/program.h"

int scripts_describe(struct maps *maps, uint32_t tgid, const struct script_description *description)
{
    uint32_t any = SCRIPT_ANY_PROCESS;
    int err = maps_update(maps, MAP_SCRIPT_LAYOUTS, &any, description);

    /* A process for which the map has no room falls back on that entry. */
    if (!err)
        maps_update(maps, MAP_SCRIPT_LAYOUTS, &tgid, description);
    return err;
}

static int fill(struct maps *maps, enum map_id array)
{
    static const enum program_id programs[SCRIPT_PROGRAM_COUNT] = {
        [SCRIPT_FIND_THREAD] = PROGRAM_SCRIPT_FIND_THREAD,
        [SCRIPT_READ_FRAMES] = PROGRAM_SCRIPT_READ_FRAMES,
    };
    int err = 0;

    for (uint32_t i = 0; !err && i < SCRIPT_PROGRAM_COUNT; i++) {
        int fd = program_load_capture(maps, programs[i], array);

        if (fd < 0)
            return fd;
        err = maps_update(maps, array, &i, &fd);
        close(fd);
    }
    return err;
}

int scripts_load(struct maps *maps)
{
    static const enum map_id arrays[] = {MAP_SCRIPT_PROGRAMS, MAP_SCRIPT_LINK_PROGRAMS,
                                         MAP_SCRIPT_TIMER_PROGRAMS};
    int err = 0;

    for (size_t i = 0; !err && i < ARRAY_SIZE(arrays); i++) {
        if (maps_claim(maps, arrays[i]))
            err = fill(maps, arrays[i]);
    }
    return err;
}
