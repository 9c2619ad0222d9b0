/* A flight plan: where in a checked payload each part lies. The twin of plan.py. */
#ifndef SH_PLAN_H
#define SH_PLAN_H

#include "circuit.h"
#include "classifier.h"
#include "graph.h"
#include "seal.h"
#include "sparse.h"
#include "wheel.h"

typedef struct {
    sh_graph graph;
    sh_ranges limits;
} sh_controller;

typedef struct {
    float arm;
    float breach;
    float entry;
    float quiet;
} sh_levels;

typedef struct {
    uint32_t states;
    uint32_t commands;
    uint32_t measured; /* the size of y: the states, and if they are delayed the last commands */
    sh_ranges sensor_range;
    sh_controller network;
    sh_controller fallback;
    sh_ranges box;
    sh_graph outer;
    sh_graph inner;
    const sh_levels *levels;
    sh_graph successor;
} sh_loop;

typedef struct {
    float speed_limit_rad_s;
    uint32_t debounce;
    uint32_t every;
    uint32_t reading; /* an sh_reading */
    float gain;
    float inertia;
    sh_wheel_model model; /* all zeros if it has none */
} sh_wheel;

/* The twin of shield.py. Each list is of positions among the graph's values. */
typedef struct {
    uint32_t states; /* of a sample. 0: there is no shield */
    uint32_t essential;
    uint32_t remembered;
    sh_words alarms; /* each is followed by its findings */
    sh_words carried;
    sh_words results; /* the loops' states and the set-point; with no loops, the outcomes */
    sh_ranges ranges;
    sh_sparse graph;
    /* With no loops. */
    uint32_t policy_every;
    const uint32_t *tests;
    sh_words readings;
} sh_shield;

typedef struct {
    sh_circuit circuit;
    uint32_t armed;
    uint32_t network;
    uint32_t fallback;
    sh_words mode;
    uint32_t mode_count;
    sh_texts commands;
} sh_mode_logic;

typedef struct {
    uint32_t counter;
    uint32_t period_us;
    uint32_t max_age_us;
    uint32_t loop_count;
    uint32_t wheel_count;
    uint32_t classifier_count;
    uint32_t wheel_names; /* a checksum of them, and of the classifiers' and their classes' */
    uint32_t sample_size; /* how many states a Tick has */
    uint32_t channels;
    uint32_t window_values; /* of all classifiers */
    uint32_t states;        /* of all loops */
    uint32_t commands;      /* likewise, or of a shield that drives */
    uint32_t measured;      /* likewise */
    uint32_t setpoints;
    uint32_t actions; /* none unless there is a policy */
    uint32_t carried; /* the policy's memory, and then its action */
    sh_words senses;  /* the positions of the channels that it reads */
    bool delayed;
    bool tests_command;
    bool states_bars;
    bool monitors; /* some wheel has a model */
    const sh_loop *loops;
    const sh_wheel *wheels;
    const sh_classifier *classifiers;
    sh_graph actuators;
    const float *default_commands;
    sh_mode_logic modes;
    sh_circuit invariant;
    sh_graph policy;
    sh_shield shield;
    sh_graph watch;
    uint32_t watched; /* how many values that carries */
    sh_circuit bars;
    const uint32_t *lifts; /* SH_LIFT_WORDS for each bar: a bit for each command */
    /* What every period reads: all of the payload before the wheels, and all after the
     * classifiers. */
    sh_sealed every_period[2];
} sh_plan;

static inline uint32_t sh_statuses(const sh_plan *plan) {
    return plan->wheel_count + plan->classifier_count;
}

#endif
