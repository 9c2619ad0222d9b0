/* The board's end of the link: requests in, replies out. The twin of link.py. */
#ifndef SH_LINK_H
#define SH_LINK_H

#include "definitions.h"

/* Room to frame a Status, and the largest Report. */
#define SH_STATUS_ROOM 160u
#define SH_REPORT_ROOM 2496u

typedef struct {
    uint16_t apid;
    uint16_t sequence;
    sh_message message;
} sh_packet;

/* All zeros at first. */
typedef struct {
    uint32_t size;
    _Alignas(4) uint8_t bytes[SH_MAX_FRAME_BYTES];
} sh_deframer;

/* True if this byte ends a whole request, whose lists lie in the deframer until the next byte. */
bool sh_deframe(sh_deframer *deframer, uint8_t byte, sh_packet *request);

/* Returns the frame's size, which is zero if the reply does not fit. */
uint32_t sh_frame_reply(const sh_packet *reply, uint8_t *frame, uint32_t room);

/* Counts wrap, so "later" means less than half a turn ahead. */
static inline bool sh_follows(uint32_t sequence, uint32_t last) {
    const uint32_t ahead = (sequence - last) % SH_SEQUENCES;
    return ahead > 0 && ahead < SH_SEQUENCES / 2;
}

#endif
