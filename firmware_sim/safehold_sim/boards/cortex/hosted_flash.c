/* Stands in for the STM32F405's flash.c in QEMU, which has no flash controller.
 *
 * By semihosting, a change goes to the image's file, and is read from there into the ROM.
 */
#include <string.h>

#include "sectors.h"
#include "stm32f405.h"

enum { OPEN = 1, WRITE = 5, READ = 6, SEEK = 10, GET_COMMAND_LINE = 0x15 };
#define FOR_UPDATE 3u /* "r+b" */

static uint32_t ask(uint32_t operation, uint32_t first, uint32_t second, uint32_t third) {
    uint32_t block[] = {first, second, third};
    register uint32_t result __asm("r0") = operation;
    register uint32_t *arguments __asm("r1") = block;
    __asm volatile("bkpt 0xAB" : "+r"(result) : "r"(arguments) : "memory");
    return result;
}

static uint32_t image(void) {
    static char path[1024];
    static uint32_t file;
    if (path[0] == 0) {
        (void)ask(GET_COMMAND_LINE, (uint32_t)path, sizeof path, 0);
        file = ask(OPEN, (uint32_t)path, FOR_UPDATE, strlen(path));
    }
    return file;
}

static bool move(uint32_t operation, uint32_t offset, const uint8_t *bytes, uint32_t size) {
    return ask(SEEK, image(), STORE_OFFSET + offset, 0) == 0 &&
           ask(operation, image(), (uint32_t)bytes, size) == 0;
}

/* Writing only clears bits. With no bytes, this sets them all. */
static bool change(uint32_t offset, const uint8_t *bytes, uint32_t size) {
    static uint8_t block[1024];
    bool good = true;
    for (uint32_t done = 0; good && done < size; done += sizeof block) {
        const uint32_t count = size - done < sizeof block ? size - done : sizeof block;
        for (uint32_t i = 0; i < count; i++) {
            block[i] = bytes ? flash[offset + done + i] & bytes[done + i] : UINT8_MAX;
        }
        good = move(WRITE, offset + done, block, count);
    }
    return good && move(READ, offset, flash + offset, size);
}

void watch_supply(void) {}

bool erase_flash(void *context, uint32_t offset) {
    static const sh_sector_run runs[] = STORE_SECTORS;
    static const sh_port geometry = {.sectors = runs};
    (void)context;
    return change(offset, NULL, sh_sector_end(&geometry, offset) - offset);
}

bool write_flash(void *context, uint32_t offset, const uint8_t *bytes, uint32_t size) {
    (void)context;
    return change(offset, bytes, size);
}
