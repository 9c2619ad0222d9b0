#include "gate.h"

#include "crypto.h"
#include "numbers.h"

bool sh_pass_gate(sh_gate *gate, const uint8_t *key, sh_octets content) {
    const sh_octets numbered = {content.items, content.count - SH_TAG_BYTES};
    const uint8_t *tag = numbered.items + numbered.count;
    uint8_t heading[9] = {'Q'};
    uint64_t number = 0;
    for (uint32_t i = 0; i < 8; i++) {
        heading[1 + i] = (uint8_t)(gate->next.session >> (56 - 8 * i));
        number = number << 8 | (tag - 8)[i];
    }
    uint8_t mac[SH_SHA256_BYTES];
    sh_hmac_sha256(key, (sh_octets){heading, sizeof heading}, numbered, mac);
    memcpy(gate->tag, tag, SH_TAG_BYTES);
    gate->has_tag = true;
    const bool passes = sh_same_tag(mac, tag) && gate->has_session && number > gate->next.number;
    if (passes) {
        gate->next.number = number;
    }
    return passes;
}

uint32_t sh_tag_reply(const sh_gate *gate, const uint8_t *key, uint8_t *reply, uint32_t size) {
    if (!gate->has_tag) {
        return size;
    }
    uint8_t heading[1 + SH_TAG_BYTES] = {'A'};
    uint8_t mac[SH_SHA256_BYTES];
    memcpy(heading + 1, gate->tag, SH_TAG_BYTES);
    sh_hmac_sha256(key, (sh_octets){heading, sizeof heading}, (sh_octets){reply, size}, mac);
    memcpy(reply + size, mac, SH_TAG_BYTES);
    return size + SH_TAG_BYTES;
}
