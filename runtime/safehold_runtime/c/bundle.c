#include "bundle.h"

#include "crypto.h"
#include "numbers.h"
#include "shield.h"

#define MAX_COMMAND_NAMES 256u

enum { COUNTER, PERIOD_US, MAX_AGE_US, FLAGS, LOOP_COUNT, WHEEL_COUNT, HEADER_WORDS };

static void require_distinct(sh_reader *reader, sh_texts names) {
    const char *name = names.first;
    for (uint32_t i = 0; i < names.count && sh_ok(reader); i++, name = sh_next_text(name)) {
        const char *earlier = names.first;
        for (uint32_t j = 0; j < i; j++, earlier = sh_next_text(earlier)) {
            sh_require(reader, !sh_same_text(earlier, name), SH_REFUSAL_BAD_VALUE);
        }
    }
}

/* Adds the next name to the `count` before it, from which it must differ. */
static void read_name(sh_reader *reader, const char **names, uint32_t count) {
    names[count] = sh_take_texts(reader, 1).first;
    for (uint32_t i = 0; i < count && sh_ok(reader); i++) {
        sh_require(reader, !sh_same_text(names[i], names[count]), SH_REFUSAL_BAD_VALUE);
    }
}

static uint32_t read_signals(sh_reader *reader) {
    const sh_texts names = sh_take_texts(reader, SH_ANY_COUNT);
    sh_require(reader, names.count > 0, SH_REFUSAL_BAD_VALUE);
    sh_require(reader, names.count <= SH_MAX_SIGNALS, SH_REFUSAL_TOO_LARGE);
    require_distinct(reader, names);
    return sh_take_texts(reader, names.count).count;
}

static sh_ranges read_ranges(sh_reader *reader, uint32_t width) {
    const float *lower = sh_take_floats(reader, width).items;
    const float *upper = sh_take_floats(reader, width).items;
    for (uint32_t i = 0; i < width && sh_ok(reader); i++) {
        sh_require(reader, lower[i] <= upper[i], SH_REFUSAL_BAD_VALUE);
    }
    return (sh_ranges){lower, upper};
}

static void read_controller(sh_reader *reader, uint32_t inputs, uint32_t commands,
                            sh_controller *controller) {
    controller->graph = sh_read_graph(reader, inputs, commands);
    controller->limits = read_ranges(reader, commands);
}

static void read_loop(sh_reader *reader, const sh_plan *plan, sh_loop *loop) {
    loop->states = read_signals(reader);
    const uint32_t commands = loop->commands = read_signals(reader);
    const uint32_t y = loop->measured = loop->states + (plan->delayed ? commands : 0);
    loop->sensor_range = read_ranges(reader, loop->states);
    read_controller(reader, plan->actions > 0 ? plan->actions : y, commands, &loop->network);
    read_controller(reader, y, commands, &loop->fallback);
    loop->box = read_ranges(reader, y);
    loop->outer = sh_read_graph(reader, y, 1);
    loop->inner = sh_read_graph(reader, y + (plan->tests_command ? commands : 0), 1);
    loop->levels = (const void *)sh_take_floats(reader, sizeof(sh_levels) / sizeof(float)).items;
    loop->successor = sh_read_graph(reader, 2 * y + commands, SH_ANY_COUNT);
}

static void read_loops(sh_reader *reader, sh_plan *plan, sh_loop *room) {
    const char *names[SH_MAX_LOOPS];
    sh_loop passing;
    for (uint32_t i = 0; i < plan->loop_count && sh_ok(reader); i++) {
        sh_loop *loop = room ? room + i : &passing;
        read_name(reader, names, i);
        read_loop(reader, plan, loop);
        plan->states += loop->states;
        plan->commands += loop->commands;
        plan->measured += loop->measured;
    }
    plan->loops = room;
}

