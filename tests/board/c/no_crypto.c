/* For the fuzzers: every hash is zero and every signature good, so inputs get behind the check. */
#include <string.h>

#include "crypto.h"

void sh_sha256(const uint8_t *data, uint32_t size, uint8_t digest[SH_SHA256_BYTES]) {
    if (size > 0) {
        const volatile uint8_t *bytes = data; /* the real one reads them all */
        (void)bytes[0];
        (void)bytes[size - 1];
    }
    memset(digest, 0, SH_SHA256_BYTES);
}

bool sh_signature_valid(const uint8_t signature[SH_SIGNATURE_BYTES],
                        const uint8_t digest[SH_SHA256_BYTES], const uint8_t key[SH_KEY_BYTES]) {
    const volatile uint8_t *bytes = signature;
    (void)bytes[SH_SIGNATURE_BYTES - 1];
    (void)digest;
    (void)key;
    return true;
}

void sh_hmac_sha256(const uint8_t key[SH_KEY_BYTES], sh_octets first, sh_octets second,
                    uint8_t mac[SH_SHA256_BYTES]) {
    (void)key;
    sh_sha256(first.items, first.count, mac);
    sh_sha256(second.items, second.count, mac);
}

bool sh_same_tag(const uint8_t *one, const uint8_t *other) { return memcmp(one, other, 16) == 0; }
