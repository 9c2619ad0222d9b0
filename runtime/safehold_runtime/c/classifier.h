/* A user's own classifier. The twin of classifier.py. */
#ifndef SH_CLASSIFIER_H
#define SH_CLASSIFIER_H

#include "wheel.h"

typedef struct {
    sh_ranges box;
    sh_graph graph;
    sh_sealed bytes; /* checked just before its use, as a wheel's graphs are */
} sh_region;

typedef struct {
    uint32_t classes;
    uint32_t wheel; /* or SH_NO_WHEEL */
    uint32_t window;
    uint32_t every;
    uint32_t first; /* of its samples, among those of all windows */
    sh_words sources;
    sh_graph network;
    sh_sealed bytes; /* of those two */
    sh_region regions[SH_MAX_CLASSES];
} sh_classifier;

/* `index` is below SH_FEATURE_COUNT. */
float sh_feature(const sh_features *features, uint32_t index);

/* The inputs are at the start of `values`. False if the classifier is found damaged. */
bool sh_classify(const sh_classifier *classifier, float *values, uint8_t *status);

#endif
