#include "sectors.h"

#include "numbers.h"

uint32_t sh_sector_end(const sh_port *port, uint32_t offset) {
    uint32_t start = 0;
    uint32_t size = SH_SECTOR_BYTES;
    for (const sh_sector_run *run = port->sectors; run != NULL && run->count > 0; run++) {
        size = run->size;
        if (offset - start < size * run->count) {
            break;
        }
        start += size * run->count;
    }
    return offset + size - (offset - start) % size;
}

uint32_t sh_slot_start(const sh_port *port, uint32_t slot) {
    const uint32_t first = sh_sector_end(port, sh_sector_end(port, 0));
    return slot == 0 ? first : sh_sector_end(port, first + port->slot_size - 1);
}

uint32_t sh_units_used(const sh_port *port, uint32_t offset, uint32_t unit, uint32_t count) {
    uint32_t end = unit * count;
    while (end > 0 && sh_word_at(port->flash + offset + end - 4) == UINT32_MAX) {
        end -= 4;
    }
    return (end + unit - 1) / unit;
}

bool sh_program(const sh_port *port, uint32_t offset, const uint8_t *bytes, uint32_t size) {
    return port->write(port->context, offset, bytes, size) &&
           memcmp(port->flash + offset, bytes, size) == 0;
}

bool sh_erase(const sh_port *port, uint32_t offset, uint32_t size) {
    for (uint32_t at = offset; at < offset + size; at = sh_sector_end(port, at)) {
        port->feed_watchdog(port->context);
        if (!port->erase(port->context, at)) {
            return false;
        }
    }
    port->feed_watchdog(port->context);
    return true;
}
