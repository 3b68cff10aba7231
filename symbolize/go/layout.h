/* Where each Go release keeps the fields of the runtime's structures that oldtrace reads. */
#pragma once

#include <stdint.h>

/* These have the same offset in every known release. */
enum {
    GO_G_STACK_LOW = 0,
    GO_G_STACK_HIGH = 8,
    GO_G_M = 48,
    GO_MCACHE_NEXT_SAMPLE = 0,
    GO_BUCKET_SIZE = 32,
};

/* Each member is the offset of STRUCTURE_FIELD. */
struct go_layout {
    uint8_t since; /* the first release with this layout */
    uint8_t g_sched, g_syscallsp, g_status, g_goid, g_waitreason;
    uint8_t m_procid;
    uint8_t m_p, p_mcache; /* 0 if they are not known */
};

/* For a release from GO_OLDEST_KNOWN to GO_NEWEST_KNOWN. */
const struct go_layout *go_layout_of_release(int release);
