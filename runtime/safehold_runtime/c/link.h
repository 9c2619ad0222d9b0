/* The board's end of the link: requests in, replies out. The twin of link.py. */
#ifndef SH_LINK_H
#define SH_LINK_H

#include "definitions.h"

/* Room for a Status, and for the largest Report, each with a tag. */
#define SH_STATUS_ROOM 160u
#define SH_REPORT_ROOM 2496u

typedef struct {
    uint16_t apid;
    uint16_t sequence;
    uint16_t crc; /* of a request */
    sh_message message;
} sh_packet;

/* All zeros at first. */
typedef struct {
    uint32_t size;
    bool was_empty; /* the last frame */
    bool led;       /* it had a leading zero of its own, and so will the reply */
    _Alignas(4) uint8_t bytes[SH_MAX_FRAME_BYTES];
} sh_deframer;

/* If this byte ends a frame, the size of its content, which lies in `bytes` until the next. */
uint32_t sh_deframe(sh_deframer *deframer, uint8_t byte);

/* Whether these bytes are one whole request, whose lists then lie over them. */
bool sh_decode_request(uint8_t *bytes, uint32_t size, sh_packet *request);

/* The size that a packet's header states, or zero if there is no whole header. */
uint32_t sh_stated_size(const uint8_t *bytes, uint32_t size);

/* Returns the packet's size, which is zero if it does not fit. */
uint32_t sh_encode_reply(const sh_packet *reply, uint8_t *packet, uint32_t room);

/* Frames at most SH_REPORT_ROOM bytes, in the deframer, over the request that they answer. */
sh_octets sh_frame(sh_deframer *deframer, const uint8_t *content, uint32_t size);

#endif
