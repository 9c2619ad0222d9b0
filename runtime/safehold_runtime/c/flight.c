/* Every test is written so that NaN fails it. */
#include "flight.h"

#include "numbers.h"

/* Whether there is a fresh sample, one period after the last. */
static uint32_t admit(sh_flight *flight, const sh_tick *tick) {
    const sh_plan *plan = &flight->loaded.plan;
    const uint64_t last_us = flight->taken_us;
    const bool first = !flight->has_sample;
    const uint32_t frictions = tick->wheel_frictions.count;
    if (tick->states.count != plan->sample_size || tick->wheel_speeds.count != plan->wheel_count ||
        (frictions != plan->wheel_count && (frictions > 0 || plan->monitors)) ||
        tick->wheels_powered.count != plan->wheel_count) {
        return SH_FINDING_NO_SAMPLE;
    }
    if ((!first && tick->taken_us == last_us) || tick->now_us < tick->taken_us ||
        tick->now_us - tick->taken_us > plan->max_age_us) {
        return SH_FINDING_STALE_SAMPLE;
    }
    flight->has_sample = true;
    flight->taken_us = tick->taken_us;
    const bool on_time = tick->taken_us > last_us && tick->taken_us - last_us == plan->period_us;
    return first || on_time ? 0 : SH_FINDING_MISSED_PERIOD;
}

static uint32_t screen(const sh_plan *plan, const sh_tick *tick) {
    const float *y = tick->states.items;
    if (!sh_all_finite(y, tick->states.count) ||
        !sh_all_finite(tick->wheel_speeds.items, plan->wheel_count)) {
        return SH_FINDING_SAMPLE_NOT_FINITE;
    }
    for (uint32_t i = 0; i < plan->loop_count; y += plan->loops[i++].states) {
        if (!sh_within(y, plan->loops[i].sensor_range, plan->loops[i].states)) {
            return SH_FINDING_SAMPLE_OUT_OF_RANGE;
        }
    }
    return 0;
}

static uint32_t watch_wheels(const sh_loaded *loaded, const sh_tick *tick) {
    uint32_t findings = 0;
    for (uint32_t i = 0; i < loaded->plan.wheel_count; i++) {
        const sh_wheel *wheel = loaded->plan.wheels + i;
        sh_watch *watch = loaded->monitoring.watches + i;
        const bool slow = sh_abs(tick->wheel_speeds.items[i]) <= wheel->speed_limit_rad_s;
        watch->too_fast = slow ? 0 : sh_smaller(watch->too_fast, wheel->debounce - 1) + 1;
        findings |= watch->too_fast == wheel->debounce ? SH_FINDING_WHEEL_TOO_FAST : 0u;
        findings |= tick->wheels_powered.items[i] == 1 ? 0u : SH_FINDING_WHEEL_NOT_POWERED;
    }
    return findings;
}

static float level(const sh_graph *barrier, float *values) {
    const float *result = sh_evaluate(barrier, values);
    return result ? *result : SH_NAN;
}

static bool follows(const sh_loop *loop, const float *last_y, const float *last_commands,
                    const float *y, float *values) {
    sh_copy(sh_copy(sh_copy(values, last_y, loop->measured), last_commands, loop->commands), y,
            loop->measured);
    return sh_all_at_most_zero(sh_evaluate(&loop->successor, values), loop->successor.outputs);
}

