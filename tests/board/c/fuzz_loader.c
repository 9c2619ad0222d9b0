/* Loads an input as a bundle, and flies what is accepted.
 *
 * An input that starts with "S" is a list of sections, each a kind, a 16-bit size and its bytes. It
 * is given a correct table and envelope, so that sections can grow and shrink. Any other input is
 * taken as it is.
 */
#include <stdlib.h>
#include <string.h>

#include "numbers.h"
#include "safehold.h"
#include "seed.h" /* a bundle that the board accepts */

#define HEADER 32u
#define TRAILER (SH_ENVELOPE_BYTES - HEADER)
#define MOST_SECTIONS 1024u

static void put_word(uint8_t *place, size_t value) {
    memcpy(place, &(uint32_t){(uint32_t)value}, 4);
}

static size_t assemble(const uint8_t *data, size_t size, uint8_t *bundle) {
    static size_t starts[MOST_SECTIONS], sizes[MOST_SECTIONS];
    size_t count = 0;
    for (size_t at = 1; at + 3 <= size && count < MOST_SECTIONS; at += 3 + sizes[count++]) {
        const size_t stated = data[at + 1] | (size_t)data[at + 2] << 8;
        starts[count] = at + 3;
        sizes[count] = stated < size - at - 3 ? stated : size - at - 3;
    }
    uint8_t *payload = bundle + HEADER;
    size_t end = 16 + 12 * count;
    for (size_t i = 0; i < count; i++) {
        put_word(payload + 16 + 12 * i, data[starts[i] - 3]);
        put_word(payload + 20 + 12 * i, end);
        put_word(payload + 24 + 12 * i, sizes[i]);
        memcpy(payload + end, data + starts[i], sizes[i]);
        memset(payload + end + sizes[i], 0, 3);
        end += (sizes[i] + 3) & ~(size_t)3;
    }
    memcpy(bundle, seed, HEADER + 8);
    put_word(bundle + 12, end);
    put_word(payload + 8, end);
    put_word(payload + 12, count);
    memcpy(payload + end, seed + sizeof seed - TRAILER, TRAILER);
    return end + SH_ENVELOPE_BYTES;
}

static void fly(sh_flight *flight) {
    static float values[(SH_MAX_LOOPS + 1) * SH_MAX_SIGNALS];
    static uint8_t powered[SH_MAX_WHEELS];
    const sh_plan *plan = &flight->loaded.plan;
    const uint32_t states =
        plan->shield.states ? plan->shield.states : plan->states + plan->setpoints;
    memset(powered, 1, sizeof powered);
    for (uint32_t period = 0; period < 12; period++) {
        for (uint32_t i = 0; i < sh_larger(states, plan->wheel_count); i++) {
            values[i] = (float)(period * period) * 0.05f;
        }
        const uint64_t now = (uint64_t)period * plan->period_us;
        const sh_reals wheels = {values, plan->wheel_count};
        const sh_tick tick = {now,    (uint8_t)(period == 5),      now, {values, states}, wheels,
                              wheels, {powered, plan->wheel_count}};
        sh_report report;
        if (!sh_step(flight, &tick, &report) || report.mode >= plan->modes.mode_count ||
            !sh_all_finite(report.actuators.items, report.actuators.count) ||
            (report.armed && report.driver == SH_DRIVER_DEFAULT)) {
            abort();
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static uint8_t assembled[1 << 17];
    static uint64_t state[SH_CORTEX_STATE_BYTES / 8], scratch[SH_CORTEX_SCRATCH_BYTES / 8];
    static const uint8_t key[SH_KEY_BYTES];
    if (size > 0 && size < 1 << 16 && data[0] == 'S') {
        size = assemble(data, size, assembled);
        data = assembled;
    }
    uint8_t *bundle = memcpy(malloc(size), data, size);
    const sh_memory memory = {state, sizeof state, scratch, sizeof scratch};
    sh_flight flight = {0};
    if (sh_load(&flight, &memory, (sh_octets){bundle, (uint32_t)size}, key, 1) == SH_ACCEPTED) {
        fly(&flight);
    }
    free(bundle);
    return 0;
}
