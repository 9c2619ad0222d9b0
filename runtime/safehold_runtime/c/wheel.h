/* The wheel monitor. The twin of wheel.py, and of packed.py's `read_wheel_model`. */
#ifndef SH_WHEEL_H
#define SH_WHEEL_H

#include "friction.h"
#include "graph.h"
#include "seal.h"

#define SH_STAGES 2u /* C, then D */

/* A wheel's status byte, as events.py's `WheelStatus` lays it out. */
#define SH_STATUS_URGENCY 0x18u
#define SH_STATUS_URGENCY_SHIFT 3u
#define SH_STATUS_CERTIFIED 0x20u
#define SH_STATUS_KNOWN 0x40u

/* These graphs are large and seldom used, so each is checked just before its use. */
typedef struct {
    sh_graph graph;
    uint32_t seal; /* of its nodes, links and numbers, which lie end to end */
} sh_sealed_graph;

typedef struct {
    sh_settings settings;
    sh_sealed_graph networks[SH_STAGES];
    sh_sealed_graph regions[SH_STAGES][SH_CLASSES];
} sh_wheel_model;

static inline bool sh_has_model(const sh_wheel_model *model) {
    return model->networks[0].graph.nodes != NULL;
}

void sh_read_wheel_model(sh_reader *reader, sh_wheel_model *model);

/* The first of the highest scores. */
uint32_t sh_winner(const float *scores, uint32_t count, bool *alone);

/* Gives the window's features and status, and begins the next. False if the model is damaged.
 * `values` is room for the model's graphs. */
bool sh_end_window(const sh_wheel_model *model, sh_estimator *state, sh_features *features,
                   float *values, uint8_t *status);

#endif
