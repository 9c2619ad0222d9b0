/* The port for Linux. */
#ifndef HOST_H
#define HOST_H

#include "board.h"

/* Says what is wrong with a file, and exits with the code for bad input. */
_Noreturn void refuse(const char *path, const char *problem);

/* The files that `safehold keygen` writes. */
void read_public_key(const char *path, uint8_t key[SH_KEY_BYTES]);
void read_link_key(const char *path, uint8_t key[SH_LINK_KEY_BYTES]);

#endif
