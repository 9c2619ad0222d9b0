/* In place of the port's main.c: times one network, as our graph and as generated code. */
#include <string.h>

#include "graph.h"
#include "mps2.h"
#include "network.h" /* INPUTS, OUTPUTS, ROWS, `payload` with the graph and its inputs, `theirs` */

static float values[1024];

/* For the debugger: ours, and then theirs. */
volatile uint32_t ticks[2];
float outputs[2][ROWS][OUTPUTS];

void run(sh_restart cause, volatile uint32_t *restarts) {
    (void)cause;
    (void)restarts;
    sh_reader reader = sh_open_payload(payload, sizeof payload, values, sizeof values);
    const sh_graph graph = sh_read_graph(&reader, INPUTS, OUTPUTS);
    const float (*rows)[INPUTS] = (const void *)sh_take_floats(&reader, ROWS * INPUTS).items;
    timer.reload = timer.value = UINT32_MAX;
    timer.control = 1;

    const uint32_t first = timer.value;
    for (uint32_t row = 0; row < ROWS; row++) {
        memcpy(values, rows[row], sizeof *rows);
        memcpy(outputs[0][row], sh_evaluate(&graph, values), sizeof **outputs);
    }
    const uint32_t second = timer.value;
    for (uint32_t row = 0; row < ROWS; row++) {
        theirs(rows + row, outputs[1] + row);
    }
    ticks[1] = second - timer.value;
    ticks[0] = first - second;
    for (;;) {
        __asm volatile("wfi" ::: "memory");
    }
}
