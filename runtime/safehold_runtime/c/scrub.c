#include "scrub.h"

#include "numbers.h"

static uint32_t sector_seal(const uint8_t *copy, uint32_t size, uint32_t sector) {
    const uint32_t start = sector * SH_SECTOR_BYTES;
    return sh_seal(copy + start, sh_smaller(size - start, SH_SECTOR_BYTES));
}

void sh_start_scrubbing(sh_flight *flight) {
    const sh_loaded *loaded = &flight->loaded;
    for (uint32_t i = 0; i < sh_sectors(loaded->bundle.count); i++) {
        loaded->sector_seals[i] = sector_seal(loaded->bundle.items, loaded->bundle.count, i);
    }
    flight->loaded_seal = sh_seal(loaded, sizeof *loaded);
}

bool sh_sector_intact(const sh_loaded *loaded, const uint8_t *copy, uint32_t sector) {
    return sector_seal(copy, loaded->bundle.count, sector) == loaded->sector_seals[sector];
}

bool sh_plan_intact(const sh_flight *flight) {
    const sh_loaded *loaded = &flight->loaded;
    /* This seal is first, since it covers every pointer that the other checks follow. */
    return sh_seal(loaded, sizeof *loaded) == flight->loaded_seal && sh_intact(&loaded->parts) &&
           sh_intact(&loaded->plan.every_period[0]) && sh_intact(&loaded->plan.every_period[1]);
}

bool sh_scrub(sh_flight *flight) {
    const sh_loaded *loaded = &flight->loaded;
    if (!sh_plan_intact(flight)) {
        return false;
    }
    const uint32_t sector = flight->next_sector % sh_sectors(loaded->bundle.count);
    flight->next_sector = sector + 1;
    return sh_sector_intact(loaded, loaded->bundle.items, sector);
}

uint32_t sh_live_seal(const sh_flight *flight) {
    const sh_loaded *loaded = &flight->loaded;
    uint32_t seal = sh_seal_between(loaded->last_measured, loaded->sector_seals).seal;
    for (uint32_t i = 0; i < loaded->plan.wheel_count; i++) {
        /* An estimator is most of the state, and a wheel with no model never reads its own. */
        const sh_watch *watch = loaded->monitoring.watches + i;
        const bool monitored = sh_has_model(&loaded->plan.wheels[i].model);
        const void *first = monitored ? (const void *)watch : &watch->too_fast;
        seal = sh_mix(seal, sh_seal_between(first, watch + 1).seal);
    }
    return seal ^ sh_seal_between(&flight->steps, flight->actuators).seal;
}
