/* Plans for USDT probes. */
#pragma once

#include "probes/plan/plan.h"

bool usdt_present(const struct module *module, const char *provider, const char *name);

/*
 * Appends a SITE_EMIT site, labelled "PROVIDER:NAME", for each site of the probe, with args set to
 * its arguments. Those in the bit mask needed must be readable; the others may be left absent.
 * Returns how many it appended: the caller adjusts the last so many sites. -ENOENT without any.
 */
int usdt_plan(struct plan *plan, const struct module *module, const char *provider,
              const char *name, unsigned needed);

/* SITE_COUNT sites for "PROVIDER:NAME" or a glob, in every module. 0, or -ENOENT without any. */
int usdt_plan_count(struct plan *plan, struct space *space, const char *spec);

/*
 * SITE_CALL_ENTER and SITE_CALL_LEAVE sites for "PROVIDER:BEGIN,END", in every module. They time
 * the span from one probe to the other on a thread, and BEGIN must have so many arguments.
 */
int usdt_plan_span(struct plan *plan, struct space *space, const char *spec, unsigned arguments);
