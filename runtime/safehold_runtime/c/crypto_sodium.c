#include <sodium/crypto_auth_hmacsha256.h>
#include <sodium/crypto_hash_sha256.h>
#include <sodium/crypto_sign_ed25519.h>
#include <sodium/crypto_verify_16.h>

#include "crypto.h"

/* None needs `sodium_init`: each has one implementation, and draws nothing at random. */

void sh_sha256(const uint8_t *data, uint32_t size, uint8_t digest[SH_SHA256_BYTES]) {
    (void)crypto_hash_sha256(digest, data, size);
}

bool sh_signature_valid(const uint8_t signature[SH_SIGNATURE_BYTES],
                        const uint8_t digest[SH_SHA256_BYTES], const uint8_t key[SH_KEY_BYTES]) {
    return crypto_sign_ed25519_verify_detached(signature, digest, SH_SHA256_BYTES, key) == 0;
}

void sh_hmac_sha256(const uint8_t key[SH_KEY_BYTES], sh_octets first, sh_octets second,
                    uint8_t mac[SH_SHA256_BYTES]) {
    crypto_auth_hmacsha256_state state;
    (void)crypto_auth_hmacsha256_init(&state, key, SH_KEY_BYTES);
    (void)crypto_auth_hmacsha256_update(&state, first.items, first.count);
    (void)crypto_auth_hmacsha256_update(&state, second.items, second.count);
    (void)crypto_auth_hmacsha256_final(&state, mac);
}

bool sh_same_tag(const uint8_t *one, const uint8_t *other) {
    return crypto_verify_16(one, other) == 0;
}
