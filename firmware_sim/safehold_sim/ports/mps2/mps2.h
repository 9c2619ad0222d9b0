/* The parts of Arm's MPS2 board (AN386, a Cortex-M4F) that the port uses. mps2.ld places them. */
#ifndef MPS2_H
#define MPS2_H

#include <stdint.h>

#include "definitions.h"

#define CLOCK_HZ 25000000u

typedef struct {
    uint32_t data;
    uint32_t state;
    uint32_t control;
    uint32_t interrupts; /* a one clears */
    uint32_t baud_divider;
} uart_registers;

typedef struct {
    uint32_t control;
    uint32_t value; /* counts down */
    uint32_t reload;
    uint32_t interrupts;
} timer_registers;

typedef struct {
    uint32_t load;
    uint32_t value;
    uint32_t control;
    uint32_t clear;
} watchdog_registers;

extern volatile uart_registers uart;
extern volatile timer_registers timer;
extern volatile watchdog_registers watchdog;
extern volatile uint32_t watchdog_lock;
extern volatile uint32_t interrupts_enabled;
extern volatile uint32_t interrupts_unpend;
extern volatile uint32_t reset_control;
extern volatile uint32_t coprocessor_access;

extern const uint8_t trusted_key[];
extern uint8_t flash[];

void reset_handler(void);

/* Where startup.c hands over. The count of restarts lies in memory that a reset leaves alone. */
_Noreturn void run(sh_restart cause, volatile uint32_t *restarts);

#endif