static void test_levels(sh_flight *flight, bool has_last, sh_period *now) {
    const sh_loaded *loaded = &flight->loaded;
    const sh_plan *plan = &loaded->plan;
    const bool testable = !plan->tests_command || !(now->findings & SH_FINDING_NETWORK_NOT_FINITE);
    const float *y = loaded->measured;
    const float *last_y = loaded->last_measured;
    const float *last_commands = loaded->last_commands;
    const float *proposed = now->network.commands;
    float *values = loaded->values;
    /* Without the command that is still on its way, y is not known. */
    now->arm_test = now->entry_test = has_last || !plan->delayed;
    for (uint32_t i = 0; i < plan->loop_count; i++) {
        const sh_loop *loop = plan->loops + i;
        const bool boxed = sh_within(y, loop->box, loop->measured);
        sh_copy(values, y, loop->measured);
        const float outer = flight->outer[i] = level(&loop->outer, values);
        /* An evaluation leaves its inputs where they are. */
        sh_copy(values + loop->measured, proposed, plan->tests_command ? loop->commands : 0);
        const float inner = flight->inner[i] = testable ? level(&loop->inner, values) : SH_NAN;
        now->arm_test = now->arm_test && boxed && outer <= loop->levels->arm;
        now->entry_test = now->entry_test && boxed && inner <= loop->levels->entry;
        now->findings |= boxed ? 0u : SH_FINDING_OUTSIDE_BOX;
        now->findings |= outer <= loop->levels->breach ? 0u : SH_FINDING_OUTSIDE_OUTER_SET;
        now->findings |= boxed && inner <= loop->levels->quiet ? 0u : SH_FINDING_OUTSIDE_INNER_SET;
        if (!(boxed && has_last && follows(loop, last_y, last_commands, y, values))) {
            now->findings |= SH_FINDING_NOT_A_SUCCESSOR;
        }
        y += loop->measured;
        last_y += loop->measured;
        last_commands += loop->commands;
        proposed += loop->commands;
    }
}

/* Every loop's clipped commands, end to end. False if one is not finite. */
static bool propose(const sh_loaded *loaded, sh_driver driver, float *commands) {
    const sh_plan *plan = &loaded->plan;
    const bool is_network = driver == SH_DRIVER_NETWORK;
    const float *y = loaded->measured;
    for (uint32_t i = 0; i < plan->loop_count; y += plan->loops[i++].measured) {
        const sh_loop *loop = plan->loops + i;
        const sh_controller *controller = is_network ? &loop->network : &loop->fallback;
        if (is_network && plan->actions > 0) {
            sh_copy(loaded->values, loaded->last_action + plan->carried - plan->actions,
                    plan->actions);
        } else {
            sh_copy(loaded->values, y, loop->measured);
        }
        const float *raw = sh_evaluate(&controller->graph, loaded->values);
        if (raw == NULL) {
            return false;
        }
        for (uint32_t j = 0; j < loop->commands; j++) {
            *commands++ = sh_clip(raw[j], controller->limits.lower[j], controller->limits.upper[j]);
        }
    }
    return true;
}

static float *put_speeds(float *out, const sh_plan *plan, const sh_tick *tick) {
    for (uint32_t i = 0; i < plan->wheel_count; i++) {
        const float limit = plan->wheels[i].speed_limit_rad_s;
        *out++ = sh_clip(tick->wheel_speeds.items[i], -limit, limit);
    }
    return out;
}

/* Makes `last_action` this period's. False, with zeros there, if that is not finite. */
static bool act(const sh_loaded *loaded, const sh_tick *tick, const float *channels) {
    const sh_plan *plan = &loaded->plan;
    float *next = sh_copy(loaded->values, tick->states.items, plan->states);
    next = put_speeds(sh_copy(next, loaded->last_commands, plan->commands), plan, tick);
    next = sh_copy(next, tick->states.items + plan->states, plan->setpoints);
    sh_pick(sh_copy(next, loaded->last_action, plan->carried), channels, plan->senses);
    const float *action = sh_evaluate(&plan->policy, loaded->values);
    if (action == NULL) {
        sh_fill(loaded->last_action, 0.0f, plan->carried);
        return false;
    }
    sh_copy(loaded->last_action, action, plan->carried);
    return true;
}

static bool actuate(const sh_loaded *loaded, const sh_tick *tick, sh_proposal *proposed) {
    const sh_plan *plan = &loaded->plan;
    put_speeds(sh_copy(loaded->values, proposed->commands, plan->commands), plan, tick);
    const float *signals = sh_evaluate(&plan->actuators, loaded->values);
    proposed->finite = signals != NULL;
    if (proposed->finite) {
        sh_copy(proposed->actuators, signals, plan->actuators.outputs);
    }
    return proposed->finite;
}

