/* The STM32F405's flash controller, as RM0090 describes it, at the data sheet's worst times.
 *
 * The port's own driver runs against it. Anything that would fault or hang the chip is a finding.
 * It takes no number from the port.
 */
#ifndef STM32_MODEL_H
#define STM32_MODEL_H

#include "host_port.h"

uint32_t peek(uint32_t address);
void poke(uint32_t address, uint32_t value);
bool erase_flash(void *context, uint32_t offset);
bool write_flash(void *context, uint32_t offset, const uint8_t *bytes, uint32_t size);

enum { ACR = 0x40023C00, KEYR = ACR + 4, SR = ACR + 12, CR = ACR + 16, STORE = 0x08008000 };
enum { PG = 1, SER = 2, MER = 4, STRT = 1 << 16, BSY = 1 << 16, DCEN = 1 << 10, DCRST = 1 << 12 };
enum { WRPERR = 1 << 4, PGAERR = 1 << 5, PGPERR = 1 << 6, PGSERR = 1 << 7 };
enum { PWR_CSR = 0x40007004, PVDO = 1 << 2 };
#define LOCK 0x80000000u
#define WATCHDOG_NS 5500000000u

static const uint32_t sector_kib[] = {16, 16, 16, 16, 64, 128, 128, 128, 128, 128, 128, 128};

static struct {
    host *machine;
    uint32_t acr, sr, cr, keys_given, busy_looks;
    bool cache_is_stale, is_faulty;
    uint32_t bytes_left; /* before a faulty write goes wrong */
    uint64_t fed_ns;
} chip;

static void reset_chip(host *machine) {
    memset(&chip, 0, sizeof chip);
    chip.machine = machine;
    chip.acr = 0x705;
    chip.cr = LOCK;
    chip.fed_ns = machine->now_ns;
}

static void insist(bool holds) {
    if (!holds) {
        abort();
    }
}

static void work_for(uint64_t ns) {
    chip.machine->now_ns += ns;
    chip.busy_looks = 2;
    chip.cache_is_stale = true;
    insist(chip.machine->now_ns - chip.fed_ns < WATCHDOG_NS);
}

static void go_wrong(void) {
    if (chip.machine->power_cut) {
        longjmp(chip.machine->off, 1);
    }
    chip.sr |= WRPERR;
}

/* One that is cut short has cleared the sector's start, its end, or bits all over it. */
static void erase_sector(uint32_t number) {
    insist(number >= 2 && number <= 10); /* the others hold the firmware */
    uint32_t start = 0;
    for (uint32_t i = 2; i < number; i++) {
        start += sector_kib[i] << 10;
    }
    uint8_t *sector = chip.machine->flash + start;
    const uint32_t size = sector_kib[number] << 10;
    const uint32_t share = chip.is_faulty ? chip.machine->share : 256;
    const uint32_t done = size / 256 * share;
    memset(sector + (share % 2 ? size - done : 0), 0xFF, done);
    for (uint32_t i = 0; share == 4 && i < size; i += 7) {
        sector[i] |= 0x10;
    }
    chip.machine->erases++;
    work_for(size == 16 << 10 ? 500000000 : size == 64 << 10 ? 1100000000 : 2000000000);
    if (chip.is_faulty) {
        go_wrong();
    }
}

static void program_word(uint32_t address, uint32_t value) {
    const uint32_t offset = address - STORE;
    insist(offset < chip.machine->flash_size && chip.busy_looks == 0);
    chip.sr |= (chip.cr & (PG | LOCK)) != PG ? PGSERR : 0;
    chip.sr |= (chip.cr >> 8 & 3) != 2 ? PGPERR : 0;
    chip.sr |= address % 4 ? PGAERR : 0;
    if (chip.sr) {
        return;
    }
    uint8_t *place = chip.machine->flash + offset;
    insist(memcmp(place, "\xFF\xFF\xFF\xFF", 4) == 0);
    const bool is_torn = chip.is_faulty && chip.bytes_left < 4;
    value |= !is_torn ? 0 : chip.machine->share ? 0x55555555u : UINT32_MAX;
    memcpy(place, &value, 4);
    chip.bytes_left -= 4;
    work_for(100000);
    if (is_torn) {
        go_wrong();
    }
}

uint32_t peek(uint32_t address) {
    if (address == PWR_CSR) { /* a fault with a share of 3 is a supply that sags */
        return chip.is_faulty && !chip.machine->power_cut && chip.machine->share == 3 ? PVDO : 0;
    }
    if (address == SR && chip.busy_looks > 0) {
        chip.busy_looks--;
        return BSY; /* errors show only at the end */
    }
    insist(address == ACR || address == SR || address == CR);
    return address == ACR ? chip.acr : address == SR ? chip.sr : chip.cr;
}

void poke(uint32_t address, uint32_t value) {
    if (address == KEYR) {
        insist(chip.cr & LOCK && value == (chip.keys_given++ % 2 ? 0xCDEF89ABu : 0x45670123u));
        chip.cr &= chip.keys_given % 2 ? UINT32_MAX : ~LOCK;
    } else if (address == SR) {
        chip.sr &= ~value;
    } else if (address == ACR) {
        insist((value & 7) == 5 && !(value & DCRST && chip.acr & DCEN));
        chip.cache_is_stale = chip.cache_is_stale && !(value & DCRST);
        chip.acr = value;
    } else if (address != CR) {
        program_word(address, value);
    } else if (!(chip.cr & LOCK)) {
        insist(chip.busy_looks == 0 && !(value & MER));
        chip.cr = value & ~(uint32_t)STRT;
        if (value & STRT) {
            insist((value & (SER | PG)) == SER && (value >> 8 & 3) == 2);
            erase_sector(value >> 3 & 15);
        }
    }
}

static bool drive(host *self, uint32_t offset, const uint8_t *bytes, uint32_t size) {
    chip.is_faulty = self->operations++ == self->fault_at || self->fault_at == EVERY;
    chip.bytes_left = size * self->share / 256;
    const bool good = bytes ? write_flash(NULL, offset, bytes, size) : erase_flash(NULL, offset);
    insist(chip.cr == LOCK && chip.acr == 0x705 && !chip.cache_is_stale && chip.busy_looks == 0);
    if (chip.is_faulty && self->power_cut) {
        longjmp(self->off, 1);
    }
    return good;
}

static bool model_erase(void *context, uint32_t offset) { return drive(context, offset, NULL, 0); }

static bool model_write(void *context, uint32_t offset, const uint8_t *bytes, uint32_t size) {
    return drive(context, offset, bytes, size);
}

static void model_feed(void *context) { chip.fed_ns = ((host *)context)->now_ns; }

#endif