/* Returns the wheel that owns the model: this one, or an earlier one. */
static uint32_t read_wheel(sh_reader *reader, uint32_t index, sh_wheel *wheel) {
    const float *speed_limit = sh_take_floats(reader, 1).items;
    const sh_words words = sh_take_words(reader, SH_ANY_COUNT);
    const bool shares = words.count == 2;
    if (!sh_require(reader, words.count == 1 || shares, SH_REFUSAL_BAD_SECTION)) {
        return index;
    }
    wheel->speed_limit_rad_s = *speed_limit;
    wheel->debounce = words.items[0];
    sh_require(reader, *speed_limit > 0.0f && wheel->debounce > 0, SH_REFUSAL_BAD_VALUE);
    if (!shares) {
        sh_read_wheel_model(reader, &wheel->model);
    } else if (words.items[1] == SH_NO_MODEL) {
        memset(&wheel->model, 0, sizeof wheel->model);
    } else if (sh_require(reader, words.items[1] < index, SH_REFUSAL_BAD_VALUE)) {
        return words.items[1];
    }
    return index;
}

static void read_sensing(sh_reader *reader, sh_wheel *wheel) {
    const uint32_t *words = sh_take_words(reader, 2).items;
    const float *factors = sh_take_floats(reader, 2).items;
    if (sh_ok(reader)) {
        wheel->every = words[0];
        wheel->reading = words[1];
        wheel->gain = factors[0];
        wheel->inertia = factors[1];
        const bool paced = wheel->every > 0 && wheel->every <= SH_MAX_EVERY;
        sh_require(reader, paced && wheel->reading <= SH_READING_CURRENT, SH_REFUSAL_BAD_VALUE);
    }
}

/* What is known of the wheels and classifiers as they are read. */
typedef struct {
    const char *names[SH_MAX_WHEELS];
    uint32_t modelled;    /* a bit for each wheel */
    uint32_t last_source; /* the greatest of any window's */
    bool unknown_feature; /* some classifier reads one past the last */
} monitored;

static void read_wheels(sh_reader *reader, uint32_t flags, sh_plan *plan, monitored *known,
                        sh_wheel *room) {
    sh_wheel passing;
    for (uint32_t i = 0; i < plan->wheel_count && sh_ok(reader); i++) {
        sh_wheel *wheel = room ? room + i : &passing;
        read_name(reader, known->names, i);
        const uint32_t owner = read_wheel(reader, i, wheel);
        if (!sh_ok(reader)) {
            break;
        }
        if (room && owner != i) {
            wheel->model = room[owner].model;
        }
        const bool modelled =
            owner == i ? sh_has_model(&wheel->model) : known->modelled >> owner & 1u;
        known->modelled |= (uint32_t)modelled << i;
        wheel->every = 1;
        plan->wheel_names = sh_mix(plan->wheel_names, sh_key_of(known->names[i]));
    }
    for (uint32_t i = 0; i < plan->wheel_count && (flags & SH_FLAG_SENSING); i++) {
        read_sensing(reader, room ? room + i : &passing);
    }
    plan->monitors = known->modelled != 0;
    plan->wheels = room;
}

/* `room` is NULL if the regions are only checked, since they would take much of the stack. */
static void read_regions(sh_reader *reader, sh_words present, uint32_t inputs, sh_region *room) {
    for (uint32_t i = 0; i < present.count && sh_ok(reader); i++) {
        sh_region region = {0};
        if (present.items[i]) {
            const uint8_t *start = sh_position(reader);
            region.box = read_ranges(reader, inputs);
            region.graph = sh_read_graph(reader, inputs, SH_ANY_COUNT);
            region.bytes = sh_seal_between(start, sh_ok(reader) ? sh_position(reader) : start);
        }
        if (room) {
            room[i] = region;
        }
    }
}

