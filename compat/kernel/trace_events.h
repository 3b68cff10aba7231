/* The events in tracefs. A failure here records its cause and a remedy. */
#pragma once

/* A directory descriptor that stays open and must not be closed. */
int tracefs_directory(void);
/* The perf id of events/GROUP/NAME. */
int tracefs_event_id(const char *group, const char *name);
