/* Written by `python -m safehold_runtime.c_definitions`. Do not edit. */
#ifndef SH_DEFINITIONS_H
#define SH_DEFINITIONS_H

#include "lists.h"

#define SH_PROTOCOL 1u
#define SH_SEQUENCES 16384u
#define SH_NO_SEQUENCE 65535u
#define SH_CHUNK_ALIGNMENT 16u
#define SH_MAX_FRAME_BYTES 2560u

#define SH_FIRST_COUNTS 2u
#define SH_OVERTAKEN 64u

#define SH_LINK_KEY_BYTES 32u
#define SH_TAG_BYTES 16u

#define SH_MAX_BUNDLE_BYTES 4194304u
#define SH_ENVELOPE_BYTES 200u

#define SH_FORMAT 1u
#define SH_MAX_TEXT_BYTES 1024u

#define SH_MAX_LOOPS 16u
#define SH_MAX_WHEELS 16u
#define SH_MAX_MODE_BITS 16u
#define SH_MAX_MODES 256u
#define SH_FLAG_FINE 1u
#define SH_FLAG_DELAYED 2u
#define SH_FLAG_TESTS_COMMAND 4u
#define SH_SETPOINT_SHIFT 8u
#define SH_ACTION_SHIFT 16u
#define SH_KNOWN_FLAGS 67108863u
#define SH_FLAG_BARS 8u
#define SH_LIFT_WORDS 8u
#define SH_FLAG_SHIELD 16u
#define SH_FLAG_WATCH 32u
#define SH_FLAG_SENSING 64u
#define SH_FLAG_CLASSIFIERS 128u
#define SH_FLAG_CHANNELS 16777216u
#define SH_FLAG_MEMORY 33554432u
#define SH_MAX_MEMORY 1024u

#define SH_MAX_BARS 32u
#define SH_MAX_EVERY 524288u

#define SH_MAX_INPUTS 4096u
#define SH_FEATURE_COUNT 49u

#define SH_NO_WHEEL 4294967295u

#define SH_MAX_SIGNALS 32u
#define SH_MAX_CLASSES 16u

#define SH_NO_MODEL 4294967295u

#define SH_MAX_SPARSE_VALUES 16384u
#define SH_MAX_SPARSE_WORDS 65536u
#define SH_MAX_TERMS 255u
#define SH_SPARSE_PROBES 4u

#define SH_MAX_CARRIED 256u
#define SH_MAX_GAUGES 16u
#define SH_ALARM_FINDINGS 16711776u
#define SH_OUTCOMES 3u

#define SH_KEPT_BARS 8u
#define SH_BAR_NAMES 4u
#define SH_KEPT_LATCHES 256u
#define SH_KEPT_VERDICTS 16u
#define SH_KEPT_BYTES 200u

#define SH_RETRY_PERIODS 64u

#define SH_MAX_SPANS 4194304u

#define SH_MAX_NODES 4096u
#define SH_MAX_VALUES 65536u
#define SH_MAX_OPERAND_VALUES 1048576u
#define SH_MAX_VARIABLES 262144u
#define SH_DENSE_AGAIN 32u

#define SH_ALARMS 16711680u
#define SH_UNUSABLE 15u
#define SH_BREACH 16761840u
#define SH_LEVEL_TEST_FAILED 6144u
#define SH_TRIP 14336u
#define SH_DISARMING 16762879u
#define SH_OWN_CLASS 128u
#define SH_CLASS_BITS 31u

#define SH_BINS 20u
#define SH_MAX_SPAN 32u
#define SH_OPEN_RISES 4u

#define SH_CLASSES 4u
#define SH_SETTING_COUNT 27u
#define SH_MAX_WINDOW_SAMPLES 1048576u

#define SH_SECTOR_BYTES 4096u

#define SH_STORE_MAGIC 1414744147u
#define SH_STORE_FORMAT 2u

#define SH_LOOP_BYTES 384u
#define SH_WHEEL_BYTES 1792u
#define SH_CLASSIFIER_BYTES 1280u
#define SH_CORTEX_SLOT_BYTES 1048576u
#define SH_CORTEX_STATE_BYTES 12288u
#define SH_CORTEX_SCRATCH_BYTES 7168u

#define SH_BOARD_INPUTS 14u
#define SH_WHEEL_INPUTS 7u

