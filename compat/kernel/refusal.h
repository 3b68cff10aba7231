/* Why the kernel refused, with the remedy. One errno has many causes: the host's state decides. */
#pragma once

enum host_operation {
    HOST_CREATE_MAP,
    HOST_LOAD_PROGRAM,
    HOST_LINK_PROGRAM,
    HOST_OPEN_EVENT,
    HOST_MAP_RING,
    HOST_USE_TRACEFS,
    HOST_READ_PROCESS,
    HOST_WRITE_PROCESS,
};

/* Records the cause and remedy of a refusal with this positive errno, and returns its negative. */
int host_explain(enum host_operation operation, int code);
/* Why oldtrace may not load tracing programs, with the remedy; NULL if it may. */
const char *host_privilege_lack(void);
/* Fails, with cause and remedy, if the first step of tracing would get oldtrace killed. */
int host_check(void);
