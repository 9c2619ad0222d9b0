/* The board's end of an authenticated link. The twin of `Gate` in authentication.py. */
#ifndef SH_GATE_H
#define SH_GATE_H

#include "definitions.h"

#define SH_TRAILER_BYTES (8u + SH_TAG_BYTES) /* after a request: its number and its tag */

typedef struct {
    sh_challenge next; /* the session, and the highest number accepted in it */
    bool has_session;
    bool has_tag;
    uint8_t tag[SH_TAG_BYTES]; /* of the request in hand */
} sh_gate;

/* Whether this request, with its trailer, is genuine and fresh. Its number is then spent. */
bool sh_pass_gate(sh_gate *gate, const uint8_t *key, sh_octets content);

/* Puts the tag after a reply, if its request had one. Returns the size of both. */
uint32_t sh_tag_reply(const sh_gate *gate, const uint8_t *key, uint8_t *reply, uint32_t size);

#endif