static uint32_t watch_setpoint(const sh_loaded *loaded, const sh_tick *tick, bool has_last) {
    const float *setpoint = tick->states.items + loaded->plan.states;
    bool changed = false;
    for (uint32_t i = 0; i < loaded->plan.setpoints; i++) {
        changed = changed || setpoint[i] != loaded->last_setpoint[i];
        loaded->last_setpoint[i] = setpoint[i];
    }
    return has_last && changed ? SH_FINDING_SETPOINT_CHANGED : 0u;
}

static void measure(const sh_loaded *loaded, const float *sensed) {
    const float *sent = loaded->last_commands;
    float *y = loaded->measured;
    for (uint32_t i = 0; i < loaded->plan.loop_count; i++) {
        const sh_loop *loop = loaded->plan.loops + i;
        y = sh_copy(sh_copy(y, sensed, loop->states), sent, loop->measured - loop->states);
        sensed += loop->states;
        sent += loop->commands;
    }
}

static uint32_t watch_sensors(const sh_loaded *loaded, const sh_tick *tick, bool has_last) {
    const sh_plan *plan = &loaded->plan;
    float *next = sh_copy(loaded->values, loaded->watched, plan->watched);
    next = sh_copy(next, tick->states.items, plan->states);
    *sh_copy(next, loaded->last_commands, plan->commands) = has_last ? 1.0f : 0.0f;
    const float *results = sh_evaluate(&plan->watch, loaded->values);
    if (results == NULL) {
        sh_fill(loaded->watched, 0.0f, plan->watched);
        return 0;
    }
    sh_copy(loaded->watched, results, plan->watched);
    return results[plan->watched] > 0.0f ? SH_FINDING_SENSOR_STUCK : 0u;
}

static void guard(sh_flight *flight, const sh_tick *tick, const float *channels, sh_period *now) {
    const sh_loaded *loaded = &flight->loaded;
    const sh_plan *plan = &loaded->plan;
    const bool has_last = flight->driven && !(now->findings & SH_FINDING_MISSED_PERIOD);
    if (!has_last) {
        sh_fill(loaded->last_commands, 0.0f, plan->commands);
        sh_fill(loaded->last_action, 0.0f, plan->carried);
    }
    now->findings |= watch_setpoint(loaded, tick, has_last);
    measure(loaded, tick->states.items);
    if ((plan->actions > 0 && !act(loaded, tick, channels)) ||
        !propose(loaded, SH_DRIVER_NETWORK, now->network.commands)) {
        now->findings |= SH_FINDING_NETWORK_NOT_FINITE;
    } else if (!actuate(loaded, tick, &now->network)) {
        now->findings |= SH_FINDING_COMMAND_NOT_FINITE;
    }
    test_levels(flight, has_last, now);
    if (!propose(loaded, SH_DRIVER_FALLBACK, now->fallback.commands) ||
        !actuate(loaded, tick, &now->fallback)) {
        now->findings |= SH_FINDING_COMMAND_NOT_FINITE;
    }
    now->findings |= plan->watch.nodes ? watch_sensors(loaded, tick, has_last) : 0u;
}

static void note_drive(sh_flight *flight, sh_period *now) {
    const sh_shield *shield = &flight->loaded.plan.shield;
    const float *values = flight->loaded.values;
    now->arm_test = values[shield->tests[SH_TEST_ARM]] <= 0.0f;
    now->entry_test = values[shield->tests[SH_TEST_LEVEL]] <= 0.0f;
    now->bent = !(values[shield->tests[SH_TEST_OWN]] <= 0.0f);
    now->findings |= now->entry_test ? 0u : SH_FINDING_OUTSIDE_INNER_SET;
    now->network.finite = now->fallback.finite = true;
    sh_pick(flight->outer, values, shield->readings);
}

