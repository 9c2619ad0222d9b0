#include "monitoring.h"

#include "numbers.h"

static float given(sh_reals list, uint32_t index) {
    return index < list.count ? list.items[index] : SH_NAN;
}

/* Whether its monitor takes a sample in this period. */
static bool take_reading(const sh_wheel *wheel, sh_watch *watch, float speed, float reading,
                         bool on_time) {
    const bool due = watch->phase == 0;
    watch->phase = watch->phase + 1 < wheel->every ? watch->phase + 1 : 0;
    if (wheel->reading == SH_READING_FRICTION) {
        watch->friction = reading;
        return due;
    }
    /* After a missed period, the change in speed is over an unknown time. */
    watch->total += on_time ? reading : SH_NAN;
    if (due) {
        const float change = watch->has_speed ? speed - watch->last_speed : SH_NAN;
        watch->friction = wheel->gain * watch->total - wheel->inertia * change;
        watch->total = 0.0f;
        watch->last_speed = speed;
        watch->has_speed = 1;
    }
    return due;
}

static bool judge_window(const sh_plan *plan, uint32_t wheel, sh_estimator *estimator,
                         sh_feeding *now) {
    sh_features features;
    if (!sh_end_window(&plan->wheels[wheel].model, estimator, &features, now->values,
                       now->statuses + wheel)) {
        return false;
    }
    now->ended |= 1u << wheel;
    for (uint32_t i = 0; i < plan->classifier_count; i++) {
        const sh_classifier *one = plan->classifiers + i;
        uint8_t *status = now->statuses + plan->wheel_count + i;
        if (one->wheel != wheel) {
            continue;
        }
        now->ended |= 1u << (plan->wheel_count + i);
        for (uint32_t j = 0; j < one->sources.count; j++) {
            now->values[j] = sh_feature(&features, one->sources.items[j] % SH_FEATURE_COUNT);
        }
        /* Where the wheel's own monitor cannot tell, the features mean nothing. */
        *status = 0;
        if ((now->statuses[wheel] & SH_STATUS_KNOWN) && !sh_classify(one, now->values, status)) {
            return false;
        }
    }
    return true;
}

/* Any index will do, since the sources are checked for damage only at the window's end. */
static float channel(const sh_plan *plan, const sh_monitoring *state, const sh_tick *tick,
                     uint32_t index) {
    const uint32_t wheel = index - plan->sample_size;
    if (index < plan->sample_size) {
        return given(tick->states, index);
    }
    if (wheel < plan->wheel_count) {
        return given(tick->wheel_speeds, wheel);
    }
    return wheel < 2 * plan->wheel_count ? state->watches[wheel - plan->wheel_count].friction
                                         : SH_NAN;
}

static bool feed_window(const sh_plan *plan, const sh_monitoring *state, uint32_t number,
                        const sh_tick *tick, sh_feeding *now) {
    const sh_classifier *one = plan->classifiers + number;
    const uint32_t elapsed = state->elapsed[number];
    const uint32_t row = elapsed / one->every;
    const uint32_t width = one->sources.count;
    float *samples = state->samples + one->first;
    if (elapsed > 0 && !now->on_time) {
        samples[0] = SH_NAN; /* the window's samples are not evenly spaced */
    }
    state->elapsed[number] = (elapsed + 1) % (one->window * one->every);
    if (elapsed % one->every != 0) {
        return true;
    }
    for (uint32_t j = 0; j < width; j++) {
        samples[row * width + j] = channel(plan, state, tick, one->sources.items[j]);
    }
    if (row + 1 < one->window) {
        return true;
    }
    now->ended |= 1u << (plan->wheel_count + number);
    sh_copy(now->values, samples, one->window * width);
    return sh_classify(one, now->values, now->statuses + plan->wheel_count + number);
}

bool sh_feed_monitors(const sh_plan *plan, const sh_monitoring *state, sh_feeding *now) {
    static const sh_tick nothing;
    const sh_tick *tick = now->tick ? now->tick : &nothing;
    for (uint32_t i = 0; i < plan->wheel_count; i++) {
        const sh_wheel *wheel = plan->wheels + i;
        sh_watch *watch = state->watches + i;
        const float speed = given(tick->wheel_speeds, i);
        const float reading = given(tick->wheel_frictions, i);
        if (!take_reading(wheel, watch, speed, reading, now->on_time) ||
            !sh_has_model(&wheel->model)) {
            continue;
        }
        sh_push(&wheel->model.settings, &watch->estimator, speed, watch->friction);
        const bool ends = watch->estimator.time >= (int32_t)wheel->model.settings.window_samples;
        if (ends && !judge_window(plan, i, &watch->estimator, now)) {
            return false;
        }
    }
    for (uint32_t i = 0; i < plan->classifier_count; i++) {
        if (plan->classifiers[i].wheel == SH_NO_WHEEL && !feed_window(plan, state, i, tick, now)) {
            return false;
        }
    }
    return true;
}
