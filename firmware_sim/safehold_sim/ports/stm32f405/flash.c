/* The flash controller. While it works, the processor stalls at its next read of the flash: for up
 * to 100 us for a word, and up to 2 s for a sector. */
#include <string.h>

#include "registers.h"
#include "stm32f405.h"

#define BY_WORDS (2u << FLASH_CR_PSIZE_POS)
#define AT_2_8_VOLTS (6u << PWR_CR_PLS_POS)
#define ERRORS                                                                                     \
    (FLASH_SR_OPERR | FLASH_SR_WRPERR | FLASH_SR_PGAERR | FLASH_SR_PGPERR | FLASH_SR_PGSERR)

static const sh_sector_run runs[] = STORE_SECTORS;

/* Below 2.7 V, a word may read back right and yet not last. */
void watch_supply(void) {
    set(RCC_APB1ENR, RCC_APB1ENR_PWREN);
    set(PWR_CR, PWR_CR_PVDE | AT_2_8_VOLTS);
}

static bool has_supply(void) { return !(peek(PWR_CSR) & PWR_CSR_PVDO); }

/* The watchdog ends a wait that the controller does not. */
static bool ends_well(void) {
    while (peek(FLASH_SR) & FLASH_SR_BSY) {
    }
    return (peek(FLASH_SR) & ERRORS) == 0 && has_supply();
}

static bool begin(uint32_t operation) {
    (void)ends_well();
    if (peek(FLASH_CR) & FLASH_CR_LOCK) { /* a key at any other time is a bus error */
        poke(FLASH_KEYR, FLASH_KEY1);
        poke(FLASH_KEYR, FLASH_KEY2);
    }
    poke(FLASH_SR, ERRORS); /* a one clears */
    poke(FLASH_CR, BY_WORDS | operation);
    return peek(FLASH_CR) == (BY_WORDS | operation) && has_supply();
}

static void end(void) {
    poke(FLASH_CR, FLASH_CR_LOCK);
    /* The data cache may hold what was there before. It can be reset only while it is off. */
    const uint32_t usual = peek(FLASH_ACR);
    const uint32_t off = usual & ~FLASH_ACR_DCEN;
    poke(FLASH_ACR, off);
    poke(FLASH_ACR, off | FLASH_ACR_DCRST);
    poke(FLASH_ACR, off);
    poke(FLASH_ACR, usual);
}

/* The sector that holds this offset of the store, or zero past its end. */
static uint32_t sector_of(uint32_t offset) {
    uint32_t first = FIRST_STORE_SECTOR;
    for (const sh_sector_run *run = runs; run->count > 0; run++) {
        if (offset < run->size * run->count) {
            return first + offset / run->size;
        }
        offset -= run->size * run->count;
        first += run->count;
    }
    return 0;
}

bool erase_flash(void *context, uint32_t offset) {
    (void)context;
    const uint32_t sector = sector_of(offset);
    bool good = sector != 0 && begin(FLASH_CR_SER | sector << FLASH_CR_SNB_POS);
    if (good) {
        set(FLASH_CR, FLASH_CR_STRT);
        good = ends_well();
    }
    end();
    return good;
}

bool write_flash(void *context, uint32_t offset, const uint8_t *bytes, uint32_t size) {
    (void)context;
    bool good = sector_of(offset) != 0 && sector_of(offset + size - 1) != 0 && begin(FLASH_CR_PG);
    for (uint32_t done = 0; good && done < size; done += 4) {
        uint32_t word = UINT32_MAX;
        memcpy(&word, bytes + done, size - done < 4 ? size - done : 4);
        poke(FLASH_BASE + STORE_OFFSET + offset + done, word);
        good = ends_well();
    }
    end();
    return good;
}
