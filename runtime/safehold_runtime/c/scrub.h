/* Notices a loaded bundle changing. What a step is about to read is checked first; the rest is
 * checked a sector a period, so that a damaged copy does not lie unseen until it is needed. */
#ifndef SH_SCRUB_H
#define SH_SCRUB_H

#include "flight.h"

static inline uint32_t sh_sectors(uint32_t size) {
    return size / SH_SECTOR_BYTES + (size % SH_SECTOR_BYTES != 0);
}

void sh_start_scrubbing(sh_flight *flight);
bool sh_scrub(sh_flight *flight);

/* The part of the scrub that covers all that every period reads. */
bool sh_plan_intact(const sh_flight *flight);

/* Of all that one period leaves for the next, but for the latches, which have their complement. */
uint32_t sh_live_seal(const sh_flight *flight);

/* Whether a sector of `copy`, which may be the bundle itself, is as the bundle was when loaded. */
bool sh_sector_intact(const sh_loaded *loaded, const uint8_t *copy, uint32_t sector);

/* State that an upset has changed is not sealed again, so the next step still finds it. */
static inline void sh_drop_postponed(sh_flight *flight) {
    if (flight->flying && flight->postponed != 0 && sh_plan_intact(flight) &&
        flight->live_seal == sh_live_seal(flight)) {
        flight->postponed = 0;
        flight->live_seal = sh_live_seal(flight);
    }
}

#endif
