#include "wheel.h"

#include "numbers.h"

#define CANNOT_TELL 0u
#define DAMAGED 0xFFu

enum { ANOMALY_A = 1, ANOMALY_B, ANOMALY_C };

_Static_assert(sizeof(sh_settings) == SH_SETTING_COUNT * sizeof(float), "settings are packed");

static bool is_count(float value, float least, float most) {
    return least <= value && value <= most && value == (float)(int32_t)value;
}

static bool is_runnable(const sh_settings *s, const float *listed) {
    const float most = (float)SH_MAX_WINDOW_SAMPLES;
    for (uint32_t i = 0; i < SH_SETTING_COUNT; i++) {
        const bool any_sign = i * sizeof(float) == offsetof(sh_settings, viscous_mNm_s_rad);
        if (!(sh_abs(listed[i]) <= 1e15f && (any_sign || listed[i] >= 1e-15f))) {
            return false;
        }
    }
    return is_count(s->window_samples, 1.0f, most) &&
           is_count(s->span_samples, 2.0f, (float)SH_MAX_SPAN) &&
           is_count(s->pulse_samples, 1.0f, most) && is_count(s->least_jumps, 1.0f, most) &&
           is_count(s->least_samples, 1.0f, s->window_samples) && s->a1_mNm < s->a2_mNm &&
           s->a2_mNm < s->a3_mNm && s->b1_mNm_s_rad < s->b2_mNm_s_rad &&
           s->b2_mNm_s_rad < s->b3_mNm_s_rad;
}

static uint32_t seal_of(const sh_graph *graph) {
    return sh_seal_between(graph->nodes, graph->numbers_end).seal;
}

static sh_sealed_graph read_sealed_graph(sh_reader *reader, uint32_t outputs) {
    const sh_graph graph = sh_read_graph(reader, SH_BINS, outputs);
    return (sh_sealed_graph){graph, sh_ok(reader) ? seal_of(&graph) : 0};
}

void sh_read_wheel_model(sh_reader *reader, sh_wheel_model *model) {
    memset(model, 0, sizeof *model);
    const sh_reals settings = sh_take_floats(reader, SH_ANY_COUNT);
    for (uint32_t stage = 0; stage < SH_STAGES; stage++) {
        model->networks[stage] = read_sealed_graph(reader, SH_CLASSES);
        const sh_words present = sh_take_words(reader, SH_CLASSES);
        for (uint32_t i = 0; i < present.count; i++) {
            sh_require(reader, present.items[i] <= 1, SH_REFUSAL_BAD_VALUE);
        }
        for (uint32_t i = 0; i < present.count; i++) {
            if (present.items[i]) {
                model->regions[stage][i] = read_sealed_graph(reader, SH_ANY_COUNT);
            }
        }
    }
    if (sh_require(reader, settings.count == SH_SETTING_COUNT, SH_REFUSAL_BAD_VALUE)) {
        memcpy(&model->settings, settings.items, sizeof model->settings);
        sh_require(reader, is_runnable(&model->settings, settings.items), SH_REFUSAL_BAD_VALUE);
    }
}

static bool is_intact(const sh_sealed_graph *sealed) {
    return seal_of(&sealed->graph) == sealed->seal;
}

static const float *evaluate(const sh_graph *graph, const float *histogram, float *values) {
    memcpy(values, histogram, SH_BINS * sizeof(float));
    return sh_evaluate(graph, values);
}

static bool in_region(const sh_graph *region, const float *histogram, float *values) {
    bool inside = true;
    for (uint32_t bin = 0; bin < SH_BINS; bin++) {
        inside = inside && histogram[bin] >= 0.0f && histogram[bin] <= 1.0f;
    }
    return inside && sh_all_at_most_zero(evaluate(region, histogram, values), region->outputs);
}

static bool is_decidable(const sh_settings *settings, const sh_features *features) {
    return features->leaps == 0 && (float)features->samples >= settings->least_samples &&
           sh_finite(features->dry_mNm) && sh_finite(features->viscous_mNm_s_rad) &&
           sh_finite(features->noise_mNm) &&
           features->speed_range_rad_s >= settings->least_speed_range_rad_s &&
           features->dry_error_mNm <= settings->most_dry_error_mNm &&
           features->viscous_error_mNm_s_rad <= settings->most_viscous_error_mNm_s_rad;
}

static uint32_t levels_reached(float value, float first, float second, float third) {
    return (uint32_t)((value >= first) + (value >= second) + (value >= third));
}

static uint8_t verdict(uint32_t anomaly, uint32_t urgency, bool certified) {
    return (uint8_t)((urgency ? anomaly : 0) | urgency << SH_STATUS_URGENCY_SHIFT |
                     (certified ? SH_STATUS_CERTIFIED : 0) | SH_STATUS_KNOWN);
}

uint32_t sh_winner(const float *scores, uint32_t count, bool *alone) {
    uint32_t best = 0;
    *alone = true;
    for (uint32_t i = 1; i < count; i++) {
        if (scores[i] >= scores[best]) {
            *alone = scores[i] > scores[best];
            best = *alone ? i : best;
        }
    }
    return best;
}

static uint8_t decide(const sh_wheel_model *model, const sh_features *features, float *values) {
    const sh_settings *s = &model->settings;
    if (!is_decidable(s, features)) {
        return CANNOT_TELL;
    }
    const uint32_t a = levels_reached(features->dry_mNm, s->a1_mNm, s->a2_mNm, s->a3_mNm);
    const uint32_t b = levels_reached(features->viscous_mNm_s_rad, s->b1_mNm_s_rad, s->b2_mNm_s_rad,
                                      s->b3_mNm_s_rad);
    if (b > 0 || a == 3) {
        return b > 0 ? verdict(ANOMALY_B, b, true) : verdict(ANOMALY_A, a, true);
    }
    const float *const histograms[SH_STAGES] = {features->pulses, features->steps};
    bool certified = true;
    for (uint32_t stage = 0; stage < SH_STAGES; stage++) {
        if (!is_intact(model->networks + stage)) {
            return DAMAGED;
        }
        const float *scores = evaluate(&model->networks[stage].graph, histograms[stage], values);
        if (scores == NULL) {
            return CANNOT_TELL;
        }
        bool alone = false;
        const uint32_t urgency = sh_winner(scores, SH_CLASSES, &alone);
        const sh_sealed_graph *region = &model->regions[stage][urgency];
        certified = certified && alone && region->graph.nodes != NULL;
        if (certified && !is_intact(region)) {
            return DAMAGED;
        }
        certified = certified && in_region(&region->graph, histograms[stage], values);
        if (urgency > 0) {
            return verdict(ANOMALY_C + stage, urgency, certified);
        }
    }
    return verdict(ANOMALY_A, a, certified);
}

bool sh_end_window(const sh_wheel_model *model, sh_estimator *state, sh_features *features,
                   float *values, uint8_t *status) {
    sh_finish(&model->settings, state, features);
    memset(state, 0, sizeof *state);
    *status = decide(model, features, values);
    return *status != DAMAGED;
}