/* A fresh sample. */
static void take_in(sh_flight *flight, sh_tick tick, sh_period *now) {
    const sh_loaded *loaded = &flight->loaded;
    const sh_plan *plan = &loaded->plan;
    now->findings |= watch_wheels(loaded, &tick);
    tick.states.count -= plan->channels;
    static const float none[1]; /* a Tick with no states may point nowhere */
    const float *channels = plan->channels > 0 ? tick.states.items + tick.states.count : none;
    if (plan->shield.states > 0) {
        const sh_shield_room room = {loaded->remembered, loaded->last_action, channels,
                                     loaded->values};
        const bool late = now->findings & (SH_FINDING_MISSED_PERIOD | SH_FINDING_DEADLINE_MISSED);
        now->findings |= sh_assess(plan, &flight->shielding, room, &tick, !late);
        if (plan->loop_count == 0) {
            const float *commands = loaded->last_action + plan->carried - plan->commands;
            sh_copy(loaded->network_commands, commands, plan->commands);
        }
        if (!flight->shielding.assessed) {
            return;
        }
        sh_pick(loaded->results, loaded->values, plan->shield.results);
        if (plan->loop_count == 0) {
            note_drive(flight, now);
            return;
        }
        tick.states = (sh_reals){loaded->results, plan->shield.results.count};
    }
    now->findings |= screen(plan, &tick);
    if (plan->loop_count > 0 && !(now->findings & SH_UNUSABLE)) {
        guard(flight, &tick, channels, now);
    }
}

static uint32_t tests_of(const sh_period *now) {
    const uint32_t findings = now->findings;
    const bool usable = !(findings & SH_UNUSABLE);
    return (uint32_t)(usable << SH_USABLE_BIT | ((findings & SH_BREACH) != 0) << SH_BREACH_BIT |
                      now->arm_test << SH_ARM_BIT | now->entry_test << SH_ENTRY_BIT |
                      (usable && !(findings & SH_LEVEL_TEST_FAILED)) << SH_LEVEL_BIT |
                      (usable && !(findings & SH_FINDING_NOT_A_SUCCESSOR)) << SH_SUCCESSOR_BIT);
}

/* NULL: the default command is sent. */
static const sh_proposal *choose(const sh_plan *plan, const uint8_t *latches,
                                 const sh_period *now) {
    if (latches[plan->modes.network]) {
        return now->network.finite ? &now->network : NULL;
    }
    return latches[plan->modes.fallback] && now->fallback.finite ? &now->fallback : NULL;
}

static sh_logic logic_of(const sh_loaded *loaded) {
    return (sh_logic){&loaded->plan, loaded->values};
}

/* Makes the latches that were worked out in `complement` the present ones. */
static void commit_latches(const sh_loaded *loaded) {
    for (uint32_t i = 0; i < loaded->plan.modes.circuit.latch_count; i++) {
        loaded->latches[i] = loaded->complement[i];
        loaded->complement[i] ^= 0xFF;
    }
}

static bool latches_intact(const sh_loaded *loaded) {
    bool intact = true;
    for (uint32_t i = 0; i < loaded->plan.modes.circuit.latch_count; i++) {
        intact = intact && (loaded->latches[i] ^ loaded->complement[i]) == 0xFF;
    }
    return intact;
}

void sh_start_flight(sh_flight *flight, const sh_kept *kept) {
    flight->modes = (sh_modes){.kept = sh_kept_whole(kept) ? *kept : sh_in_doubt()};
    /* The first Tick may be a repeat of one from before the restart. */
    flight->lift_from_us = flight->modes.kept.count > 0 ? UINT64_MAX : 0;
    sh_start_modes(logic_of(&flight->loaded), &flight->modes.kept, flight->loaded.complement);
    commit_latches(&flight->loaded);
    memcpy(flight->wheels, flight->modes.kept.verdicts, sizeof flight->wheels);
}

void sh_decide_modes(const sh_flight *flight, sh_period *now, bool may_lift) {
    const sh_loaded *loaded = &flight->loaded;
    const sh_plan *plan = &loaded->plan;
    const sh_logic logic = logic_of(loaded);
    const sh_inputs inputs = {now->intact ? tests_of(now) : 0, now->command, now->verdicts,
                              flight->wheels};
    uint8_t *after = loaded->complement;
    now->modes = flight->modes;
    if (!now->intact) {
        sh_restore_latches(logic, &now->modes.kept, loaded->latches);
        memcpy(after, loaded->latches, plan->modes.circuit.latch_count);
    }
    /* After an upset too, a command or a verdict may set a bar. */
    if (now->intact || now->command != 0 || now->verdicts != 0) {
        sh_step_modes(logic, &now->modes, loaded->latches, inputs, may_lift, after);
    }
    const bool needs_driver = after[plan->modes.armed] || after[plan->modes.network];
    const bool driven = !needs_driver || (now->intact && choose(plan, after, now));
    const bool overrules = now->modes.kept.held != 0 && after[plan->modes.network];
    now->sound = now->intact;
    if (!driven || overrules || !sh_possible(logic, after)) {
        now->sound = false;
        sh_restore_latches(logic, &now->modes.kept, after);
    }
}

