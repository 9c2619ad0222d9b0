#include "safehold.h"

#include "bundle.h"
#include "image.h"
#include "numbers.h"
#include "scrub.h"

_Static_assert(sizeof(sh_loop) <= SH_LOOP_BYTES, "needs.py sets too little aside for a loop");
_Static_assert(sizeof(sh_wheel) + sizeof(sh_watch) <= SH_WHEEL_BYTES, "and for a wheel");
_Static_assert(sizeof(sh_classifier) <= SH_CLASSIFIER_BYTES, "and for a classifier");

static bool is_aligned(const void *place, uintptr_t bytes) { return (uintptr_t)place % bytes == 0; }

static bool fits(const sh_plan *plan, const sh_reader *reader, uint32_t bundle_size,
                 const sh_memory *memory) {
    const uint32_t words = plan->measured + 2 * plan->commands + plan->setpoints + plan->carried +
                           plan->shield.remembered + plan->watched + plan->classifier_count +
                           plan->window_values + sh_sectors(bundle_size);
    const uint32_t state = plan->loop_count * SH_LOOP_BYTES + plan->wheel_count * SH_WHEEL_BYTES +
                           plan->classifier_count * SH_CLASSIFIER_BYTES + 4 * words +
                           2 * plan->modes.circuit.latch_count;
    const uint32_t passing = plan->measured + plan->commands + plan->shield.results.count;
    const uint32_t scratch = 4 * passing + reader->scratch_needed;
    return state <= memory->state_size && scratch <= memory->scratch_size;
}

/* The plan's loops, wheels and classifiers are already at the start of the state. */
static void lay_out(sh_loaded *loaded, const sh_memory *memory) {
    const sh_plan *plan = &loaded->plan;
    sh_loop *loops = memory->state;
    sh_wheel *wheels = (void *)(loops + plan->loop_count);
    sh_classifier *classifiers = (void *)(wheels + plan->wheel_count);
    sh_monitoring *monitoring = &loaded->monitoring;
    monitoring->watches = (void *)(classifiers + plan->classifier_count);
    loaded->parts = sh_seal_between(loops, monitoring->watches);
    loaded->last_measured = (void *)(monitoring->watches + plan->wheel_count);
    loaded->last_commands = loaded->last_measured + plan->measured;
    loaded->last_setpoint = loaded->last_commands + plan->commands;
    loaded->last_action = loaded->last_setpoint + plan->setpoints;
    loaded->network_commands = loaded->last_action + plan->carried;
    loaded->remembered = loaded->network_commands + plan->commands;
    loaded->watched = loaded->remembered + plan->shield.remembered;
    monitoring->samples = loaded->watched + plan->watched;
    monitoring->elapsed = (void *)(monitoring->samples + plan->window_values);
    loaded->sector_seals = monitoring->elapsed + plan->classifier_count;
    loaded->latches = (void *)(loaded->sector_seals + sh_sectors(loaded->bundle.count));
    loaded->complement = loaded->latches + plan->modes.circuit.latch_count;
    loaded->measured = memory->scratch;
    loaded->fallback_commands = loaded->measured + plan->measured;
    loaded->results = loaded->fallback_commands + plan->commands;
    loaded->values = loaded->results + plan->shield.results.count;
}

static sh_reader read_plan(const sh_image *image, const sh_memory *memory, sh_plan *plan,
                           void *room) {
    sh_reader reader = sh_open_payload(image->payload.items, image->payload.count, memory->scratch,
                                       memory->scratch_size);
    sh_read_plan(&reader, plan, room);
    return reader;
}

static sh_refusal check_plan(const sh_image *image, uint32_t bundle_size, const sh_memory *memory) {
    sh_plan plan;
    sh_reader reader = read_plan(image, memory, &plan, NULL);
    sh_require(&reader, plan.counter == image->counter, SH_REFUSAL_COUNTER_MISMATCH);
    sh_require(&reader, fits(&plan, &reader, bundle_size, memory), SH_REFUSAL_DOES_NOT_FIT);
    return reader.refusal;
}

sh_refusal sh_load(sh_flight *flight, const sh_memory *memory, sh_octets bundle,
                   const uint8_t trusted_key[SH_KEY_BYTES], uint32_t minimum_counter) {
    if (!is_aligned(bundle.items, 4) || !is_aligned(memory->state, 8) ||
        !is_aligned(memory->scratch, 8)) {
        return SH_REFUSAL_DOES_NOT_FIT;
    }
    sh_image image;
    sh_refusal refusal = sh_verify_image(bundle, trusted_key, &image);
    if (refusal == SH_ACCEPTED) {
        refusal = image.counter < minimum_counter ? SH_REFUSAL_ROLLBACK
                                                  : check_plan(&image, bundle.count, memory);
    }
    if (refusal != SH_ACCEPTED) {
        return refusal;
    }
    /* Only now is the running flight given up. The second reading fails only on an upset. */
    const sh_kept kept = flight->modes.kept;
    memset(flight, 0, sizeof *flight);
    flight->modes.kept = kept;
    memset(memory->state, 0, memory->state_size);
    refusal = read_plan(&image, memory, &flight->loaded.plan, memory->state).refusal;
    if (refusal == SH_ACCEPTED) {
        flight->loaded.bundle = bundle;
        lay_out(&flight->loaded, memory);
        sh_start_scrubbing(flight);
        flight->flying = true;
        sh_restore(flight, &kept);
    }
    return refusal;
}

void sh_restore(sh_flight *flight, const sh_kept *kept) {
    if (flight->flying) {
        sh_start_flight(flight, kept);
        flight->live_seal = sh_live_seal(flight);
    }
}

bool sh_begin_step(sh_flight *flight, const sh_tick *tick, sh_period *now) {
    const bool whole = flight->flying && sh_scrub(flight);
    const bool upset = whole && (flight->live_seal != sh_live_seal(flight) || !sh_is_ieee());
    flight->failure = upset ? SH_RESTART_FAULT : SH_RESTART_BUNDLE_DAMAGED;
    flight->flying = whole && !upset && sh_decide_period(flight, tick, now);
    return flight->flying;
}

void sh_end_step(sh_flight *flight, sh_period *now, sh_report *report) {
    sh_report_period(flight, now, report);
    flight->live_seal = sh_live_seal(flight);
}

bool sh_step(sh_flight *flight, const sh_tick *tick, sh_report *report) {
    sh_period now;
    if (!sh_begin_step(flight, tick, &now)) {
        return false;
    }
    sh_end_step(flight, &now, report);
    return true;
}
