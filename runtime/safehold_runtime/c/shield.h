/* A shield in flight. The twin of shielding.py; shield.py describes its graph's inputs. */
#ifndef SH_SHIELD_H
#define SH_SHIELD_H

#include "plan.h"

enum { SH_TEST_ARM, SH_TEST_LEVEL, SH_TEST_OWN, SH_TESTS };

/* It lasts from period to period. */
typedef struct {
    uint32_t held_for; /* more periods, for which the policy's action stands */
    bool assessed;
    bool continues;
} sh_shielding;

/* In the caller's memory. */
typedef struct {
    float *memory;
    float *action; /* after the policy's memory */
    const float *channels;
    float *values; /* scratch */
} sh_shield_room;

/* Returns the findings. If `state->assessed` is then set, the graph's values are in the scratch. */
uint32_t sh_assess(const sh_plan *plan, sh_shielding *state, sh_shield_room room,
                   const sh_tick *tick, bool on_time);

/* Every period. The outcome may be the actuators' signals alone, which carries zeros. */
void sh_end_shield_period(const sh_shield *shield, sh_shielding *state, float *memory,
                          sh_reals outcome);

/* Copies the values at these positions. */
static inline void sh_pick(float *to, const float *values, sh_words positions) {
    for (uint32_t i = 0; i < positions.count; i++) {
        to[i] = values[positions.items[i]];
    }
}

#endif
