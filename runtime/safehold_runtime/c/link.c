#include "link.h"

#include "crypto.h"
#include "numbers.h"

#define HEADER_BYTES 6u
#define CRC_BYTES 2u
#define TELECOMMAND 0x1000u
#define UNSEGMENTED 0xC000u
#define LONGEST_BLOCK 0xFFu

_Static_assert(3 + SH_REPORT_ROOM + SH_REPORT_ROOM / (LONGEST_BLOCK - 1) <= SH_MAX_FRAME_BYTES,
               "a reply is framed in the deframer");

typedef enum { U8 = 1, U16 = 2, U32 = 4, U64 = 8, SHA256, OCTETS, WORDS, REALS } field_type;

typedef struct {
    uint8_t apid;
    uint8_t type;
    uint8_t offset;
} field;

#define FIELD(apid, type, member) {apid, type, offsetof(sh_message, member)},
static const field fields[] = {SH_EACH_FIELD(FIELD)};
#define FIELD_COUNT (sizeof fields / sizeof *fields)

/* Bytes being read or written. Going past the end does nothing but set `overrun`. */
typedef struct {
    uint8_t *next;
    uint8_t *end;
    bool overrun;
} cursor;

static bool has_room(cursor *at, size_t size) {
    at->overrun = at->overrun || size > (size_t)(at->end - at->next);
    return !at->overrun;
}

/* Between the wire's order and the processor's, either way. */
static void reverse(uint8_t *to, const uint8_t *from, uint32_t size) {
    for (uint32_t i = 0; i < size; i++) {
        to[i] = from[size - 1 - i];
    }
}

static void get(cursor *at, void *number, uint32_t size) {
    if (has_room(at, size)) {
        reverse(number, at->next, size);
        at->next += size;
    }
}

static void put(cursor *at, const void *number, uint32_t size) {
    if (has_room(at, size)) {
        reverse(at->next, number, size);
        at->next += size;
    }
}

static uint32_t get_u16(cursor *at) {
    uint16_t number = 0;
    get(at, &number, sizeof number);
    return number;
}

static void put_u16(cursor *at, uint32_t value) {
    const uint16_t number = (uint16_t)value;
    put(at, &number, sizeof number);
}

/* CRC-16/CCITT, a byte at a time. */
static uint32_t crc(const uint8_t *data, size_t size) {
    uint32_t sum = 0xFFFF;
    for (size_t i = 0; i < size; i++) {
        uint32_t x = (sum >> 8) ^ data[i];
        x ^= x >> 4;
        sum = ((sum << 8) ^ (x << 12) ^ (x << 5) ^ x) & 0xFFFFu;
    }
    return sum;
}

/* In place. Returns the size, which is zero if the frame is malformed. */
static uint32_t cobs_decode(uint8_t *bytes, uint32_t size) {
    uint32_t out = 0;
    for (uint32_t in = 0; in < size;) {
        const uint32_t code = bytes[in++];
        if (code - 1 > size - in) {
            return 0;
        }
        for (uint32_t i = 1; i < code; i++) {
            bytes[out++] = bytes[in++];
        }
        if (code != LONGEST_BLOCK && in < size) {
            bytes[out++] = 0;
        }
    }
    return out;
}

static uint32_t cobs_encode(const uint8_t *packet, uint32_t size, uint8_t *out) {
    uint32_t code_at = 0;
    uint32_t end = 1;
    for (uint32_t i = 0; i < size; i++) {
        const uint8_t byte = packet[i];
        if (byte != 0) {
            out[end++] = byte;
        }
        if (byte == 0 || (end - code_at == LONGEST_BLOCK && i + 1 < size)) {
            out[code_at] = (uint8_t)(end - code_at);
            code_at = end++;
        }
    }
    out[code_at] = (uint8_t)(end - code_at);
    return end;
}

/* The items move down to `*spent`, over bytes already read, so that they are aligned. */
static sh_octets get_list(cursor *at, uint32_t item_bytes, uint8_t **spent) {
    const sh_octets list = {*spent, get_u16(at)};
    const size_t size = (size_t)list.count * item_bytes;
    at->overrun = at->overrun || *spent > at->next;
    if (has_room(at, size)) {
        for (size_t i = 0; i < size; i += item_bytes) {
            uint8_t item[4] = {0};
            get(at, item, item_bytes);
            for (uint32_t j = 0; j < item_bytes; j++) {
                (*spent)[i + j] = item[j];
            }
        }
        *spent += (size + 3) & ~(size_t)3;
    }
    return list;
}

