/* safehold inside other flight software, with no UART and no flash.
 *
 * Usage: embedded BUNDLE KEY [BARS] < samples
 * The file BARS keeps the bars on the network from one run to the next.
 * Each line of input is a period: the states, the set-point, the wheels' speeds, their frictions.
 * Each line of output is: armed, the driver, and the actuators' commands.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "safehold.h"

/* `safehold certify` prints the three sizes that a bundle needs. */
static _Alignas(4) uint8_t bundle[1 << 20];
static _Alignas(8) uint8_t state[12 << 10];
static _Alignas(8) uint8_t scratch[7 << 10];
static sh_flight flight;

static sh_refusal load(uint32_t size, const uint8_t *key) {
    const sh_memory memory = {state, sizeof state, scratch, sizeof scratch};
    const uint32_t minimum_counter = 0; /* keep the highest that you have confirmed, and give it */
    return sh_load(&flight, &memory, (sh_octets){bundle, size}, key, minimum_counter);
}

static bool step(uint64_t now_us, const float *sensed, sh_report *report) {
    const sh_plan *plan = &flight.loaded.plan;
    uint8_t powered[SH_MAX_WHEELS];
    for (uint32_t i = 0; i < plan->wheel_count; i++) {
        powered[i] = 1;
    }
    const uint32_t states = plan->states + plan->setpoints;
    const float *speeds = sensed + states;
    const sh_tick tick = {
        .now_us = now_us,
        .taken_us = now_us,
        .states = {sensed, states},
        .wheel_speeds = {speeds, plan->wheel_count},
        .wheel_frictions = {speeds + plan->wheel_count, plan->wheel_count},
        .wheels_powered = {powered, plan->wheel_count},
    };
    return sh_step(&flight, &tick, report);
}

/* The rest stands in for your storage, sensors and actuators. */

static uint32_t read_file(const char *path, uint8_t *bytes, size_t room) {
    FILE *file = fopen(path, "rb");
    if (file == NULL) {
        perror(path);
        exit(2);
    }
    const size_t size = fread(bytes, 1, room, file);
    (void)fclose(file);
    return (uint32_t)size;
}

/* Zeros say that there are no bars, and a torn write reads as barred. */
static bool write_bars(const char *path, const char *mode, const sh_kept *bars) {
    FILE *file = fopen(path, mode);
    if (file == NULL) {
        return false;
    }
    const bool written = fwrite(bars, sizeof *bars, 1, file) == 1;
    return fclose(file) == 0 && written;
}

static bool sense(float *values, uint32_t count) {
    char word[64];
    for (uint32_t i = 0; i < count; i++) {
        if (scanf("%63s", word) != 1) {
            return false;
        }
        values[i] = strtof(word, NULL);
    }
    return true;
}

int main(int count, char **arguments) {
    uint8_t key[SH_KEY_BYTES + 1];
    if (count < 3 || count > 4 || read_file(arguments[2], key, sizeof key) != SH_KEY_BYTES) {
        (void)fputs("Usage: embedded BUNDLE KEY [BARS] < samples; KEY is 32 raw bytes\n", stderr);
        return 2;
    }
    const sh_refusal refusal = load(read_file(arguments[1], bundle, sizeof bundle), key);
    if (refusal != SH_ACCEPTED) {
        (void)fprintf(stderr, "The bundle is refused, with code %d.\n", refusal);
        return 1;
    }
    const char *bars_file = arguments[3];
    sh_kept stored = {0};
    if (bars_file != NULL && !write_bars(bars_file, "wbx", &stored)) { /* it is there already */
        memset(&stored, 0xFF, sizeof stored);
        (void)read_file(bars_file, (uint8_t *)&stored, sizeof stored);
        sh_restore(&flight, &stored);
    }
    const sh_plan *plan = &flight.loaded.plan;
    const uint32_t values = plan->states + plan->setpoints + 2 * plan->wheel_count;
    float sensed[(SH_MAX_LOOPS + 1) * SH_MAX_SIGNALS + 2 * SH_MAX_WHEELS];
    for (uint64_t now_us = 0; sense(sensed, values); now_us += plan->period_us) {
        sh_report report;
        if (!step(now_us, sensed, &report)) {
            (void)fputs("Something has changed in memory. Load a good copy.\n", stderr);
            return 1;
        }
        if (bars_file != NULL && memcmp(&stored, sh_bars(&flight), sizeof stored) != 0) {
            stored = *sh_bars(&flight);
            if (!write_bars(bars_file, "wb", &stored)) {
                perror(bars_file);
                return 1;
            }
        }
        printf("%d %d", report.armed, report.driver);
        for (uint32_t i = 0; i < report.actuators.count; i++) {
            printf(" %.9g", (double)report.actuators.items[i]);
        }
        printf("\n");
    }
    return 0;
}
