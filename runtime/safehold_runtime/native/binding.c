/* What core.py calls: the C core's step, from a Tick's packet to its Report's. */
#include "image.h"
#include "link.h"
#include "numbers.h"
#include "safehold.h"
#include "scrub.h"

#define EXPORTED __attribute__((visibility("default")))
#define IMAGE_HEADER_BYTES 32u
#define PAYLOAD_SIZE_AT 12u
#define COUNTER_TAGS_BYTES 8u

/* The part that Python reads. core.py's `_Shared` has the same fields. */
typedef struct {
    uint8_t *latches;
    uint32_t sent;
    uint32_t event_count;
    bool armed;
    sh_kept kept;
    uint8_t reply[SH_MAX_FRAME_BYTES];
} shared;

typedef struct {
    shared shared;
    sh_flight flight;
    sh_period now;
    uint16_t sequence;
    _Alignas(4) uint8_t request[SH_MAX_FRAME_BYTES];
} binding;

/* In place of a Report's size. */
enum { UPSET = 0, STORE_FIRST = -1 };

/* Stands in for image.c, so that no cryptography is linked. The board gives only an image that
 * image.py has verified. */
sh_refusal sh_verify_image(sh_octets bundle, const uint8_t trusted_key[SH_KEY_BYTES],
                           sh_image *image) {
    (void)trusted_key;
    const sh_octets payload = {bundle.items + IMAGE_HEADER_BYTES,
                               sh_word_at(bundle.items + PAYLOAD_SIZE_AT)};
    *image = (sh_image){payload, sh_word_at(payload.items + payload.count + COUNTER_TAGS_BYTES)};
    return SH_ACCEPTED;
}

EXPORTED uint32_t binding_size(void) { return sizeof(binding); }

/* `self` is all zeros, but for the bars in `shared.kept`. */
EXPORTED sh_refusal binding_start(binding *self, const uint8_t *bundle, uint32_t size, void *state,
                                  uint32_t state_size, void *scratch, uint32_t scratch_size,
                                  uint8_t cause) {
    const sh_memory memory = {state, state_size, scratch, scratch_size};
    const sh_refusal refusal = sh_load(&self->flight, &memory, (sh_octets){bundle, size}, NULL, 0);
    sh_restore(&self->flight, &self->shared.kept);
    self->flight.cause = cause;
    self->shared.kept = *sh_bars(&self->flight);
    self->shared.latches = self->flight.loaded.latches;
    return refusal;
}

/* Ends a step that gave STORE_FIRST. Unless its bars were stored, it lifts none. */
EXPORTED int32_t binding_end_step(binding *self, bool stored) {
    sh_flight *flight = &self->flight;
    shared *out = &self->shared;
    if (!stored) {
        sh_decide_modes(flight, &self->now, false);
        out->kept = self->now.modes.kept;
    }
    sh_packet reply = {.apid = SH_APID_REPORT, .sequence = self->sequence};
    sh_end_step(flight, &self->now, &reply.message.report);
    out->sent = flight->modes.sent;
    out->event_count = reply.message.report.events.count;
    out->armed = flight->armed;
    return (int32_t)sh_encode_reply(&reply, out->reply, sizeof out->reply);
}

/* The size of `shared.reply`, or UPSET, or STORE_FIRST with the new bars in `shared.kept`. */
EXPORTED int32_t binding_step(binding *self, const uint8_t *packet, uint32_t size, bool late) {
    sh_flight *flight = &self->flight;
    sh_packet request;
    if (size > sizeof self->request) {
        return UPSET;
    }
    memcpy(self->request, packet, size); /* decoding writes over it */
    if (late) {
        sh_missed_deadline(flight);
    }
    if (!sh_decode_request(self->request, size, &request) || request.apid != SH_APID_TICK ||
        !sh_begin_step(flight, &request.message.tick, &self->now)) {
        return UPSET;
    }
    self->sequence = request.sequence;
    if (memcmp(&self->now.modes.kept, sh_bars(flight), sizeof(sh_kept)) == 0) {
        return binding_end_step(self, true);
    }
    self->shared.kept = self->now.modes.kept;
    return STORE_FIRST;
}

EXPORTED void binding_drop_postponed(binding *self) { sh_drop_postponed(&self->flight); }