static void get_field(cursor *at, field_type type, void *member, uint8_t **spent) {
    if (type <= U64) {
        get(at, member, type);
    } else if (type == SHA256) {
        for (uint32_t i = 0; i < SH_SHA256_BYTES; i++) {
            get(at, (uint8_t *)member + i, 1);
        }
    } else {
        /* The three kinds of list differ only in what they point to. */
        const sh_octets list = get_list(at, type == OCTETS ? 1 : 4, spent);
        memcpy(member, &list, sizeof list);
    }
}

static void put_field(cursor *at, field_type type, const void *member) {
    if (type <= U64) {
        put(at, member, type);
        return;
    }
    sh_octets list = {member, SH_SHA256_BYTES};
    if (type != SHA256) {
        memcpy(&list, member, sizeof list);
        put_u16(at, list.count);
    }
    for (size_t i = 0; i < list.count; i++) {
        if (type == SHA256 || type == OCTETS) {
            put(at, list.items + i, 1);
        } else {
            const uint32_t word = sh_word_at(list.items + 4 * i);
            const bool is_nan = type == REALS && (word & 0x7FFFFFFFu) > 0x7F800000u;
            const uint32_t sent = is_nan ? SH_NAN_BITS : word;
            put(at, &sent, sizeof sent);
        }
    }
}

static bool is_request(uint32_t identifier) {
#define OR_IS(apid) || identifier == (TELECOMMAND | (apid))
    return false SH_EACH_REQUEST(OR_IS);
}

uint32_t sh_stated_size(const uint8_t *bytes, uint32_t size) {
    return size < HEADER_BYTES ? 0 : ((uint32_t)bytes[4] << 8 | bytes[5]) + HEADER_BYTES + 1;
}

bool sh_decode_request(uint8_t *bytes, uint32_t size, sh_packet *request) {
    if (size < HEADER_BYTES + CRC_BYTES || crc(bytes, size) != 0) {
        return false;
    }
    cursor at = {bytes, bytes + size - CRC_BYTES, false};
    const uint32_t identifier = get_u16(&at);
    const uint32_t sequence = get_u16(&at);
    if (!is_request(identifier) || sequence < UNSEGMENTED ||
        get_u16(&at) != size - HEADER_BYTES - 1) {
        return false;
    }
    request->apid = (uint16_t)(identifier & ~TELECOMMAND);
    request->sequence = (uint16_t)(sequence % SH_SEQUENCES);
    request->crc = (uint16_t)(at.end[0] << 8 | at.end[1]);
    uint8_t *spent = bytes;
    for (const field *one = fields; one != fields + FIELD_COUNT; one++) {
        if (one->apid == request->apid) {
            get_field(&at, one->type, (uint8_t *)&request->message + one->offset, &spent);
        }
    }
    return !at.overrun && at.next == at.end;
}

uint32_t sh_deframe(sh_deframer *deframer, uint8_t byte) {
    const uint32_t size = deframer->size;
    if (byte != 0) {
        if (size < SH_MAX_FRAME_BYTES) {
            deframer->bytes[size] = byte;
        }
        deframer->size = sh_smaller(size, SH_MAX_FRAME_BYTES) + 1; /* one over is too long */
        return 0;
    }
    deframer->size = 0;
    deframer->led = deframer->was_empty;
    deframer->was_empty = size == 0;
    return size <= SH_MAX_FRAME_BYTES ? cobs_decode(deframer->bytes, size) : 0;
}

uint32_t sh_encode_reply(const sh_packet *reply, uint8_t *packet, uint32_t room) {
    cursor body = {packet + HEADER_BYTES, packet + room, false};
    for (const field *one = fields; one != fields + FIELD_COUNT; one++) {
        if (one->apid == reply->apid) {
            put_field(&body, one->type, (const uint8_t *)&reply->message + one->offset);
        }
    }
    const uint32_t size = (uint32_t)(body.next - packet) + CRC_BYTES;
    cursor header = {packet, packet + HEADER_BYTES, false};
    put_u16(&header, reply->apid);
    put_u16(&header, UNSEGMENTED | reply->sequence);
    put_u16(&header, size - HEADER_BYTES - 1);
    put_u16(&body, crc(packet, size - CRC_BYTES));
    return body.overrun ? 0 : size;
}

sh_octets sh_frame(sh_deframer *deframer, const uint8_t *content, uint32_t size) {
    uint8_t *frame = deframer->bytes;
    const uint32_t end = 1 + cobs_encode(content, size, frame + 1);
    frame[0] = frame[end] = 0;
    return deframer->led ? (sh_octets){frame, end + 1} : (sh_octets){frame + 1, end};
}
