/* Sends an input down the line to a board that is flying.
 *
 * An input that starts with "P" is a list of packets, each an APID, a sequence count, a 16-bit size
 * and its data. They are framed with a correct length and CRC, so that they get past the first
 * checks. Any other input is sent as it is. Its size chooses the board: with a link key or none,
 * and with flash that erases at once or slowly.
 */
#include "host_port.h"
#include "seed.h" /* a bundle that the board accepts */

#define SLOT_BYTES (4 * SH_SECTOR_BYTES)
#define KINDS 4u

static uint8_t flash[2 * (SH_SECTOR_BYTES + SLOT_BYTES)];
static host machine = {.flash = flash, .flash_size = sizeof flash};
static sh_setup setup;
static sh_board board;
static uint32_t number; /* of the last request under the key */

__attribute__((no_sanitize("coverage"))) static uint32_t crc(const uint8_t *data, size_t size) {
    uint32_t sum = 0xFFFF;
    for (size_t i = 0; i < size; i++) {
        sum ^= (uint32_t)data[i] << 8;
        for (int bit = 0; bit < 8; bit++) {
            sum = (sum << 1 ^ (sum & 0x8000 ? 0x1021u : 0)) & 0xFFFF;
        }
    }
    return sum;
}

static void send_packet(uint8_t apid, uint8_t sequence, const uint8_t *data, size_t size) {
    static uint8_t packet[(1 << 16) + 8 + SH_TRAILER_BYTES];
    memcpy(packet,
           (uint8_t[]){0x10, apid, 0xC0, sequence, (uint8_t)((size + 1) >> 8), (uint8_t)(size + 1)},
           6);
    memcpy(packet + 6, data, size);
    const uint32_t sum = crc(packet, size + 6);
    memcpy(packet + size + 6, (uint8_t[]){(uint8_t)(sum >> 8), (uint8_t)sum}, 2);
    if (setup.link_key != NULL) {
        memset(packet + size + 8, 0, SH_TRAILER_BYTES);
        memcpy(packet + size + 12, &(uint32_t){__builtin_bswap32(++number)}, 4);
        size += SH_TRAILER_BYTES;
    }
    for (size_t at = 0; at <= size + 8;) {
        size_t run = 0;
        while (run < 254 && at + run < size + 8 && packet[at + run] != 0) {
            run++;
        }
        sh_board_receive(&board, (uint8_t)(run + 1));
        for (size_t i = 0; i < run; i++) {
            sh_board_receive(&board, packet[at + i]);
        }
        at += run + (run < 254);
    }
    sh_board_receive(&board, 0);
}

static void choose(size_t kind) {
    static const sh_sector_run sectors[] = {{SH_SECTOR_BYTES, 10}, {0, 0}};
    setup.link_key = kind & 1 ? setup.trusted_key : NULL;
    setup.port.sectors = kind & 2 ? sectors : NULL;
}

static void install(void) {
    memset(flash, 0xFF, sizeof flash);
    sh_board_start(&board, &setup, SH_RESTART_POWER_ON, 0);
    sh_begin_staging(&board.store, &(sh_begin){.size = sizeof seed}, false, true);
    sh_append(&board.store, &(sh_chunk){0, {seed, sizeof seed}});
    sh_confirm_staged(&board.store, 1);
    sh_board_start(&board, &setup, SH_RESTART_POWER_ON, 0);
    if (!board.flight.flying) {
        abort();
    }
}

/* Every input finds the board as it was after the installation. */
static void restore(size_t kind) {
    static const uint8_t key[SH_KEY_BYTES];
    static uint8_t first_flash[KINDS][sizeof flash], first_state[KINDS][SH_CORTEX_STATE_BYTES];
    static sh_board first_board[KINDS];
    if (setup.trusted_key == NULL) {
        setup = host_setup(&machine, key, SH_CORTEX_STATE_BYTES, SH_CORTEX_SCRATCH_BYTES);
    }
    choose(kind);
    if (first_board[kind].setup == NULL) {
        install();
        first_board[kind] = board;
        memcpy(first_flash[kind], flash, sizeof flash);
        memcpy(first_state[kind], setup.memory.state, sizeof *first_state);
    }
    board = first_board[kind];
    memcpy(flash, first_flash[kind], sizeof flash);
    memcpy(setup.memory.state, first_state[kind], sizeof *first_state);
    machine.sent_size = machine.operations = number = 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    restore(size % KINDS);
    if (size > 0 && data[0] == 'P') {
        for (size_t at = 1, length = 0; at + 4 <= size; at += 4 + length) {
            length = data[at + 2] | (size_t)data[at + 3] << 8;
            length = length < size - at - 4 ? length : size - at - 4;
            send_packet(data[at], data[at + 1], data + at + 4, length);
        }
    } else {
        for (size_t i = 0; i < size; i++) {
            sh_board_receive(&board, data[i]);
        }
    }
    /* Whatever came before, the next whole request is answered. */
    sh_board_receive(&board, 0);
    machine.sent_size = 0;
    send_packet(SH_APID_HELLO, 0, data, 0);
    if (machine.sent_size == 0) {
        abort();
    }
    return 0;
}
