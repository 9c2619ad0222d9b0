/* The signed envelope of a bundle. The twin of image.py. */
#ifndef SH_IMAGE_H
#define SH_IMAGE_H

#include "crypto.h"
#include "definitions.h"

typedef struct {
    sh_octets payload;
    uint32_t counter;
} sh_image;

sh_refusal sh_verify_image(sh_octets bundle, const uint8_t trusted_key[SH_KEY_BYTES],
                           sh_image *image);

/* The size that the header here claims for its bundle, if that is at most `room`; else zero. */
uint32_t sh_claimed_size(const uint8_t *header, uint32_t room);

bool sh_has_sha256(sh_octets bytes, const uint8_t sha256[SH_SHA256_BYTES]);

#endif
