/* The board as a Linux program, at 115,200 baud. Its store is the Python board's `board.store`.
 *
 * Usage: safehold-board PORT TRUSTED_KEY STORE [LINK_KEY]
 *
 * It ends if the port vanishes or a request outlasts the watchdog, so have it started again.
 */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "host.h"

#define STORE_BYTES (2 * (size_t)(SH_SECTOR_BYTES + SH_MAX_BUNDLE_BYTES))
#define WATCHDOG_SECONDS 10u

static int line, store;
static uint64_t state[(1 << 20) / sizeof(uint64_t)], scratch[(1 << 20) / sizeof(uint64_t)];

void refuse(const char *path, const char *problem) {
    (void)fprintf(stderr, "%s: %s.\n", path, problem);
    exit(2);
}

static void send_all(void *context, const uint8_t *bytes, uint32_t size) {
    (void)context;
    for (ssize_t sent = 0; size > 0 && (sent = write(line, bytes, size)) > 0; bytes += sent) {
        size -= (uint32_t)sent;
    }
}

static uint64_t now_ns(void *context) {
    struct timespec now = {0};
    (void)context;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static void feed_watchdog(void *context) {
    (void)context;
    (void)alarm(WATCHDOG_SECONDS);
}

/* A file can be written over as it is. */
static bool erase(void *context, uint32_t offset) {
    (void)context;
    return offset < STORE_BYTES;
}

static bool write_through(void *context, uint32_t offset, const uint8_t *bytes, uint32_t size) {
    (void)context;
    return pwrite(store, bytes, size, offset) == (ssize_t)size;
}

static bool draw(void *context, uint64_t *number) {
    (void)context;
    return getentropy(number, sizeof *number) == 0;
}

static int open_alone(const char *path, int flags) {
    const int file = open(path, O_RDWR | flags, 0644);
    if (file < 0 || flock(file, LOCK_EX | LOCK_NB) != 0) {
        refuse(path, errno == EWOULDBLOCK ? "is in use by another program" : strerror(errno));
    }
    return file;
}

static void open_line(const char *path) {
    struct termios mode;
    line = open_alone(path, O_NOCTTY | O_NONBLOCK); /* or it would wait for a modem's carrier */
    if (tcgetattr(line, &mode) != 0) {
        refuse(path, "is not a serial port");
    }
    cfmakeraw(&mode);
    mode.c_cflag = (mode.c_cflag | CLOCAL | CREAD) & ~(tcflag_t)(CSTOPB | CRTSCTS);
    if (cfsetspeed(&mode, B115200) != 0 || tcsetattr(line, TCSAFLUSH, &mode) != 0 ||
        fcntl(line, F_SETFL, 0) != 0) {
        refuse(path, strerror(errno));
    }
}

static const uint8_t *map_store(const char *path) {
    store = open_alone(path, O_CREAT | O_DSYNC);
    uint32_t magics[2] = {0};
    const off_t size = lseek(store, 0, SEEK_END);
    (void)!pread(store, &magics[0], 4, 0);
    (void)!pread(store, &magics[1], 4, SH_SECTOR_BYTES);
    if (size > 0 && size != STORE_BYTES && magics[0] != SH_STORE_MAGIC &&
        magics[1] != SH_STORE_MAGIC) {
        refuse(path, "is not a board's store, and is left as it is");
    }
    /* Until its folder is on the disk too, a power cut could take the whole file away. */
    char *name = strdup(path);
    const int folder = name ? open(dirname(name), O_RDONLY) : -1;
    const void *mapped = mmap(NULL, STORE_BYTES, PROT_READ, MAP_SHARED, store, 0);
    if (ftruncate(store, STORE_BYTES) != 0 || fsync(folder) != 0 || mapped == MAP_FAILED) {
        refuse(path, strerror(errno));
    }
    free(name);
    return mapped;
}

int main(int count, char **arguments) {
    static uint8_t trusted_key[SH_KEY_BYTES];
    static uint8_t link_key[SH_LINK_KEY_BYTES];
    static uint8_t bytes[4096];
    static sh_board board;
    static sh_setup setup;
    if (count < 4 || count > 5) {
        refuse("Usage", "safehold-board PORT TRUSTED_KEY STORE [LINK_KEY]");
    }
    read_public_key(arguments[2], trusted_key);
    if (count == 5) {
        read_link_key(arguments[4], link_key);
    }
    open_line(arguments[1]);
    setup = (sh_setup){
        .port = {NULL, send_all, now_ns, feed_watchdog, map_store(arguments[3]),
                 SH_MAX_BUNDLE_BYTES, erase, write_through, NULL, draw},
        .memory = {state, sizeof state, scratch, sizeof scratch},
        .trusted_key = trusted_key,
        .link_key = count == 5 ? link_key : NULL,
    };
    sh_board_start(&board, &setup, SH_RESTART_POWER_ON, 0);
    (void)fprintf(stderr, "Listening on %s.\n", arguments[1]);
    for (ssize_t size = 0; (void)alarm(0), (size = read(line, bytes, sizeof bytes)) > 0;) {
        feed_watchdog(NULL);
        for (ssize_t i = 0; i < size; i++) {
            sh_board_receive(&board, bytes[i]);
        }
    }
    (void)fputs("The port is gone.\n", stderr);
    return 1;
}
