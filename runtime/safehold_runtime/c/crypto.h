/* The functions that the core takes from a cryptographic library. crypto_sodium.c has them
 * from libsodium; link another file in its place to use another library. */
#ifndef SH_CRYPTO_H
#define SH_CRYPTO_H

#include "lists.h"

#define SH_SHA256_BYTES 32u
#define SH_KEY_BYTES 32u
#define SH_SIGNATURE_BYTES 64u

void sh_sha256(const uint8_t *data, uint32_t size, uint8_t digest[SH_SHA256_BYTES]);

/* Plain Ed25519, with the digest as the message. */
bool sh_signature_valid(const uint8_t signature[SH_SIGNATURE_BYTES],
                        const uint8_t digest[SH_SHA256_BYTES], const uint8_t key[SH_KEY_BYTES]);

/* Only `board.h` needs these two. The MAC is of both parts, one after the other. */
void sh_hmac_sha256(const uint8_t key[SH_KEY_BYTES], sh_octets first, sh_octets second,
                    uint8_t mac[SH_SHA256_BYTES]);

/* Compares 16 bytes, in a time that does not depend on them. */
bool sh_same_tag(const uint8_t *one, const uint8_t *other);

#endif
