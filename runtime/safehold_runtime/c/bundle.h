/* A payload as a flight plan. The twin of bundle.py's `decode_plan`: it trusts nothing, signed or
 * not, and a plan that it accepts cannot make the step fail. */
#ifndef SH_BUNDLE_H
#define SH_BUNDLE_H

#include "plan.h"

/* The outcome is the reader's `refusal`. With `room` NULL, the loops and wheels are checked and not
 * kept; otherwise they are laid out there, end to end. */
void sh_read_plan(sh_reader *reader, sh_plan *plan, void *room);

#endif