static void read_classifier(sh_reader *reader, sh_plan *plan, monitored *known,
                            sh_classifier *room) {
    const sh_texts classes = sh_take_texts(reader, SH_ANY_COUNT);
    sh_require(reader, classes.count >= 2 && classes.count <= SH_MAX_CLASSES, SH_REFUSAL_BAD_VALUE);
    require_distinct(reader, classes);
    const uint32_t *words = sh_take_words(reader, 3).items;
    const sh_words present = sh_take_words(reader, classes.count);
    const uint8_t *start = sh_position(reader);
    const sh_words sources = sh_take_words(reader, SH_ANY_COUNT);
    if (!sh_ok(reader)) {
        return;
    }
    const uint32_t wheel = words[0];
    const uint32_t window = words[1];
    const uint32_t every = words[2];
    bool sound = window > 0 && every > 0 && every <= SH_MAX_EVERY && sources.count > 0;
    const char *name = classes.first;
    for (uint32_t i = 0; i < classes.count; i++, name = sh_next_text(name)) {
        plan->wheel_names = sh_mix(plan->wheel_names, sh_key_of(name));
        sound = sound && present.items[i] <= 1;
    }
    if (wheel != SH_NO_WHEEL) {
        sound = sound && window == 1 && every == 1 && wheel < plan->wheel_count &&
                (known->modelled >> wheel & 1u);
    }
    sh_require(reader, sound, SH_REFUSAL_BAD_VALUE);
    if (!sh_require(reader, (uint64_t)window * sources.count <= SH_MAX_INPUTS,
                    SH_REFUSAL_TOO_LARGE)) {
        return;
    }
    for (uint32_t i = 0; i < sources.count; i++) {
        if (wheel == SH_NO_WHEEL) {
            known->last_source = sh_larger(known->last_source, sources.items[i]);
        } else {
            known->unknown_feature = known->unknown_feature || sources.items[i] >= SH_FEATURE_COUNT;
        }
    }
    const sh_graph network = sh_read_graph(reader, window * sources.count, classes.count);
    if (room && sh_ok(reader)) {
        room->classes = classes.count;
        room->wheel = wheel;
        room->window = window;
        room->every = every;
        room->first = plan->window_values;
        room->sources = sources;
        room->network = network;
        room->bytes = sh_seal_between(start, sh_position(reader));
    }
    plan->window_values += wheel == SH_NO_WHEEL ? window * sources.count : 0;
    read_regions(reader, present, window * sources.count, room ? room->regions : NULL);
}

static void read_classifiers(sh_reader *reader, sh_plan *plan, monitored *known,
                             sh_classifier *room) {
    const uint32_t *count = sh_take_words(reader, 1).items;
    if (sh_ok(reader) && sh_require(reader, *count > 0, SH_REFUSAL_BAD_VALUE) &&
        sh_require(reader, *count <= SH_MAX_WHEELS - plan->wheel_count, SH_REFUSAL_TOO_LARGE)) {
        plan->classifier_count = *count;
    }
    for (uint32_t i = 0; i < plan->classifier_count && sh_ok(reader); i++) {
        read_name(reader, known->names, plan->wheel_count + i);
        if (sh_ok(reader)) {
            const char *name = known->names[plan->wheel_count + i];
            plan->wheel_names = sh_mix(plan->wheel_names, sh_key_of(name));
            read_classifier(reader, plan, known, room ? room + i : NULL);
        }
    }
    plan->classifiers = room;
}

static void check_latches(sh_reader *reader, const sh_mode_logic *modes) {
    const sh_latch *latches = modes->circuit.latches;
    uint32_t highest = sh_larger(modes->armed, sh_larger(modes->network, modes->fallback));
    for (uint32_t bit = 0; bit < modes->mode.count; bit++) {
        highest = sh_larger(highest, modes->mode.items[bit]);
    }
    const bool sound = highest < modes->circuit.latch_count && !latches[modes->armed].reset &&
                       !latches[modes->network].reset && modes->mode.count <= SH_MAX_MODE_BITS &&
                       modes->mode_count > 0 && modes->mode_count <= 1u << modes->mode.count;
    if (!sh_require(reader, sound, SH_REFUSAL_BAD_CIRCUIT)) {
        return;
    }
    sh_require(reader, modes->mode_count <= SH_MAX_MODES, SH_REFUSAL_TOO_LARGE);
    uint32_t first = 0;
    for (uint32_t bit = 0; bit < modes->mode.count; bit++) {
        first |= latches[modes->mode.items[bit]].reset << bit;
    }
    sh_require(reader, first < modes->mode_count, SH_REFUSAL_BAD_CIRCUIT);
}

