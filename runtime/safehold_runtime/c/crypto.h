/* The two functions that the core takes from a cryptographic library. crypto_sodium.c has them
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

#endif
