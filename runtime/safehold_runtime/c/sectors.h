/* Where things lie in a port's flash. Offsets count from `port->flash`. */
#ifndef SH_SECTORS_H
#define SH_SECTORS_H

#include "port.h"

/* If so, nothing is written over: it goes after what is there, and erases wait for their time. */
static inline bool sh_erases_slowly(const sh_port *port) { return port->sectors != NULL; }

/* The end of the sector that holds this offset. */
uint32_t sh_sector_end(const sh_port *port, uint32_t offset);

uint32_t sh_slot_start(const sh_port *port, uint32_t slot);

/* How many of these units it takes to hold all that is not erased, of the `count` at `offset`. */
uint32_t sh_units_used(const sh_port *port, uint32_t offset, uint32_t unit, uint32_t count);

/* Writes to erased bytes, and reads them back. */
bool sh_program(const sh_port *port, uint32_t offset, const uint8_t *bytes, uint32_t size);

/* Erases each sector that holds any of these bytes. `offset` is the start of one. */
bool sh_erase(const sh_port *port, uint32_t offset, uint32_t size);

#endif
