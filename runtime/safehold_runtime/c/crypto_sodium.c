#include <sodium/crypto_hash_sha256.h>
#include <sodium/crypto_sign_ed25519.h>

#include "crypto.h"

/* Neither function needs `sodium_init`: each has one implementation, and draws nothing at random.
 */

void sh_sha256(const uint8_t *data, uint32_t size, uint8_t digest[SH_SHA256_BYTES]) {
    (void)crypto_hash_sha256(digest, data, size);
}

bool sh_signature_valid(const uint8_t signature[SH_SIGNATURE_BYTES],
                        const uint8_t digest[SH_SHA256_BYTES], const uint8_t key[SH_KEY_BYTES]) {
    return crypto_sign_ed25519_verify_detached(signature, digest, SH_SHA256_BYTES, key) == 0;
}
