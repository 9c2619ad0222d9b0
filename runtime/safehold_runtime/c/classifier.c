#include "classifier.h"

#include "numbers.h"

float sh_feature(const sh_features *features, uint32_t index) {
    const float scalars[] = {
        (float)features->samples,    (float)features->glitches,   (float)features->jumps,
        features->speed_range_rad_s, features->noise_mNm,         features->dry_mNm,
        features->dry_error_mNm,     features->viscous_mNm_s_rad, features->viscous_error_mNm_s_rad,
    };
    const uint32_t count = sizeof scalars / sizeof *scalars;
    _Static_assert(sizeof scalars / sizeof *scalars + 2u * (size_t)SH_BINS == SH_FEATURE_COUNT,
                   "all");
    if (index < count) {
        return scalars[index];
    }
    return (index - count < SH_BINS ? features->pulses
                                    : features->steps)[(index - count) % SH_BINS];
}

bool sh_classify(const sh_classifier *classifier, float *values, uint8_t *status) {
    if (!sh_intact(&classifier->bytes)) {
        return false;
    }
    const float *scores = sh_evaluate(&classifier->network, values);
    *status = 0;
    if (scores == NULL) {
        return true;
    }
    bool alone = false;
    const uint32_t winner = sh_winner(scores, classifier->classes, &alone);
    const sh_region *region = classifier->regions + winner;
    bool certified = alone && region->graph.nodes != NULL;
    if (certified && !sh_intact(&region->bytes)) {
        return false;
    }
    /* An evaluation leaves its inputs where they are. */
    certified = certified &&
                sh_within(values, region->box, classifier->window * classifier->sources.count) &&
                sh_all_at_most_zero(sh_evaluate(&region->graph, values), region->graph.outputs);
    *status =
        (uint8_t)(SH_OWN_CLASS | winner | (certified ? SH_STATUS_CERTIFIED : 0) | SH_STATUS_KNOWN);
    return true;
}