static void read_modes(sh_reader *reader, sh_mode_logic *modes, uint32_t inputs) {
    modes->circuit = sh_read_circuit(reader, inputs);
    const uint32_t *latches = sh_take_words(reader, 3).items;
    modes->mode = sh_take_words(reader, SH_ANY_COUNT);
    const sh_texts names = sh_take_texts(reader, SH_ANY_COUNT);
    const sh_texts commands = sh_take_texts(reader, SH_ANY_COUNT);
    sh_take_texts(reader, modes->circuit.bad_count);
    if (!sh_ok(reader)) {
        return;
    }
    modes->armed = latches[0];
    modes->network = latches[1];
    modes->fallback = latches[2];
    modes->mode_count = names.count;
    modes->commands = commands;
    check_latches(reader, modes);
    const bool counted = commands.count > 0 && commands.count <= MAX_COMMAND_NAMES;
    sh_require(reader, counted && sh_same_text(commands.first, "none"), SH_REFUSAL_BAD_CIRCUIT);
    require_distinct(reader, names);
    require_distinct(reader, commands);
}

static sh_circuit read_invariant(sh_reader *reader, const sh_circuit *modes) {
    const sh_circuit invariant = sh_read_circuit(reader, modes->latch_count);
    const bool shaped = invariant.outputs.count == 1 && invariant.latch_count == 0;
    if (sh_require(reader, shaped, SH_REFUSAL_BAD_CIRCUIT)) {
        uint8_t *values = reader->scratch;
        for (uint32_t i = 0; i < modes->latch_count; i++) {
            values[1 + i] = (uint8_t)modes->latches[i].reset;
        }
        sh_settle(&invariant, values);
        sh_require(reader, sh_literal(values, invariant.outputs.items[0]), SH_REFUSAL_BAD_CIRCUIT);
    }
    return invariant;
}

static void read_bars(sh_reader *reader, sh_plan *plan) {
    plan->bars = sh_read_circuit(reader, plan->modes.circuit.latch_count);
    const uint32_t count = plan->bars.outputs.count;
    sh_require(reader, plan->bars.latch_count == 0, SH_REFUSAL_BAD_CIRCUIT);
    sh_require(reader, count <= SH_MAX_BARS, SH_REFUSAL_TOO_LARGE);
    const sh_words lifts = sh_take_words(reader, count * SH_LIFT_WORDS);
    for (uint32_t bit = 0; bit < 32 * lifts.count; bit++) {
        const uint32_t code = bit % MAX_COMMAND_NAMES;
        const bool named = code > 0 && code < plan->modes.commands.count;
        sh_require(reader, named || !(lifts.items[bit / 32] >> bit % 32 & 1u),
                   SH_REFUSAL_BAD_CIRCUIT);
    }
    plan->lifts = lifts.items;
}

static void require_positions(sh_reader *reader, sh_words positions, uint32_t step, uint32_t size) {
    for (uint32_t i = 0; i < positions.count && sh_ok(reader); i += step) {
        sh_require(reader, positions.items[i] < size, SH_REFUSAL_BAD_GRAPH);
    }
}

static void read_drive(sh_reader *reader, sh_plan *plan) {
    sh_shield *shield = &plan->shield;
    plan->commands = read_signals(reader);
    const uint32_t *every = sh_take_words(reader, 1).items;
    shield->policy_every = sh_ok(reader) ? *every : 0;
    const bool commanded = shield->policy_every > 0 && plan->commands <= plan->actions;
    sh_require(reader, commanded, SH_REFUSAL_BAD_VALUE);
    shield->tests = sh_take_words(reader, SH_TESTS).items;
    shield->results = sh_take_words(reader, SH_ANY_COUNT);
    const uint32_t width = shield->results.count / SH_OUTCOMES;
    const bool shaped =
        shield->results.count % SH_OUTCOMES == 0 && width >= plan->actuators.outputs;
    sh_require(reader, shaped, SH_REFUSAL_BAD_SECTION);
    const uint32_t gauges = read_signals(reader);
    sh_require(reader, gauges <= SH_MAX_GAUGES, SH_REFUSAL_TOO_LARGE);
    shield->readings = sh_take_words(reader, gauges);
}

