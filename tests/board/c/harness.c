/* The C core on the host, driven by tests/support/firmware.py.
 *
 * A request is four words (what to do, and three arguments), a size and that many bytes. A reply is
 * a size and that many bytes. Every buffer has its exact size, so that the sanitizers see an
 * overrun.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bundle.h"
#include "numbers.h"
#include "stm32_model.h"
#include "stm32f405.h"

enum { SET_UP, START, RECEIVE, FAULT, CLOCK, FLIP, DECODE, EVALUATE, ESTIMATE, ARITHMETIC };
enum { PLAN, PARTS, LATCHES, LIVE, RECORD, SCALARS };

static host machine;
static sh_setup setup;
static sh_board board;
static uint8_t keys[2][SH_KEY_BYTES];
static uint64_t scratch[SH_MAX_VALUES];

static void reply(const void *data, size_t size) {
    const uint32_t count = (uint32_t)size;
    fwrite(&count, sizeof count, 1, stdout);
    fwrite(data, 1, size, stdout);
    fflush(stdout);
}

/* Replies with the flash operations so far, whether the power is on, the erases, the time in ms,
 * and what was sent. */
static void serve(const uint32_t *request, const uint8_t *data, uint32_t size) {
    static uint32_t answer[4 + sizeof machine.sent / 4];
    machine.sent_size = answer[1] = 0;
    if (setjmp(machine.off) == 0) {
        model_feed(&machine);
        if (request[0] == START) {
            reset_chip(&machine);
            sh_board_start(&board, &setup, SH_RESTART_POWER_ON, 0);
        }
        for (uint32_t i = 0; i < size; i++) {
            sh_board_receive(&board, data[i]);
        }
        answer[1] = 1;
    }
    answer[0] = machine.operations;
    answer[2] = machine.erases;
    answer[3] = (uint32_t)(machine.now_ns / 1000000);
    memcpy(answer + 4, machine.sent, machine.sent_size);
    reply(answer, 16 + machine.sent_size);
}

static void flip(uint32_t where, uint32_t byte, uint32_t bit) {
    sh_loaded *loaded = &board.flight.loaded;
    const uint8_t mask = (uint8_t)(1u << bit);
    if (where == PLAN) {
        ((uint8_t *)loaded)[byte % sizeof *loaded] ^= mask;
    } else if (where == PARTS) {
        ((uint8_t *)setup.memory.state)[byte % loaded->parts.size] ^= mask;
    } else if (where == LIVE) {
        uint8_t *start = (uint8_t *)loaded->monitoring.watches;
        start[byte % (size_t)((uint8_t *)loaded->sector_seals - start)] ^= mask;
    } else if (where == SCALARS) {
        const size_t size = offsetof(sh_flight, actuators) - offsetof(sh_flight, steps);
        ((uint8_t *)&board.flight.steps)[byte % size] ^= mask;
    } else if (where == RECORD) {
        ((uint8_t *)&board.store.record)[byte % sizeof(sh_record)] ^= mask;
    } else {
        loaded->latches[byte % (2 * loaded->plan.modes.circuit.latch_count)] ^= mask;
    }
}

static void decode(const uint8_t *payload, uint32_t size) {
    sh_reader reader = sh_open_payload(payload, size, scratch, sizeof scratch);
    sh_plan plan;
    sh_read_plan(&reader, &plan, NULL);
    reply(&(uint8_t){(uint8_t)reader.refusal}, 1);
}

/* The payload is a graph, and then rows of inputs. Nothing comes back if it is refused. */
static void evaluate(const uint8_t *payload, uint32_t size, uint32_t inputs) {
    sh_reader reader = sh_open_payload(payload, size, scratch, sizeof scratch);
    const sh_graph graph = sh_read_graph(&reader, inputs, SH_ANY_COUNT);
    const sh_reals rows = sh_take_any_floats(&reader, SH_ANY_COUNT);
    const size_t count = (size_t)rows.count / inputs * graph.outputs;
    float *results = malloc(4 * count + 1);
    float *values = malloc(reader.scratch_needed);
    for (size_t row = 0; row < rows.count / inputs; row++) {
        memcpy(values, rows.items + row * inputs, 4 * (size_t)inputs);
        const float *outputs = sh_evaluate(&graph, values);
        for (size_t i = 0; i < graph.outputs; i++) {
            results[row * graph.outputs + i] = outputs ? outputs[i] : SH_NAN;
        }
    }
    reply(results, 4 * count);
    free(results);
    free(values);
}

/* Settings, and then a speed and a friction for each sample of one window. */
static void estimate(const float *numbers, uint32_t count) {
    sh_settings given;
    sh_estimator state = {0};
    sh_features features;
    memcpy(&given, numbers, sizeof given);
    for (uint32_t i = SH_SETTING_COUNT; i < count; i += 2) {
        sh_push(&given, &state, numbers[i], numbers[i + 1]);
    }
    sh_finish(&given, &state, &features);
    reply(&features, sizeof features);
}

static void arrange(const uint32_t *request, const uint8_t *data) {
    if (request[0] == SET_UP) {
        free(setup.memory.state);
        free(setup.memory.scratch);
        memcpy(keys, data, request[4]);
        setup = host_setup(&machine, keys[0], request[1], request[2]);
        setup.link_key = request[4] == sizeof keys ? keys[1] : NULL;
        if (request[3]) {
            static const sh_sector_run sectors[] = STORE_SECTORS;
            setup.port = (sh_port){&machine,   host_send,   host_now_ns, model_feed, machine.flash,
                                   SLOT_BYTES, model_erase, model_write, sectors,    NULL};
        }
    } else if (request[0] == FAULT) {
        machine.fault_at = request[1];
        machine.share = request[2];
        machine.power_cut = request[3];
    } else if (request[0] == ARITHMETIC) {
#ifdef __x86_64__
        __builtin_ia32_ldmxcsr(request[1]);
#endif
    } else if (request[0] == CLOCK) {
        machine.ns_per_look = request[1];
        machine.now_ns += (uint64_t)request[2] * 1000000;
    } else {
        flip(request[1], request[2], request[3]);
    }
    reply("", 0);
}

int main(int count, char **arguments) {
    if (count == 2) {
        const int file = open(arguments[1], O_RDWR);
        machine.flash_size = (uint32_t)lseek(file, 0, SEEK_END);
        machine.flash = mmap(NULL, machine.flash_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    uint32_t request[5];
    while (fread(request, sizeof request, 1, stdin) == 1) {
        const uint32_t size = request[4];
        uint8_t *data = malloc(size);
        if (fread(data, 1, size, stdin) != size) {
            abort();
        } else if (request[0] == START || request[0] == RECEIVE) {
            serve(request, data, size);
        } else if (request[0] == DECODE) {
            decode(data, size);
        } else if (request[0] == EVALUATE) {
            evaluate(data, size, request[1]);
        } else if (request[0] == ESTIMATE) {
            estimate((const void *)data, size / 4);
        } else {
            arrange(request, data);
        }
        free(data);
    }
    return 0;
}
