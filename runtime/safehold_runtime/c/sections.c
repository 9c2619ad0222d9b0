#include "sections.h"

#include "numbers.h"

#define HEADER_BYTES 16u
#define ENTRY_BYTES 12u

sh_reader sh_open_payload(const uint8_t *payload, uint32_t size, void *scratch,
                          uint32_t scratch_size) {
    sh_reader reader = {
        .payload = payload, .size = size, .scratch = scratch, .scratch_size = scratch_size};
    sh_require(&reader, size <= SH_MAX_BUNDLE_BYTES - SH_ENVELOPE_BYTES, SH_REFUSAL_TOO_LARGE);
    if (!sh_require(&reader, size >= HEADER_BYTES, SH_REFUSAL_WRONG_LENGTH)) {
        return reader;
    }
    const bool known = memcmp(payload, "SHLD", 4) == 0 && sh_word_at(payload + 4) == SH_FORMAT;
    sh_require(&reader, known, SH_REFUSAL_UNKNOWN_FORMAT);
    sh_require(&reader, sh_word_at(payload + 8) == size, SH_REFUSAL_WRONG_LENGTH);
    const uint32_t count = sh_word_at(payload + 12);
    if (sh_require(&reader, count <= (size - HEADER_BYTES) / ENTRY_BYTES, SH_REFUSAL_BAD_SECTION)) {
        reader.entry = HEADER_BYTES;
        reader.offset = reader.table_end = HEADER_BYTES + ENTRY_BYTES * count;
    }
    return reader;
}

bool sh_require_scratch(sh_reader *reader, uint32_t size) {
    reader->scratch_needed = sh_larger(reader->scratch_needed, size);
    return sh_require(reader, size <= reader->scratch_size, SH_REFUSAL_DOES_NOT_FIT);
}

/* The count of the result is in items. */
static sh_octets take(sh_reader *reader, sh_kind kind, uint32_t item_bytes, uint32_t count) {
    const sh_octets nothing = {reader->payload, 0};
    if (!sh_require(reader, reader->entry < reader->table_end, SH_REFUSAL_BAD_SECTION)) {
        return nothing;
    }
    const uint8_t *entry = reader->payload + reader->entry;
    const uint8_t *data = sh_position(reader);
    const uint32_t size = sh_word_at(entry + 8);
    const uint32_t room = (reader->size - reader->offset) & ~3u;
    const bool placed = sh_word_at(entry) == kind && sh_word_at(entry + 4) == reader->offset;
    if (!sh_require(reader, placed && size <= room, SH_REFUSAL_BAD_SECTION)) {
        return nothing;
    }
    const uint32_t padded = (size + 3u) & ~3u;
    for (uint32_t at = size; at < padded; at++) {
        sh_require(reader, data[at] == 0, SH_REFUSAL_BAD_SECTION);
    }
    const uint32_t items = size / item_bytes;
    const bool sized = size % item_bytes == 0 && (count == SH_ANY_COUNT || count == items);
    if (!sh_require(reader, sized, SH_REFUSAL_BAD_SECTION)) {
        return nothing;
    }
    reader->entry += ENTRY_BYTES;
    reader->offset += padded;
    return (sh_octets){data, items};
}

sh_words sh_take_words(sh_reader *reader, uint32_t count) {
    const sh_octets section = take(reader, SH_KIND_WORDS, 4, count);
    return (sh_words){(const void *)section.items, section.count};
}

sh_reals sh_take_any_floats(sh_reader *reader, uint32_t count) {
    const sh_octets section = take(reader, SH_KIND_FLOATS, 4, count);
    return (sh_reals){(const void *)section.items, section.count};
}

sh_reals sh_take_floats(sh_reader *reader, uint32_t count) {
    const sh_reals values = sh_take_any_floats(reader, count);
    sh_require(reader, sh_all_finite(values.items, values.count), SH_REFUSAL_BAD_VALUE);
    return values;
}

sh_octets sh_take_bytes(sh_reader *reader, uint32_t count) {
    return take(reader, SH_KIND_BYTES, 1, count);
}

/* The length of the UTF-8 character here, or zero if there is none. The text ends in a zero. */
static uint32_t character_bytes(const uint8_t *text) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0x80) {
        return 1;
    }
    if (text[0] < 0xC0 || text[0] > 0xF7) {
        return 0;
    }
    const uint32_t length = 2u + (text[0] >= 0xE0) + (text[0] >= 0xF0);
    uint32_t point = text[0] & (0x7Fu >> length);
    for (uint32_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0u) != 0x80u) {
            return 0;
        }
        point = point << 6 | (text[i] & 0x3Fu);
    }
    const bool surrogate = point >= 0xD800 && point <= 0xDFFF;
    return point >= least[length] && point <= 0x10FFFF && !surrogate ? length : 0;
}

sh_texts sh_take_texts(sh_reader *reader, uint32_t count) {
    const sh_octets bytes = take(reader, SH_KIND_TEXTS, 1, SH_ANY_COUNT);
    sh_require(reader, !bytes.count || !bytes.items[bytes.count - 1], SH_REFUSAL_BAD_SECTION);
    uint32_t found = 0;
    uint32_t start = 0;
    uint32_t longest = 0;
    for (uint32_t at = 0; at < bytes.count && sh_ok(reader);) {
        const uint32_t length = character_bytes(bytes.items + at);
        sh_require(reader, length > 0, SH_REFUSAL_BAD_SECTION);
        if (bytes.items[at] == 0) {
            found++;
            longest = sh_larger(longest, at - start);
            start = at + 1;
        }
        at += length;
    }
    sh_require(reader, count == SH_ANY_COUNT || count == found, SH_REFUSAL_BAD_SECTION);
    sh_require(reader, longest <= SH_MAX_TEXT_BYTES, SH_REFUSAL_TOO_LARGE);
    return (sh_texts){(const char *)bytes.items, sh_ok(reader) ? found : 0};
}

void sh_finish_payload(sh_reader *reader) {
    const bool done = reader->entry == reader->table_end && reader->offset == reader->size;
    sh_require(reader, done, SH_REFUSAL_BAD_SECTION);
}

static uint32_t text_bytes(const char *text) {
    uint32_t length = 0;
    while (length < SH_MAX_TEXT_BYTES && text[length] != 0) {
        length++;
    }
    return length;
}

bool sh_same_text(const char *one, const char *other) {
    const uint32_t length = text_bytes(one);
    return length == text_bytes(other) && memcmp(one, other, length) == 0;
}

const char *sh_next_text(const char *text) { return text + text_bytes(text) + 1; }
