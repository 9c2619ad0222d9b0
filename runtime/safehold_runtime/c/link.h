/* The board's end of the link: requests in, replies out. The twin of link.py. */
#ifndef SH_LINK_H
#define SH_LINK_H

#include "definitions.h"

#define SH_MAX_REPLY_BYTES 416u /* the largest Report, in its frame */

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

typedef struct {
    uint32_t size;
    uint8_t bytes[SH_MAX_REPLY_BYTES];
} sh_frame;

/* True if this byte ends a whole request, whose lists lie in the deframer until the next byte. */
bool sh_deframe(sh_deframer *deframer, uint8_t byte, sh_packet *request);

/* The frame is empty if the reply does not fit. */
void sh_frame_reply(const sh_packet *reply, sh_frame *frame);

/* Counts wrap, so "later" means less than half a turn ahead. */
static inline bool sh_follows(uint32_t sequence, uint32_t last) {
    const uint32_t ahead = (sequence - last) % SH_SEQUENCES;
    return ahead > 0 && ahead < SH_SEQUENCES / 2;
}

#endif