typedef enum {
    SH_ACCEPTED = 0,
    SH_REFUSAL_TOO_LARGE = 1,
    SH_REFUSAL_NOT_AN_IMAGE = 2,
    SH_REFUSAL_WRONG_LENGTH = 3,
    SH_REFUSAL_UNSIGNED = 4,
    SH_REFUSAL_ALTERED = 5,
    SH_REFUSAL_UNTRUSTED_KEY = 6,
    SH_REFUSAL_BAD_SIGNATURE = 7,
    SH_REFUSAL_COUNTER_MISMATCH = 8,
    SH_REFUSAL_ROLLBACK = 9,
    SH_REFUSAL_UNKNOWN_FORMAT = 10,
    SH_REFUSAL_BAD_SECTION = 11,
    SH_REFUSAL_BAD_GRAPH = 12,
    SH_REFUSAL_BAD_CIRCUIT = 13,
    SH_REFUSAL_BAD_VALUE = 14,
    SH_REFUSAL_WRONG_ANSWER = 15,
    SH_REFUSAL_NOT_STORED = 16,
    SH_REFUSAL_DOES_NOT_FIT = 17,
    SH_REFUSAL_NOT_STAGED = 18,
    SH_REFUSAL_NOT_RUNNING = 19,
    SH_REFUSAL_ON_TRIAL = 20,
    SH_REFUSAL_NOT_ERASED = 21,
} sh_refusal;

typedef enum {
    SH_RESTART_POWER_ON = 0,
    SH_RESTART_ACTIVATED = 1,
    SH_RESTART_REVERTED = 2,
    SH_RESTART_WATCHDOG = 3,
    SH_RESTART_FAULT = 4,
    SH_RESTART_BUNDLE_DAMAGED = 5,
    SH_RESTART_STORE_DAMAGED = 6,
} sh_restart;

typedef enum {
    SH_DRIVER_DEFAULT = 0,
    SH_DRIVER_FALLBACK = 1,
    SH_DRIVER_NETWORK = 2,
} sh_driver;

typedef enum {
    SH_FINDING_NO_SAMPLE = 1,
    SH_FINDING_STALE_SAMPLE = 2,
    SH_FINDING_SAMPLE_NOT_FINITE = 4,
    SH_FINDING_SAMPLE_OUT_OF_RANGE = 8,
    SH_FINDING_MISSED_PERIOD = 16,
    SH_FINDING_OUTSIDE_BOX = 32,
    SH_FINDING_OUTSIDE_OUTER_SET = 64,
    SH_FINDING_WHEEL_TOO_FAST = 128,
    SH_FINDING_WHEEL_NOT_POWERED = 256,
    SH_FINDING_COMMAND_NOT_FINITE = 512,
    SH_FINDING_MODE_STATE_BROKEN = 1024,
    SH_FINDING_OUTSIDE_INNER_SET = 2048,
    SH_FINDING_NETWORK_NOT_FINITE = 4096,
    SH_FINDING_NOT_A_SUCCESSOR = 8192,
    SH_FINDING_DEADLINE_MISSED = 16384,
    SH_FINDING_SETPOINT_CHANGED = 32768,
    SH_FINDING_ATTITUDE_LOST = 65536,
    SH_FINDING_ATTITUDE_FROZEN = 131072,
    SH_FINDING_ATTITUDE_JUMPED = 262144,
    SH_FINDING_ATTITUDE_DRIFTED = 524288,
    SH_FINDING_SENSOR_STUCK = 1048576,
    SH_FINDING_BUDGET_SPENT = 2097152,
    SH_FINDING_DIRECTION_LOST = 4194304,
    SH_FINDING_CONE_CLOSING = 8388608,
} sh_finding;

typedef enum {
    SH_EVENT_KIND_STARTED = 1,
    SH_EVENT_KIND_ARMED = 2,
    SH_EVENT_KIND_DISARMED = 3,
    SH_EVENT_KIND_GUARD_TRIPPED = 4,
    SH_EVENT_KIND_NETWORK_TOOK_OVER = 5,
    SH_EVENT_KIND_MODE_CHANGED = 6,
    SH_EVENT_KIND_WHEEL_VERDICT = 7,
    SH_EVENT_KIND_MODE_RESET = 8,
    SH_EVENT_KIND_DEFAULT_SENT = 9,
    SH_EVENT_KIND_ALARM = 10,
} sh_event_kind;

typedef enum {
    SH_OP_INPUT = 0,
    SH_OP_CONSTANT = 1,
    SH_OP_GATHER = 2,
    SH_OP_DENSE = 3,
    SH_OP_ADD = 4,
    SH_OP_SUB = 5,
    SH_OP_MUL = 6,
    SH_OP_DIV = 7,
    SH_OP_MIN = 8,
    SH_OP_MAX = 9,
    SH_OP_LESS = 10,
    SH_OP_LESS_EQUAL = 11,
    SH_OP_WHERE = 12,
    SH_OP_NEG = 13,
    SH_OP_ABS = 14,
    SH_OP_RELU = 15,
    SH_OP_SQRT = 16,
    SH_OP_EXP = 17,
    SH_OP_SIN = 18,
    SH_OP_COS = 19,
    SH_OP_TANH = 20,
    SH_OP_SIGMOID = 21,
    SH_OP_CAST = 22,
    SH_OP_LOG = 23,
    SH_OP_ERF = 24,
} sh_op;