static void read_shield(sh_reader *reader, sh_plan *plan) {
    sh_shield *shield = &plan->shield;
    const bool drives = plan->loop_count == 0;
    shield->states = read_signals(reader);
    const uint32_t *essential = sh_take_words(reader, 1).items;
    shield->essential = sh_ok(reader) ? *essential : 0;
    shield->alarms = sh_take_words(reader, SH_ANY_COUNT);
    sh_require(reader, shield->alarms.count % 2 == 0, SH_REFUSAL_BAD_SECTION);
    for (uint32_t i = 1; i < shield->alarms.count; i += 2) {
        sh_require(reader, !(shield->alarms.items[i] & ~SH_ALARM_FINDINGS), SH_REFUSAL_BAD_VALUE);
    }
    shield->carried = sh_take_words(reader, SH_ANY_COUNT);
    shield->results = sh_take_words(reader, plan->states + plan->setpoints);
    if (drives) {
        read_drive(reader, plan);
    }
    shield->remembered = shield->carried.count +
                         (drives ? shield->results.count / SH_OUTCOMES : plan->actuators.outputs);
    if (!sh_require(reader, shield->remembered <= SH_MAX_CARRIED, SH_REFUSAL_TOO_LARGE)) {
        return;
    }
    const uint32_t inputs = shield->remembered + shield->states + 2 * plan->wheel_count + 1 +
                            (drives ? plan->commands + 1 : 0);
    shield->ranges = read_ranges(reader, inputs);
    shield->graph = sh_read_sparse(reader, inputs);
    const uint32_t size = shield->graph.size;
    require_positions(reader, shield->alarms, 2, size);
    require_positions(reader, shield->carried, 1, size);
    require_positions(reader, shield->results, 1, size);
    require_positions(reader, shield->readings, 1, size);
    require_positions(reader, (sh_words){shield->tests, drives ? SH_TESTS : 0}, 1, size);
}

static void read_watch(sh_reader *reader, sh_plan *plan) {
    const uint32_t *carried = sh_take_words(reader, 1).items;
    if (sh_ok(reader) && sh_require(reader, *carried <= SH_MAX_VALUES, SH_REFUSAL_TOO_LARGE)) {
        plan->watched = *carried;
        const uint32_t inputs = plan->watched + plan->states + plan->commands + 1;
        plan->watch = sh_read_graph(reader, inputs, plan->watched + 1);
    }
}

static void read_actuators(sh_reader *reader, sh_plan *plan) {
    const uint32_t actuators = read_signals(reader);
    plan->actuators.outputs = actuators;
    if (plan->loop_count > 0) {
        plan->actuators = sh_read_graph(reader, plan->commands + plan->wheel_count, actuators);
    }
    plan->default_commands = sh_take_floats(reader, actuators).items;
}

static void read_memory(sh_reader *reader, sh_plan *plan) {
    const uint32_t *memory = sh_take_words(reader, 1).items;
    plan->senses = sh_take_words(reader, SH_ANY_COUNT);
    bool sound = sh_ok(reader) && *memory <= SH_MAX_MEMORY && plan->actions > 0 &&
                 plan->senses.count <= plan->channels;
    for (uint32_t i = 0; sound && i < plan->senses.count; i++) {
        sound = plan->senses.items[i] < plan->channels;
    }
    plan->carried += sh_require(reader, sound, SH_REFUSAL_BAD_VALUE) ? *memory : 0;
}