static uint32_t *add_event(uint32_t *out, bool happened, sh_event_kind kind, uint32_t value) {
    if (happened) {
        *out++ = (uint32_t)kind << 24 | value;
    }
    return out;
}

static uint32_t list_events(sh_flight *flight, const sh_period *now, const sh_report *report) {
    const uint32_t alarms = now->findings & SH_ALARMS;
    const bool first = flight->steps == 0;
    const bool was_network = flight->driver == SH_DRIVER_NETWORK;
    const bool is_network = report->driver == SH_DRIVER_NETWORK;
    const bool controls = flight->loaded.plan.actuators.outputs > 0;
    const bool was_default = !first && flight->driver == SH_DRIVER_DEFAULT;
    const uint32_t trip = now->findings & SH_TRIP;
    const uint32_t disarming = now->findings & SH_DISARMING;
    uint32_t *out = add_event(flight->events, first, SH_EVENT_KIND_STARTED, flight->cause);
    for (uint32_t i = 0; i < sh_statuses(&flight->loaded.plan); i++) {
        out = add_event(out, now->verdicts >> i & 1u, SH_EVENT_KIND_WHEEL_VERDICT,
                        i << 16 | flight->wheels[i]);
    }
    out = add_event(out, alarms >> 16 != flight->alarms, SH_EVENT_KIND_ALARM, alarms);
    out = add_event(out, now->findings & SH_FINDING_MODE_STATE_BROKEN, SH_EVENT_KIND_MODE_RESET, 0);
    out = add_event(out, was_network && !is_network && trip, SH_EVENT_KIND_GUARD_TRIPPED, trip);
    out = add_event(out, report->armed && !flight->armed, SH_EVENT_KIND_ARMED, 0);
    out = add_event(out, flight->armed && !report->armed, SH_EVENT_KIND_DISARMED, disarming);
    out = add_event(out, is_network && !was_network, SH_EVENT_KIND_NETWORK_TOOK_OVER, 0);
    out = add_event(out, report->driver == SH_DRIVER_DEFAULT && !was_default && controls,
                    SH_EVENT_KIND_DEFAULT_SENT, disarming);
    out = add_event(out, first || report->mode != flight->mode, SH_EVENT_KIND_MODE_CHANGED,
                    report->mode);
    return (uint32_t)(out - flight->events);
}

/* It ends with the actuators' signals. */
static sh_reals outcome_of(const sh_loaded *loaded, const sh_proposal *chosen, sh_driver driver) {
    const sh_plan *plan = &loaded->plan;
    if (chosen == NULL || plan->loop_count > 0) {
        return (sh_reals){chosen ? chosen->actuators : plan->default_commands,
                          plan->actuators.outputs};
    }
    const uint32_t width = plan->shield.results.count / SH_OUTCOMES;
    const size_t which = driver == SH_DRIVER_NETWORK ? 0u : 2u - loaded->latches[plan->modes.armed];
    return (sh_reals){loaded->results + which * width, width};
}