typedef enum {
    SH_SPARSE_OP_SUM = 0,
    SH_SPARSE_OP_DIV = 1,
    SH_SPARSE_OP_SQRT = 2,
    SH_SPARSE_OP_MIN = 3,
    SH_SPARSE_OP_MAX = 4,
    SH_SPARSE_OP_CLIP = 5,
    SH_SPARSE_OP_CHOOSE = 6,
} sh_sparse_op;

typedef enum {
    SH_KIND_WORDS = 1,
    SH_KIND_FLOATS = 2,
    SH_KIND_TEXTS = 3,
    SH_KIND_BYTES = 4,
} sh_kind;

typedef enum {
    SH_REASON_NOTHING_UNUSUAL = 0,
    SH_REASON_DRY_FRICTION = 1,
    SH_REASON_VISCOUS_FRICTION = 2,
    SH_REASON_PULSES = 3,
    SH_REASON_STEPS = 4,
    SH_REASON_TOO_FEW_SAMPLES = 5,
    SH_REASON_SPEED_TOO_STEADY = 6,
    SH_REASON_OVERFLOW = 7,
    SH_REASON_SPEED_LEAPT = 8,
} sh_reason;

typedef enum {
    SH_READING_FRICTION = 0,
    SH_READING_TORQUE = 1,
    SH_READING_CURRENT = 2,
} sh_reading;

typedef struct {
    float period_s;
    float window_samples;
    float span_samples;
    float least_cut_score;
    float least_jump_score;
    float dead_band_rad_s;
    float speed_glitch_rad_s;
    float friction_glitch_mNm;
    float noise_mNm;
    float noise_floor_mNm;
    float viscous_mNm_s_rad;
    float viscous_spread_mNm_s_rad;
    float pulse_samples;
    float pulse_mismatch_mNm;
    float pulse_mismatch_share;
    float bin_mNm;
    float least_jumps;
    float least_samples;
    float least_speed_range_rad_s;
    float most_dry_error_mNm;
    float most_viscous_error_mNm_s_rad;
    float a1_mNm;
    float a2_mNm;
    float a3_mNm;
    float b1_mNm_s_rad;
    float b2_mNm_s_rad;
    float b3_mNm_s_rad;
} sh_settings;

typedef enum {
    SH_APID_HELLO = 0x10,
    SH_APID_BEGIN = 0x11,
    SH_APID_CHUNK = 0x12,
    SH_APID_ACTIVATE = 0x13,
    SH_APID_TICK = 0x14,
    SH_APID_CONFIRM = 0x15,
    SH_APID_REVERT = 0x16,
    SH_APID_INQUIRE = 0x17,
    SH_APID_LIFT = 0x18,
    SH_APID_REHEARSE = 0x19,
    SH_APID_STATUS = 0x20,
    SH_APID_RECEIVED = 0x21,
    SH_APID_REFUSED = 0x22,
    SH_APID_NO_BUNDLE = 0x23,
    SH_APID_REPORT = 0x24,
    SH_APID_BARRED = 0x25,
    SH_APID_CHALLENGE = 0x26,
} sh_apid;

typedef struct {
    uint32_t size;
    uint8_t sha256[32];
} sh_begin;

typedef struct {
    uint32_t offset;
    sh_octets data;
} sh_chunk;

typedef struct {
    uint8_t sha256[32];
} sh_activate;

typedef struct {
    uint64_t now_us;
    uint8_t command;
    uint64_t taken_us;
    sh_reals states;
    sh_reals wheel_speeds;
    sh_reals wheel_frictions;
    sh_octets wheels_powered;
} sh_tick;

typedef struct {
    uint8_t sha256[32];
} sh_confirm;

typedef struct {
    uint8_t sha256[32];
    uint8_t carry;
    uint8_t discard;
} sh_rehearse;

typedef struct {
    uint8_t protocol;
    uint16_t last_sequence;
    uint8_t loaded;
    uint8_t armed;
    uint8_t on_trial;
    uint8_t has_spare;
    uint8_t restart_cause;
    uint32_t restarts;
    uint32_t minimum_counter;
    uint32_t counter;
    uint64_t steps;
    uint64_t worst_step_ns;
    uint32_t staged_size;
    uint32_t staged_received;
    uint8_t bundle_sha256[32];
    uint8_t staged_sha256[32];
} sh_status;

typedef struct {
    uint32_t size;
} sh_received;

typedef struct {
    uint8_t reason;
} sh_refused;

