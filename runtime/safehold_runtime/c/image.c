#include "image.h"

#include "numbers.h"

#define HEADER_BYTES 32u
#define PAYLOAD_SIZE_AT 12u
#define FLAGS_AT 16u

/* MCUboot's magic, no load address, and the sizes of the header and the protected area. */
static const uint8_t header_start[] = {0x3D, 0xB8, 0xF3, 0x96, 0, 0, 0, 0, HEADER_BYTES, 0, 12, 0};

/* All that follows the payload. */
typedef struct {
    uint8_t counter_tags[8];
    uint8_t counter[4];
    uint8_t digest_tags[8]; /* from here on, nothing is signed */
    uint8_t digest[SH_SHA256_BYTES];
    uint8_t key_tags[16];
    uint8_t key[SH_KEY_BYTES];
    uint8_t signature_tags[4];
    uint8_t signature[SH_SIGNATURE_BYTES];
} trailer;

_Static_assert(HEADER_BYTES + sizeof(trailer) == SH_ENVELOPE_BYTES, "the envelope's size");

static const uint8_t counter_tags[] = {0x08, 0x69, 12, 0, 0x50, 0, 4, 0};
static const uint8_t digest_tags[] = {0x07, 0x69, 156, 0, 0x10, 0, 32, 0};
static const uint8_t digest_only_tags[] = {0x07, 0x69, 40, 0, 0x10, 0, 32, 0};
static const uint8_t key_tags[] = {0x02, 0,    44,   0,    0x30, 0x2A, 0x30, 0x05,
                                   0x06, 0x03, 0x2B, 0x65, 0x70, 0x03, 0x21, 0x00};
static const uint8_t signature_tags[] = {0x24, 0, 64, 0};

#define MATCHES(bytes, expected) (memcmp(bytes, expected, sizeof(expected)) == 0)

bool sh_has_sha256(sh_octets bytes, const uint8_t sha256[SH_SHA256_BYTES]) {
    uint8_t digest[SH_SHA256_BYTES];
    sh_sha256(bytes.items, bytes.count, digest);
    return MATCHES(sha256, digest);
}

uint32_t sh_claimed_size(const uint8_t *header, uint32_t room) {
    const uint64_t size = (uint64_t)sh_word_at(header + PAYLOAD_SIZE_AT) + SH_ENVELOPE_BYTES;
    return size <= room ? (uint32_t)size : 0;
}

sh_refusal sh_verify_image(sh_octets bundle, const uint8_t trusted_key[SH_KEY_BYTES],
                           sh_image *image) {
    const uint8_t *data = bundle.items;
    if (bundle.count > SH_MAX_BUNDLE_BYTES) {
        return SH_REFUSAL_TOO_LARGE;
    }
    if (bundle.count < HEADER_BYTES || !MATCHES(data, header_start) ||
        sh_word_at(data + FLAGS_AT)) {
        return SH_REFUSAL_NOT_AN_IMAGE;
    }
    const uint32_t payload_size = sh_word_at(data + PAYLOAD_SIZE_AT);
    const uint64_t signed_end =
        (uint64_t)payload_size + HEADER_BYTES + offsetof(trailer, digest_tags);
    if (signed_end + sizeof digest_only_tags <= bundle.count &&
        MATCHES(data + signed_end, digest_only_tags)) {
        return SH_REFUSAL_UNSIGNED;
    }
    if (sh_claimed_size(data, bundle.count) != bundle.count) {
        return SH_REFUSAL_WRONG_LENGTH;
    }
    const trailer *end = (const void *)(data + HEADER_BYTES + payload_size);
    if (!MATCHES(end->counter_tags, counter_tags) || !MATCHES(end->digest_tags, digest_tags) ||
        !MATCHES(end->key_tags, key_tags) || !MATCHES(end->signature_tags, signature_tags) ||
        !sh_has_sha256((sh_octets){data, (uint32_t)signed_end}, end->digest)) {
        return SH_REFUSAL_ALTERED;
    }
    if (!MATCHES(trusted_key, end->key)) {
        return SH_REFUSAL_UNTRUSTED_KEY;
    }
    if (!sh_signature_valid(end->signature, end->digest, trusted_key)) {
        return SH_REFUSAL_BAD_SIGNATURE;
    }
    *image = (sh_image){{data + HEADER_BYTES, payload_size}, sh_word_at(end->counter)};
    return SH_ACCEPTED;
}