static void send(sh_flight *flight, const sh_period *now, sh_report *report) {
    const sh_loaded *loaded = &flight->loaded;
    const sh_plan *plan = &loaded->plan;
    const sh_proposal *chosen = choose(plan, loaded->latches, now);
    sh_driver driver = SH_DRIVER_DEFAULT;
    if (chosen) {
        driver = chosen == &now->network ? SH_DRIVER_NETWORK : SH_DRIVER_FALLBACK;
    }
    if (chosen && plan->loop_count > 0) {
        sh_copy(loaded->last_measured, loaded->measured, plan->measured);
        sh_copy(loaded->last_commands, chosen->commands, plan->commands);
    }
    const sh_reals outcome = outcome_of(loaded, chosen, driver);
    const uint32_t signals = plan->actuators.outputs;
    if (signals > 0) {
        sh_copy(flight->actuators, outcome.items + outcome.count - signals, signals);
    }
    if (plan->shield.states > 0) {
        sh_end_shield_period(&plan->shield, &flight->shielding, loaded->remembered, outcome);
    }
    if (now->findings & (SH_UNUSABLE | SH_FINDING_NETWORK_NOT_FINITE)) {
        sh_fill(loaded->network_commands, SH_NAN, plan->commands);
    }
    *report = (sh_report){
        .step = flight->steps,
        .armed = loaded->latches[plan->modes.armed],
        .driver = (uint8_t)driver,
        .mode = (uint16_t)sh_mode_of(plan, loaded->latches),
        .findings = (uint16_t)now->findings,
        .actuators = {flight->actuators, plan->actuators.outputs},
        .outer = {flight->outer, plan->loop_count + plan->shield.readings.count},
        .inner = {flight->inner, plan->loop_count},
        .wheels = {flight->wheels, sh_statuses(plan)},
        .proposed = {loaded->network_commands, plan->commands},
    };
    report->events = (sh_words){flight->events, list_events(flight, now, report)};
    flight->driven = chosen != NULL;
    flight->armed = report->armed;
    flight->driver = report->driver;
    flight->mode = report->mode;
    flight->alarms = (uint8_t)(now->findings >> 16);
    flight->steps++;
    if (driver == SH_DRIVER_NETWORK && now->bent) {
        report->driver = SH_DRIVER_FALLBACK;
    }
}

/* The first Tick's command lifts a bar only once the next Tick shows that it was no old one. */
static uint8_t command_of(sh_flight *flight, const sh_tick *tick, bool stale, bool may_lift) {
    const sh_plan *plan = &flight->loaded.plan;
    const uint8_t postponed = flight->postponed;
    flight->postponed = 0;
    if (flight->steps == 0 && !may_lift && !stale &&
        sh_helps_to_lift(plan, &flight->modes, tick->command)) {
        flight->postponed = tick->command;
        return 0;
    }
    const bool follows_it =
        may_lift && tick->now_us - flight->lift_from_us < 2 * (uint64_t)plan->period_us;
    return tick->command == 0 && follows_it ? postponed : tick->command;
}

bool sh_decide_period(sh_flight *flight, const sh_tick *tick, sh_period *now) {
    const sh_loaded *loaded = &flight->loaded;
    *now = (sh_period){.findings = admit(flight, tick),
                       .intact = latches_intact(loaded),
                       .network.commands = loaded->network_commands,
                       .fallback.commands = loaded->fallback_commands};
    now->findings |= flight->late ? SH_FINDING_DEADLINE_MISSED : 0u;
    flight->late = false;
    const bool fresh = !(now->findings & SH_UNUSABLE);
    sh_fill(flight->outer, SH_NAN, loaded->plan.loop_count + loaded->plan.shield.readings.count);
    sh_fill(flight->inner, SH_NAN, loaded->plan.loop_count);
    if (fresh) {
        take_in(flight, *tick, now);
    }
    now->findings |= now->findings & SH_ALARMS ? SH_FINDING_OUTSIDE_BOX : 0u;
    sh_feeding fed = {fresh ? tick : NULL, !(now->findings & SH_FINDING_MISSED_PERIOD),
                      loaded->values, flight->wheels, 0};
    if (!sh_feed_monitors(&loaded->plan, &loaded->monitoring, &fed)) {
        return false;
    }
    now->verdicts = fed.ended;
    const bool stale = (now->findings & SH_FINDING_STALE_SAMPLE) != 0;
    const bool may_lift = tick->now_us >= flight->lift_from_us && !stale;
    now->command = command_of(flight, tick, stale, may_lift);
    flight->lift_from_us = tick->now_us + (tick->now_us < UINT64_MAX);
    sh_decide_modes(flight, now, may_lift);
    return true;
}

void sh_report_period(sh_flight *flight, sh_period *now, sh_report *report) {
    flight->modes = now->modes;
    commit_latches(&flight->loaded);
    now->findings |= now->sound ? 0u : SH_FINDING_MODE_STATE_BROKEN;
    send(flight, now, report);
}