typedef struct {
    uint64_t step;
    uint8_t armed;
    uint8_t driver;
    uint16_t mode;
    uint16_t findings;
    sh_reals actuators;
    sh_reals outer;
    sh_reals inner;
    sh_octets wheels;
    sh_reals proposed;
    sh_words events;
} sh_report;

typedef struct {
    uint16_t last_sequence;
    uint8_t bars;
    uint8_t stored;
    uint8_t commands[32];
} sh_barred;

typedef struct {
    uint64_t session;
    uint64_t number;
} sh_challenge;

typedef union {
    sh_begin begin;
    sh_chunk chunk;
    sh_activate activate;
    sh_tick tick;
    sh_confirm confirm;
    sh_rehearse rehearse;
    sh_status status;
    sh_received received;
    sh_refused refused;
    sh_report report;
    sh_barred barred;
    sh_challenge challenge;
} sh_message;

#define SH_EACH_REQUEST(X) \
    X(SH_APID_HELLO) \
    X(SH_APID_BEGIN) \
    X(SH_APID_CHUNK) \
    X(SH_APID_ACTIVATE) \
    X(SH_APID_TICK) \
    X(SH_APID_CONFIRM) \
    X(SH_APID_REVERT) \
    X(SH_APID_INQUIRE) \
    X(SH_APID_LIFT) \
    X(SH_APID_REHEARSE)

#define SH_EACH_FIELD(X) \
    X(SH_APID_BEGIN, U32, begin.size) \
    X(SH_APID_BEGIN, SHA256, begin.sha256) \
    X(SH_APID_CHUNK, U32, chunk.offset) \
    X(SH_APID_CHUNK, OCTETS, chunk.data) \
    X(SH_APID_ACTIVATE, SHA256, activate.sha256) \
    X(SH_APID_TICK, U64, tick.now_us) \
    X(SH_APID_TICK, U8, tick.command) \
    X(SH_APID_TICK, U64, tick.taken_us) \
    X(SH_APID_TICK, REALS, tick.states) \
    X(SH_APID_TICK, REALS, tick.wheel_speeds) \
    X(SH_APID_TICK, REALS, tick.wheel_frictions) \
    X(SH_APID_TICK, OCTETS, tick.wheels_powered) \
    X(SH_APID_CONFIRM, SHA256, confirm.sha256) \
    X(SH_APID_REHEARSE, SHA256, rehearse.sha256) \
    X(SH_APID_REHEARSE, U8, rehearse.carry) \
    X(SH_APID_REHEARSE, U8, rehearse.discard) \
    X(SH_APID_STATUS, U8, status.protocol) \
    X(SH_APID_STATUS, U16, status.last_sequence) \
    X(SH_APID_STATUS, U8, status.loaded) \
    X(SH_APID_STATUS, U8, status.armed) \
    X(SH_APID_STATUS, U8, status.on_trial) \
    X(SH_APID_STATUS, U8, status.has_spare) \
    X(SH_APID_STATUS, U8, status.restart_cause) \
    X(SH_APID_STATUS, U32, status.restarts) \
    X(SH_APID_STATUS, U32, status.minimum_counter) \
    X(SH_APID_STATUS, U32, status.counter) \
    X(SH_APID_STATUS, U64, status.steps) \
    X(SH_APID_STATUS, U64, status.worst_step_ns) \
    X(SH_APID_STATUS, U32, status.staged_size) \
    X(SH_APID_STATUS, U32, status.staged_received) \
    X(SH_APID_STATUS, SHA256, status.bundle_sha256) \
    X(SH_APID_STATUS, SHA256, status.staged_sha256) \
    X(SH_APID_RECEIVED, U32, received.size) \
    X(SH_APID_REFUSED, U8, refused.reason) \
    X(SH_APID_REPORT, U64, report.step) \
    X(SH_APID_REPORT, U8, report.armed) \
    X(SH_APID_REPORT, U8, report.driver) \
    X(SH_APID_REPORT, U16, report.mode) \
    X(SH_APID_REPORT, U16, report.findings) \
    X(SH_APID_REPORT, REALS, report.actuators) \
    X(SH_APID_REPORT, REALS, report.outer) \
    X(SH_APID_REPORT, REALS, report.inner) \
    X(SH_APID_REPORT, OCTETS, report.wheels) \
    X(SH_APID_REPORT, REALS, report.proposed) \
    X(SH_APID_REPORT, WORDS, report.events) \
    X(SH_APID_BARRED, U16, barred.last_sequence) \
    X(SH_APID_BARRED, U8, barred.bars) \
    X(SH_APID_BARRED, U8, barred.stored) \
    X(SH_APID_BARRED, SHA256, barred.commands) \
    X(SH_APID_CHALLENGE, U64, challenge.session) \
    X(SH_APID_CHALLENGE, U64, challenge.number)

#endif
