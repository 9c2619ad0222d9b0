#include "shield.h"

#include "numbers.h"

static bool is_usable(const sh_plan *plan, const sh_tick *tick) {
    bool usable = true;
    for (uint32_t i = 0; i < plan->shield.states; i++) {
        usable =
            usable && (sh_finite(tick->states.items[i]) || !(plan->shield.essential >> i & 1u));
    }
    for (uint32_t i = 0; i < plan->wheel_count; i++) {
        const bool running = tick->wheels_powered.items[i] == 1;
        usable = usable && (sh_finite(tick->wheel_speeds.items[i]) || !running);
    }
    return usable;
}

/* A dead wheel may have no speed to report. */
static float *put_known_speeds(float *out, sh_reals speeds) {
    for (uint32_t i = 0; i < speeds.count; i++) {
        *out++ = sh_finite(speeds.items[i]) ? speeds.items[i] : 0.0f;
    }
    return out;
}

/* False, with an action of zeros, if it is not finite. */
static bool act(const sh_plan *plan, sh_shielding *state, sh_shield_room room, const sh_tick *tick,
                bool continues) {
    if (continues && state->held_for > 0) {
        state->held_for--;
        return true;
    }
    if (!continues) {
        sh_fill(room.action, 0.0f, plan->carried);
    }
    float *next = sh_copy(room.values, tick->states.items, tick->states.count);
    next = sh_copy(put_known_speeds(next, tick->wheel_speeds), room.action, plan->carried);
    sh_pick(next, room.channels, plan->senses);
    const float *action = sh_evaluate(&plan->policy, room.values);
    state->held_for = action ? plan->shield.policy_every - 1 : 0;
    if (action == NULL) {
        sh_fill(room.action, 0.0f, plan->carried);
        return false;
    }
    sh_copy(room.action, action, plan->carried);
    return true;
}

uint32_t sh_assess(const sh_plan *plan, sh_shielding *state, sh_shield_room room,
                   const sh_tick *tick, bool on_time) {
    const sh_shield *shield = &plan->shield;
    if (!is_usable(plan, tick)) {
        return SH_FINDING_SAMPLE_NOT_FINITE;
    }
    const bool continues = state->continues && on_time;
    const bool drives = plan->loop_count == 0;
    const bool acted = !drives || act(plan, state, room, tick, continues);
    uint32_t findings = acted ? 0u : SH_FINDING_NETWORK_NOT_FINITE;

    float *const inputs = room.values + shield->graph.constants.count;
    float *next = sh_copy(inputs, room.memory, shield->remembered);
    for (uint32_t i = 0; i < shield->states; i++) {
        *next++ = sh_finite(tick->states.items[i]) ? tick->states.items[i] : SH_INFINITY;
    }
    next = put_known_speeds(next, tick->wheel_speeds);
    for (uint32_t i = 0; i < plan->wheel_count; i++) {
        *next++ = tick->wheels_powered.items[i] == 1 ? 1.0f : 0.0f;
    }
    *next++ = continues ? 1.0f : 0.0f;
    if (drives) {
        next = sh_copy(next, room.action + plan->carried - plan->commands, plan->commands);
        *next = acted ? 1.0f : 0.0f;
    }
    for (uint32_t i = 0; i < shield->graph.inputs; i++) {
        inputs[i] = sh_clip(inputs[i], shield->ranges.lower[i], shield->ranges.upper[i]);
    }
    if (!sh_evaluate_sparse(&shield->graph, room.values)) {
        sh_fill(room.memory, 0.0f, shield->remembered);
        /* Loops would be left with no states. */
        return findings | (drives ? SH_FINDING_COMMAND_NOT_FINITE : SH_FINDING_SAMPLE_NOT_FINITE);
    }
    for (uint32_t i = 0; i < shield->alarms.count; i += 2) {
        findings |= room.values[shield->alarms.items[i]] > 0.0f ? shield->alarms.items[i + 1] : 0u;
    }
    sh_pick(room.memory, room.values, shield->carried);
    state->assessed = true;
    return findings;
}

void sh_end_shield_period(const sh_shield *shield, sh_shielding *state, float *memory,
                          sh_reals outcome) {
    float *const own = memory + shield->carried.count;
    const uint32_t zeros = shield->remembered - shield->carried.count - outcome.count;
    sh_fill(own, 0.0f, zeros);
    sh_copy(own + zeros, outcome.items, outcome.count);
    state->continues = state->assessed;
    state->assessed = false;
}
