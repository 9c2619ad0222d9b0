/* safehold inside other flight software: load a bundle, then step once a period.
 *
 * Nothing here allocates, blocks, or touches hardware or a global. docs/firmware.md has an example.
 */
#ifndef SAFEHOLD_H
#define SAFEHOLD_H

#include "crypto.h"
#include "flight.h"

/* The caller's memory, each part aligned to 8 bytes. `safehold certify` says how much a bundle
 * needs. The state belongs to the flight. The scratch is used only within a call. */
typedef struct {
    void *state;
    uint32_t state_size;
    void *scratch;
    uint32_t scratch_size;
} sh_memory;

/* Checks a signed bundle and starts to fly it, disarmed. `flight` is all zeros at first;
 * after that, its bars on the network carry over to the new bundle.
 *
 * The bundle is aligned to 4 bytes, and is read in place for as long as it flies. A refusal changes
 * nothing but the scratch, so a flight that is running goes on. */
sh_refusal sh_load(sh_flight *flight, const sh_memory *memory, sh_octets bundle,
                   const uint8_t trusted_key[SH_KEY_BYTES], uint32_t minimum_counter);

/* The bars on the network. Whenever a step has changed these bytes, store them before you act on
 * its report. */
static inline const sh_kept *sh_bars(const sh_flight *flight) { return &flight->modes.kept; }

/* Straight after `sh_load`: puts the stored bars in place of the flight's. If they are damaged, the
 * network is barred. */
void sh_restore(sh_flight *flight, const sh_kept *kept);

/* One period. The report's lists lie in `flight` and the state, and last until the next call.
 *
 * False, with no report, if nothing is loaded, if the bundle or the flight's state has changed in
 * memory, or if the processor's arithmetic has. It stays so until the next `sh_load`. */
bool sh_step(sh_flight *flight, const sh_tick *tick, sh_report *report);

/* The two halves of `sh_step`. Between them, store `now->modes.kept` if it differs from `sh_bars`,
 * and if that fails call `sh_decide_modes(flight, now, false)`, so that no bar is lifted. */
bool sh_begin_step(sh_flight *flight, const sh_tick *tick, sh_period *now);
void sh_end_step(sh_flight *flight, sh_period *now, sh_report *report);

/* Say that the last period's command went out too late. The next step disarms. */
static inline void sh_missed_deadline(sh_flight *flight) { flight->late = true; }

#endif
