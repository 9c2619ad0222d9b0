#include "counts.h"

#include "numbers.h"

#define HALF (SH_SEQUENCES / 2)

/* Counts wrap, so "later" means less than half a turn ahead. Otherwise this is zero. */
static uint32_t lead(uint32_t sequence, uint32_t last) {
    const uint32_t ahead = (sequence - last) % SH_SEQUENCES;
    return ahead < HALF ? ahead : 0;
}

void sh_greet_counts(sh_counts *counts) {
    for (uint32_t i = 0; i < SH_REQUEST_KINDS; i++) {
        counts->latest[i].age = HALF;
    }
    counts->latest[SH_APID_REHEARSE - SH_APID_BEGIN].is_known = false;
}

static bool is_overtaken(const sh_counts *counts, const sh_latest *own, uint32_t sequence) {
    const bool is_next =
        sequence < SH_FIRST_COUNTS || (own->is_known && sequence == own->sequence + 1u);
    const uint32_t behind = lead(counts->last, sequence);
    return counts->last_apid == SH_APID_TICK && behind > 0 && behind <= SH_OVERTAKEN && !is_next;
}

static sh_standing standing(const sh_counts *counts, const sh_latest *own, const sh_packet *request,
                            uint32_t step) {
    const bool is_tick = request->apid == SH_APID_TICK;
    const bool same =
        own->is_known && request->sequence == own->sequence && request->crc == own->crc;
    if (same && is_tick) {
        return SH_REPEATED;
    }
    if (request->apid == SH_APID_LIFT && !same && is_overtaken(counts, own, request->sequence)) {
        return SH_OLD;
    }
    if (!own->is_known || (step > 0 && own->age + step >= HALF)) {
        return SH_NEW;
    }
    const bool afresh = own->age >= HALF && request->sequence < SH_FIRST_COUNTS;
    if (request->sequence != own->sequence) {
        return afresh || lead(request->sequence, own->sequence) ? SH_NEW : SH_OLD;
    }
    const bool repeats = afresh ? same && request->apid == counts->last_apid : same || is_tick;
    return repeats ? SH_REPEATED : SH_NEW;
}

sh_standing sh_admit(sh_counts *counts, const sh_packet *request) {
    sh_latest *own = sh_latest_like(counts, request);
    const uint32_t step = lead(request->sequence, counts->last);
    const sh_standing found = standing(counts, own, request, step);
    if (found == SH_NEW) {
        for (uint32_t i = 0; i < SH_REQUEST_KINDS; i++) {
            counts->latest[i].age = (uint16_t)sh_smaller(counts->latest[i].age + step, HALF);
        }
        *own = (sh_latest){.sequence = request->sequence, .crc = request->crc, .is_known = true};
        counts->last = request->sequence;
        counts->last_apid = request->apid;
    }
    return found;
}
