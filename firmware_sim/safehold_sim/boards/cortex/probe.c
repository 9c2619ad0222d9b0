/* Where the bench finds things to upset, through a debugger. No flight image has this. */
#include "board.h"

extern sh_board board;

__attribute__((section(".probe"), used)) static const struct {
    const void *latches;
    const void *latch_count;
    const void *plan;
    size_t plan_size;
    const void *parts;
    const void *live_start;
    const void *live_end;
} probe_points = {
    &board.flight.loaded.latches,
    &board.flight.loaded.plan.modes.circuit.latch_count,
    &board.flight.loaded,
    sizeof board.flight.loaded,
    &board.flight.loaded.parts,
    &board.flight.loaded.monitoring.watches,
    &board.flight.loaded.sector_seals,
};
