/* A whole board: answers the link's requests, and flies the bundle that it has accepted. The twin
 * of board.py. */
#ifndef SH_BOARD_H
#define SH_BOARD_H

#include "counts.h"
#include "gate.h"
#include "safehold.h"
#include "store.h"

/* Fixed for a board, and best kept in read-only memory. */
typedef struct {
    sh_port port;
    sh_memory memory;
    const uint8_t *trusted_key; /* SH_KEY_BYTES of them */
    const uint8_t *link_key;    /* as many, or NULL to obey any request */
} sh_setup;

typedef struct {
    const sh_setup *setup;
    sh_flight flight;
    sh_store store;
    uint8_t sha256[SH_SHA256_BYTES]; /* of the running bundle */
    uint64_t worst_step_ns;
    uint64_t last_tick_ns;
    uint32_t books_seal;
    uint32_t restarts;
    uint8_t cause;
    bool on_trial;
    bool rehearsing;
    bool lending;   /* what is staged from now on is on loan */
    uint16_t asked; /* the count of the last Hello or Inquire */
    sh_counts counts;
    sh_gate gate;
    uint32_t last_report_size; /* the reply to the last Tick */
    uint8_t last_report[SH_REPORT_ROOM];
    sh_deframer deframer;
} sh_board;

/* Flies the confirmed bundle, if there is one. The port says why the processor was reset, and how
 * often it has been since the power came on. */
void sh_board_start(sh_board *board, const sh_setup *setup, sh_restart cause, uint32_t restarts);

/* Takes one byte from the UART, and answers if it ends a request. */
void sh_board_receive(sh_board *board, uint8_t byte);

#endif
