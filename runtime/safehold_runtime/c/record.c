#include "record.h"

#include "image.h"
#include "numbers.h"
#include "sectors.h"

#define HASHED_BYTES ((uint32_t)offsetof(sh_record, own_sha256))
#define ENTRY_BYTES 336u
_Static_assert(ENTRY_BYTES >= sizeof(sh_record) && ENTRY_BYTES % SH_CHUNK_ALIGNMENT == 0, "");

static const sh_record empty = {.magic = SH_STORE_MAGIC, .format = SH_STORE_FORMAT};

static uint32_t sector_start(const sh_port *port, uint32_t copy) {
    return copy ? sh_sector_end(port, 0) : 0;
}

static uint32_t capacity(const sh_port *port) {
    const uint32_t second = sector_start(port, 1);
    return sh_smaller(second, sh_sector_end(port, second) - second) / ENTRY_BYTES;
}

static const uint8_t *last_entry(const sh_copies *copies, uint32_t copy) {
    const uint32_t before = (sh_larger(copies->used[copy], 1) - 1) * ENTRY_BYTES;
    return copies->port->flash + sector_start(copies->port, copy) + before;
}

sh_copies sh_find_copies(const sh_port *port) {
    sh_copies copies = {port, {0, 0}};
    for (uint32_t copy = 0; copy <= 1 && sh_erases_slowly(port); copy++) {
        copies.used[copy] =
            sh_units_used(port, sector_start(port, copy), ENTRY_BYTES, capacity(port));
    }
    return copies;
}

static bool read_copy(const sh_copies *copies, uint32_t copy, sh_record *record) {
    const uint8_t *entry = last_entry(copies, copy);
    const uint32_t format = sh_word_at(entry + offsetof(sh_record, format));
    const uint32_t size =
        format == 1 ? offsetof(sh_record, kept) : HASHED_BYTES; /* 1 has no bars */
    *record = empty;
    memcpy(record, entry, size);
    record->format = SH_STORE_FORMAT;
    return record->magic == SH_STORE_MAGIC && (format == 1 || format == SH_STORE_FORMAT) &&
           record->slot <= 1 && record->staged_saved <= record->staged_size &&
           sh_larger(record->confirmed_size, record->staged_size) <= copies->port->slot_size &&
           sh_has_sha256((sh_octets){entry, size}, entry + size);
}

static bool is_blank(const uint8_t *entry) {
    return memcmp(entry, entry + 1, sizeof(sh_record) - 1) == 0;
}

sh_record_state sh_read_record(const sh_copies *copies, sh_record *record, uint32_t *source) {
    sh_record second;
    const bool has_first = read_copy(copies, 0, record);
    const bool has_second = read_copy(copies, 1, &second);
    /* The first copy decides, unless a change could be written only to the second. */
    *source = !has_first || (has_second && record->serial < second.serial);
    if (has_first || has_second) {
        *record = *source ? second : *record;
        return SH_RECORD_WHOLE;
    }
    *record = empty;
    const bool blank = is_blank(last_entry(copies, 0)) || is_blank(last_entry(copies, 1));
    return blank ? SH_RECORD_ABSENT : SH_RECORD_DAMAGED;
}

static bool put(sh_copies *copies, uint32_t copy, const uint8_t *bytes) {
    const sh_port *port = copies->port;
    const uint32_t start = sector_start(port, copy);
    if (memcmp(last_entry(copies, copy), bytes, sizeof(sh_record)) == 0) {
        return true;
    }
    if (!sh_erases_slowly(port)) {
        return port->erase(port->context, start) &&
               sh_program(port, start, bytes, sizeof(sh_record));
    }
    if (copies->used[copy] == capacity(port)) {
        return false;
    }
    const uint32_t at = start + copies->used[copy] * ENTRY_BYTES;
    const bool written = sh_program(port, at, bytes, sizeof(sh_record));
    copies->used[copy] += sh_units_used(port, at, ENTRY_BYTES, 1);
    return written;
}

bool sh_put_record(sh_copies *copies, uint32_t copy, sh_record record) {
    sh_sha256((const uint8_t *)&record, HASHED_BYTES, record.own_sha256);
    return put(copies, copy, (const uint8_t *)&record);
}

bool sh_change_record(sh_copies *copies, const sh_record *before, const sh_record *record) {
    const uint8_t *first = last_entry(copies, 0);
    /* The second copy is what a cut in the writing of the first falls back to. Two copies that are
     * alike need no hash to vouch for them, which would take a good part of a period. */
    const bool backed_up = memcmp(first, last_entry(copies, 1), sizeof *record) == 0 &&
                           memcmp(first, before, HASHED_BYTES) == 0;
    if (!(backed_up || sh_put_record(copies, 1, *before)) || !sh_put_record(copies, 0, *record)) {
        return false;
    }
    (void)put(copies, 1, last_entry(copies, 0)); /* the first decides: the change is made */
    return true;
}

static bool differ(const void *one, const void *other, size_t from, size_t to) {
    return memcmp((const uint8_t *)one + from, (const uint8_t *)other + from, to - from) != 0;
}

bool sh_may_spend_entry(const sh_copies *copies, const sh_record *record) {
    if (!sh_copies_fuller_than(copies, 2)) {
        return true;
    }
    sh_record newest;
    const sh_record *stored = &newest;
    uint32_t source = 0;
    (void)sh_read_record(copies, &newest, &source);
    const bool of_bars = /* one that no command lifts shows only in the count */
        differ(&stored->kept, &record->kept, 0, offsetof(sh_kept, logic)) ||
        differ(&stored->kept, &record->kept, offsetof(sh_kept, bars), offsetof(sh_kept, latches));
    const bool of_bundles =
        differ(stored, record, 0, offsetof(sh_record, serial)) ||
        differ(stored, record, offsetof(sh_record, confirmed_sha256), offsetof(sh_record, kept)) ||
        stored->on_loan != record->on_loan;
    return (of_bars && record->kept.count >= stored->kept.count) ||
           ((of_bars || of_bundles) && !sh_copies_fuller_than(copies, 3));
}

bool sh_copies_fuller_than(const sh_copies *copies, uint32_t quarters) {
    return 4 * sh_larger(copies->used[0], copies->used[1]) > quarters * capacity(copies->port);
}

bool sh_renew_copies(sh_copies *copies, const sh_record *record) {
    const sh_port *port = copies->port;
    sh_record stored;
    uint32_t source = 0;
    (void)sh_read_record(copies, &stored, &source);
    bool renewed = true;
    for (uint32_t turn = 1; renewed && turn <= 2; turn++) { /* last, the one that decides */
        const uint32_t copy = (source + turn) % 2;
        copies->used[copy] = 0; /* even if a bit is stuck further on */
        renewed =
            sh_erase(port, sector_start(port, copy), 1) && sh_put_record(copies, copy, *record);
    }
    if (!renewed) {
        *copies = sh_find_copies(port);
    }
    return renewed;
}