/* Returns the flags. */
static uint32_t read_header(sh_reader *reader, sh_plan *plan) {
    const uint32_t *header = sh_take_words(reader, HEADER_WORDS).items;
    if (!sh_ok(reader)) {
        return 0;
    }
    const uint32_t flags = header[FLAGS];
    const uint32_t setpoints = flags >> SH_SETPOINT_SHIFT & 0xFFu;
    const uint32_t actions = flags >> SH_ACTION_SHIFT & 0xFFu;
    sh_require(reader, (flags & ~SH_KNOWN_FLAGS) == 0, SH_REFUSAL_UNKNOWN_FORMAT);
    const bool controls = header[LOOP_COUNT] > 0 || (flags & SH_FLAG_SHIELD);
    const bool busy = controls || header[WHEEL_COUNT] > 0 || (flags & SH_FLAG_CLASSIFIERS);
    const bool of_loops = (flags & SH_FLAG_WATCH) || setpoints > 0;
    const bool of_control = (flags & SH_FLAG_FINE) || actions > 0;
    const bool fitting = header[LOOP_COUNT] > 0 || (!of_loops && (controls || !of_control));
    sh_require(reader, header[PERIOD_US] > 0 && busy && fitting, SH_REFUSAL_BAD_VALUE);
    const bool few = header[LOOP_COUNT] <= SH_MAX_LOOPS && header[WHEEL_COUNT] <= SH_MAX_WHEELS &&
                     sh_larger(setpoints, actions) <= SH_MAX_SIGNALS;
    if (sh_require(reader, few, SH_REFUSAL_TOO_LARGE)) {
        plan->counter = header[COUNTER];
        plan->period_us = header[PERIOD_US];
        plan->max_age_us = header[MAX_AGE_US];
        plan->loop_count = header[LOOP_COUNT];
        plan->wheel_count = header[WHEEL_COUNT];
        plan->setpoints = setpoints;
        plan->actions = actions;
        plan->delayed = (flags & SH_FLAG_DELAYED) != 0;
        plan->tests_command = (flags & SH_FLAG_TESTS_COMMAND) != 0;
        plan->states_bars = (flags & SH_FLAG_BARS) != 0;
    }
    sh_take_texts(reader, 1);            /* the mission's name */
    sh_take_texts(reader, SH_ANY_COUNT); /* the claims */
    sh_take_bytes(reader, SH_SHA256_BYTES);
    return flags;
}

void sh_read_plan(sh_reader *reader, sh_plan *plan, void *room) {
    memset(plan, 0, sizeof *plan);
    sh_require(reader, sh_is_ieee(), SH_REFUSAL_WRONG_ANSWER);
    const uint32_t flags = read_header(reader, plan);
    const uint8_t *start = sh_position(reader);
    sh_loop *loops = room;
    read_loops(reader, plan, loops);
    plan->every_period[0] = sh_seal_between(start, sh_position(reader));
    monitored known = {0};
    sh_wheel *wheels = loops ? (void *)(loops + plan->loop_count) : NULL;
    read_wheels(reader, flags, plan, &known, wheels);
    plan->channels = flags & SH_FLAG_CHANNELS ? read_signals(reader) : 0;
    if (flags & SH_FLAG_CLASSIFIERS) {
        read_classifiers(reader, plan, &known,
                         wheels ? (void *)(wheels + plan->wheel_count) : NULL);
    }
    start = sh_position(reader);
    if (plan->loop_count > 0 || (flags & SH_FLAG_SHIELD)) {
        read_actuators(reader, plan);
    }
    read_modes(reader, &plan->modes, SH_BOARD_INPUTS + SH_WHEEL_INPUTS * sh_statuses(plan));
    plan->invariant = read_invariant(reader, &plan->modes.circuit);
    if (plan->setpoints > 0) {
        sh_require(reader, read_signals(reader) == plan->setpoints, SH_REFUSAL_BAD_VALUE);
    }
    if (flags & SH_FLAG_SHIELD) {
        read_shield(reader, plan);
    }
    plan->carried = plan->actions;
    if (flags & SH_FLAG_MEMORY) {
        read_memory(reader, plan);
    }
    if (plan->actions > 0) {
        const uint32_t seen = plan->loop_count > 0 ? plan->states + plan->commands + plan->setpoints
                                                   : plan->shield.states;
        const uint32_t own = plan->carried + plan->senses.count;
        plan->policy = sh_read_graph(reader, seen + plan->wheel_count + own, plan->carried);
    }
    if (plan->states_bars) {
        read_bars(reader, plan);
    }
    if (flags & SH_FLAG_WATCH) {
        read_watch(reader, plan);
    }
    plan->sample_size = plan->channels + (plan->shield.states > 0 ? plan->shield.states
                                                                  : plan->states + plan->setpoints);
    const bool sourced =
        plan->window_values == 0 || known.last_source < plan->sample_size + 2 * plan->wheel_count;
    sh_require(reader, sourced && !known.unknown_feature, SH_REFUSAL_BAD_VALUE);
    plan->every_period[1] = sh_seal_between(start, sh_position(reader));
    sh_finish_payload(reader);
}
