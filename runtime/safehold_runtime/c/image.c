#include "image.h"

#include "numbers.h"

#define HEADER_BYTES 32u
#define PAYLOAD_SIZE_AT 12u
#define FLAGS_AT 16u

/* MCUboot's magic, no load address, and the sizes of the header and the protected area. */
static const uint8_t header_start[] = {0x3D, 0xB8, 0xF3, 0x96, 0, 0, 0, 0, HEADER_BYTES, 0, 12, 0};

/* All that follows the payload is these two, with the tags of a key or of its hash between them. */
typedef struct {
    uint8_t counter_tags[8];
    uint8_t counter[4];
    uint8_t digest_tags[8]; /* from here on, nothing is signed */
    uint8_t digest[SH_SHA256_BYTES];
} after_payload;

typedef struct {
    uint8_t key[SH_KEY_BYTES]; /* or its hash */
    uint8_t signature_tags[4];
    uint8_t signature[SH_SIGNATURE_BYTES];
} ending;

static const uint8_t counter_tags[] = {0x08, 0x69, 12, 0, 0x50, 0, 4, 0};
static const uint8_t digest_tags[] = {0x07, 0x69, 156, 0, 0x10, 0, 32, 0};
static const uint8_t digest_before_hash_tags[] = {0x07, 0x69, 144, 0, 0x10, 0, 32, 0};
static const uint8_t digest_only_tags[] = {0x07, 0x69, 40, 0, 0x10, 0, 32, 0};
static const uint8_t key_hash_tags[] = {0x01, 0, 32, 0};
/* These end with the start of the key's DER form. */
static const uint8_t key_tags[] = {0x02, 0,    44,   0,    0x30, 0x2A, 0x30, 0x05,
                                   0x06, 0x03, 0x2B, 0x65, 0x70, 0x03, 0x21, 0x00};
static const uint8_t signature_tags[] = {0x24, 0, 64, 0};

#define DER_BYTES (sizeof key_tags - sizeof key_hash_tags)
#define MATCHES(bytes, expected) (memcmp(bytes, expected, sizeof(expected)) == 0)

_Static_assert(HEADER_BYTES + sizeof(after_payload) + sizeof key_tags + sizeof(ending) ==
                   SH_ENVELOPE_BYTES,
               "the envelope's size");

bool sh_has_sha256(sh_octets bytes, const uint8_t sha256[SH_SHA256_BYTES]) {
    uint8_t digest[SH_SHA256_BYTES];
    sh_sha256(bytes.items, bytes.count, digest);
    return MATCHES(sha256, digest);
}

static uint64_t signed_size(const uint8_t *header) {
    return (uint64_t)sh_word_at(header + PAYLOAD_SIZE_AT) + HEADER_BYTES +
           offsetof(after_payload, digest_tags);
}

static bool is_tagged(const uint8_t *header, uint32_t room, const uint8_t tags[8]) {
    return signed_size(header) + 8 <= room && memcmp(header + signed_size(header), tags, 8) == 0;
}

uint32_t sh_claimed_size(const uint8_t *header, uint32_t room) {
    const uint64_t size = (uint64_t)sh_word_at(header + PAYLOAD_SIZE_AT) + SH_ENVELOPE_BYTES -
                          (is_tagged(header, room, digest_before_hash_tags) ? DER_BYTES : 0);
    return size <= room && MATCHES(header, header_start) ? (uint32_t)size : 0;
}

static bool is_hash_of(const uint8_t *hash, const uint8_t key[SH_KEY_BYTES]) {
    uint8_t der[DER_BYTES + SH_KEY_BYTES];
    memcpy(der, key_tags + sizeof key_hash_tags, DER_BYTES);
    memcpy(der + DER_BYTES, key, SH_KEY_BYTES);
    return sh_has_sha256((sh_octets){der, sizeof der}, hash);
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
    if (is_tagged(data, bundle.count, digest_only_tags)) {
        return SH_REFUSAL_UNSIGNED;
    }
    if (sh_claimed_size(data, bundle.count) != bundle.count) {
        return SH_REFUSAL_WRONG_LENGTH;
    }
    const sh_octets payload = {data + HEADER_BYTES, sh_word_at(data + PAYLOAD_SIZE_AT)};
    const after_payload *after = (const void *)(payload.items + payload.count);
    const ending *end = (const void *)(data + bundle.count - sizeof(ending));
    const bool hashed = MATCHES(after->digest_tags, digest_before_hash_tags);
    const bool has_key_tags =
        hashed ? MATCHES(after + 1, key_hash_tags)
               : MATCHES(after->digest_tags, digest_tags) && MATCHES(after + 1, key_tags);
    if (!MATCHES(after->counter_tags, counter_tags) || !has_key_tags ||
        !MATCHES(end->signature_tags, signature_tags) ||
        !sh_has_sha256((sh_octets){data, (uint32_t)signed_size(data)}, after->digest)) {
        return SH_REFUSAL_ALTERED;
    }
    if (!(hashed ? is_hash_of(end->key, trusted_key) : MATCHES(trusted_key, end->key))) {
        return SH_REFUSAL_UNTRUSTED_KEY;
    }
    if (!sh_signature_valid(end->signature, after->digest, trusted_key)) {
        return SH_REFUSAL_BAD_SIGNATURE;
    }
    *image = (sh_image){payload, sh_word_at(after->counter)};
    return SH_ACCEPTED;
}
